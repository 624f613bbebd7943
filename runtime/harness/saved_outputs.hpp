#pragma once

#include "session/job.hpp"

/// What a run that carries state must take care of when it saves its outputs.
namespace normrun {

/// Whether writing `file` would replace state that a run can continue from.
bool replaces_state(const Job& job, const Path& file);

/// Names an updated input that the run has left with more NaNs or infinities than it had. Empty if there is none.
/// `state` has each updated input under its own name, or under that of the output that updates it.
std::string find_diverged_state(const Job& job, const HostTensors& state);

/// The tensors of the resumed file that must go into `file` beside the outputs. If `file` is the resumed file, they are
/// all that no output replaces. Otherwise they are the frozen weights, without which `file` could not be resumed.
/// A tensor that cannot be copied as it is gets refused.
HostTensors tensors_to_keep(const Job& job, const Path& file);

}  // namespace normrun
