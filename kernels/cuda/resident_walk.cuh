// Two passes over a slab that is larger than shared memory. Its first batches stay in shared memory, and the others
// flow through a short queue. The second pass reads those backwards, and ends with the resident ones.
//
// L2 holds what was read last. A walk that kept the end of the slab would hold the same bytes twice.
#pragma once

#include "walk.cuh"

namespace normrun {

template <class Config>
class ResidentWalk : public Walk<Config> {
 public:
  using Index = typename Config::Index;
  using Slab = typename Walk<Config>::Slab;
  using Walk<Config>::Walk;

  /// Runs `body` for each slab of this team. `inputs` are all the sources and parameters.
  template <class Body, class... Inputs>
  NORMRUN_INLINE void for_each_slab(Body body, Inputs&... inputs) {
    const auto request = [&](int batch) NORMRUN_INLINE { request_batch(this->slab_, batch, inputs...); };
    this->loop([&]() NORMRUN_INLINE { this->fill_ring(queued, request); }, body, inputs...);
  }

  /// Calls `body` at each of this thread's vectors. Both passes must name all sources in shared memory.
  /// Each turn requests what is due `queued` turns later.
  template <int Pass, class Body, class... Sources>
  NORMRUN_INLINE void sweep(Body body, Sources&... sources) {
    const int streamed = batches_ - lesser(batches_, resident);
    const Index next_number = this->number_ + this->cursor_.teams;
    const Slab next = this->cursor_.locate(next_number);
#pragma unroll 1
    for (int turn = 0; turn < batches_; ++turn) {
      const int batch = Pass == 0 ? turn : turn < streamed ? batches_ - 1 - turn : turn - streamed;
      wait_copies<queued - 1>();
      this->for_each_step(this->slab_, batch * Config::batch, [&](const auto& at) NORMRUN_INLINE {
        (this->stage(sources, at, place_of(batch) * Config::batch + at.slot), ...);
      });
      if constexpr (Pass == 0) {
        if (batch + queued < batches_) request_batch(this->slab_, batch + queued, sources...);
      } else if (batch >= resident + queued) {
        request_batch(this->slab_, batch - queued, sources...);
      } else if (Config::loops && turn + queued >= batches_ && next_number < this->cursor_.slabs()) {
        request_batch(next, turn + queued - batches_, sources...);
      }
      commit_copies();
      this->for_each_step(this->slab_, batch * Config::batch, body);
    }
  }

 private:
  static constexpr int queued = Config::queue_steps / Config::batch;
  static constexpr int resident = Config::ring_steps / Config::batch - queued;
  static_assert(Config::passes == 2 && resident >= queued);

  NORMRUN_INLINE static int place_of(int batch) {
    return batch < resident ? batch : resident + modulo(batch - resident, queued);
  }

  template <class... Inputs>
  NORMRUN_INLINE void request_batch(const Slab& slab, int batch, Inputs&... inputs) const {
    this->for_each_step(slab, batch * Config::batch, [&](const auto& at) NORMRUN_INLINE {
      (this->request(inputs, at, place_of(batch) * Config::batch + at.slot), ...);
    });
  }

  const int own_batches_ = (this->cursor_.steps - 1) / Config::batch + 1;
  const int batches_ = own_batches_ < queued ? queued : own_batches_;
};

}  // namespace normrun
