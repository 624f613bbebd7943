#pragma once

#include "program/program.hpp"

namespace normrun {

/// Splits a sum over images and pixels into one over each image's pixels and one over the images, where the work beside
/// it has an operand for each image and channel. The kernel then takes an image at a time, and loads that operand once.
Program sum_by_samples(const Program& program);

}  // namespace normrun
