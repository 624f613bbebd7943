#pragma once

#include "fixed_walk.cuh"
#include "open_walk.cuh"
#include "resident_walk.cuh"

namespace normrun {

template <class Config>
using WalkOf =
    typename Either<Config::steps != 0, FixedWalk<Config>,
                    typename Either<Config::queue_steps != 0, ResidentWalk<Config>, OpenWalk<Config>>::Type>::Type;

}  // namespace normrun
