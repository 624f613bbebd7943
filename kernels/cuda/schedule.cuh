#pragma once

#include "fixed_walk.cuh"
#include "open_walk.cuh"

namespace normrun {

template <class Config>
using WalkOf = typename Either<Config::steps != 0, FixedWalk<Config>, OpenWalk<Config>>::Type;

}  // namespace normrun
