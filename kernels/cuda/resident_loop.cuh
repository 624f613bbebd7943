// The loop of the resident staging: two passes over a slab that is far larger than shared memory. The slab's first
// chunks stay resident there, and the others flow through a short queue. The second pass reads those backwards, and
// ends with the resident ones.
//
// L2 already holds the slab's end, which was read last. Keeping the start means that the two caches hold different
// bytes.
#pragma once

#include "loop.cuh"

namespace normrun {

template <class Config>
class ResidentLoop : public Loop<Config> {
 public:
  using Index = typename Config::Index;
  using Slab = typename Loop<Config>::Slab;
  using Loop<Config>::Loop;

  /// Runs `body` for each slab of this team. `inputs` are all the readers and parameters.
  template <class Body, class... Inputs>
  NORMRUN_INLINE void for_each_slab(Body body, Inputs&... inputs) {
    const auto request = [&](int chunk) NORMRUN_INLINE { request_chunk(this->slab_, chunk, inputs...); };
    this->run_slabs([&]() NORMRUN_INLINE { this->fill_pipeline(queued, request); }, body, inputs...);
  }

  /// Calls `body` at each of this thread's vectors. Both passes must name all readers in shared memory.
  /// Each iteration starts copying the chunk that is needed `queued` iterations later.
  template <int Pass, class Body, class... Readers>
  NORMRUN_INLINE void pass(Body body, Readers&... readers) {
    const Index next_number = this->number_ + this->map_.teams;
    const bool has_next = Config::persistent && next_number < this->map_.slabs();
    const Slab next = this->map_.locate(next_number);
#pragma unroll 1
    for (int turn = 0; turn < chunks_; ++turn) {
      const int chunk = chunk_at<Pass>(turn);
      prefetch_turn<Pass>(turn + this->prefetch_distance, readers...);
      cp_async_wait<queued - 1>();
      this->for_each_step(this->slab_, chunk * Config::unroll, [&](const auto& at) NORMRUN_INLINE {
        (this->stage(readers, at, place_of(chunk) * Config::unroll + at.slot), ...);
      });
      if constexpr (Pass == 0) {
        if (chunk + queued < chunks_) request_chunk(this->slab_, chunk + queued, readers...);
      } else if (chunk >= resident + queued) {
        request_chunk(this->slab_, chunk - queued, readers...);
      } else if (has_next && turn + queued >= chunks_) {
        request_chunk(next, turn + queued - chunks_, readers...);
      }
      cp_async_commit();
      this->for_each_step(this->slab_, chunk * Config::unroll, body);
    }
  }

  /// Prefetches what the pass reads first.
  template <int Pass, class... Readers>
  NORMRUN_INLINE void prefetch_pass(const Readers&... readers) const {
#pragma unroll 1
    for (int turn = 0; turn < this->prefetch_distance; ++turn) prefetch_turn<Pass>(turn, readers...);
  }

 private:
  static constexpr int queued = Config::queue_steps / Config::unroll;
  static constexpr int resident = Config::shared_steps / Config::unroll - queued;
  static_assert(Config::passes == 2 && resident >= queued);

  template <int Pass>
  NORMRUN_INLINE int chunk_at(int turn) const {
    const int streamed = chunks_ - min_of(chunks_, resident);
    return Pass == 0 ? turn : turn < streamed ? chunks_ - 1 - turn : turn - streamed;
  }

  template <int Pass, class... Readers>
  NORMRUN_INLINE void prefetch_turn(int turn, const Readers&... readers) const {
    if (turn < chunks_) this->prefetch_chunk(chunk_at<Pass>(turn), readers...);
  }

  NORMRUN_INLINE static int place_of(int chunk) {
    return chunk < resident ? chunk : resident + modulo(chunk - resident, queued);
  }

  template <class... Inputs>
  NORMRUN_INLINE void request_chunk(const Slab& slab, int chunk, Inputs&... inputs) const {
    this->for_each_step(slab, chunk * Config::unroll, [&](const auto& at) NORMRUN_INLINE {
      (this->request(inputs, at, place_of(chunk) * Config::unroll + at.slot), ...);
    });
  }

  const int own_chunks_ = (this->map_.steps - 1) / Config::unroll + 1;
  const int chunks_ = own_chunks_ < queued ? queued : own_chunks_;
};

}  // namespace normrun
