#pragma once

#include "reference/reference.hpp"

/// A device's arithmetic is less exact than the reference's. So a value that lies very near a boundary of a declared
/// rounding may rightly fall on either side of it. A trial is a run of the reference in which such values do.
namespace normrun {

/// Whether the program rounds to a dtype that is narrower than float32 and no boolean.
bool has_declared_rounding(const Program& program);

/// Trial 0 is the plain reference. Each odd trial pushes every value in doubt in a random direction, and the next trial
/// pushes it in the other. A value that every device computes exactly is not in doubt, not even on a tie.
/// `steps` is how often the program will run, carrying its updates.
reference::Evaluate rounding_trial(int trial, std::int64_t steps);

}  // namespace normrun
