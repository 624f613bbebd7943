#pragma once

#include "queue_loop.cuh"
#include "resident_loop.cuh"
#include "unrolled_loop.cuh"

namespace normrun {

template <class Config>
using LoopOf = typename Conditional<Config::staging == StagingKind::queue, QueueLoop<Config>,
                                    typename Conditional<Config::staging == StagingKind::resident, ResidentLoop<Config>,
                                                         UnrolledLoop<Config>>::Type>::Type;

}  // namespace normrun
