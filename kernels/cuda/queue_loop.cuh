// The loop of the queue staging, for a slab of any length. Chunks of `unroll` steps flow through a queue in shared
// memory: as soon as one is consumed, cp.async refills its slot. With no queue, each pass loads from global memory.
//
// A slab that fits the queue is read once. For a longer one, the last pass begins with the slab's end, which is still
// in the queue. It then reads the rest backwards, since what was read last is the most likely to be in L2.
// A sole pass goes backwards too: the kernel before has left the tensor's end in L2, and the next one wants its start.
#pragma once

#include "open_loop.cuh"

namespace normrun {

template <class Config>
class QueueLoop : public OpenLoop<Config, QueueLoop<Config>> {
 public:
  using Index = typename Config::Index;
  using Slab = typename Loop<Config>::Slab;

  NORMRUN_INLINE explicit QueueLoop(const LaunchParams& params) : Base(params, 0) {}

  /// Runs `body` for each slab of this team. `inputs` are all the readers and parameters.
  template <class Body, class... Inputs>
  NORMRUN_INLINE void for_each_slab(Body body, Inputs&... inputs) {
    const auto request = [&](int place) NORMRUN_INLINE { request_next(place, inputs...); };
    this->run_slabs([&]() NORMRUN_INLINE { this->fill_pipeline(capacity, request); }, body, inputs...);
  }

  /// Calls `body` at each of this thread's vectors. Every pass must name all readers in the queue.
  template <int Pass, class Body, class... Readers>
  NORMRUN_INLINE void pass(Body body, Readers&... readers) {
    constexpr bool is_last = Pass + 1 == Config::passes;
    constexpr bool precedes_last = Pass + 2 == Config::passes;
    const int held = min_of(chunks_, capacity);
    // From here on, chunks stay in the queue for the next pass.
    const int first_kept = is_last || (!precedes_last && held < chunks_) ? chunks_ : chunks_ - held;
    const auto stage = [&](int turn, int chunk) NORMRUN_INLINE {
      if constexpr (capacity != 0) cp_async_wait<min_of(capacity - 1, max_pending)>();
      this->stage_chunk(chunk, head_, readers...);
      if constexpr (capacity != 0) {
        if (turn < first_kept) request_next(head_, readers...);
        cp_async_commit();
        head_ = head_ + 1 == capacity ? 0 : head_ + 1;
      }
    };
    this->template run_turns<Pass>(stage, body, readers...);
    if (first_kept < chunks_) head_ += head_ < held ? capacity - held : -held;
  }

 private:
  using Base = OpenLoop<Config, QueueLoop>;
  using Base::chunks_;
  friend Base;

  static constexpr int capacity = Config::shared_steps / Config::unroll;
  static_assert(capacity == 0 || Config::passes > 1);
  /// The most cp.async groups that the hardware can count as pending.
  static constexpr int max_pending = 63;

  /// A position in the sequence of chunks to load.
  struct Request {
    Index number;
    Slab slab;
    int turn;
  };

  template <int Pass>
  NORMRUN_INLINE int chunk_at(int turn) const {
    if (Pass + 1 != Config::passes) return turn;
    const int held = min_of(chunks_, capacity);
    return turn < held ? chunks_ - held + turn : chunks_ - 1 - turn;
  }

  /// Starts copying the next chunk into that slot of the queue.
  template <class... Inputs>
  NORMRUN_INLINE void request_next(int place, Inputs&... inputs) {
    if (next_.number >= this->map_.slabs()) return;
    const bool fits = chunks_ <= capacity;
    const int forwards = fits ? chunks_ : (Config::passes - 1) * chunks_;
    const int turns = fits ? chunks_ : forwards + chunks_ - capacity;
    const int forward_chunk = Config::passes == 2 ? next_.turn : modulo(next_.turn, chunks_);
    this->request_chunk(next_.slab, next_.turn < forwards ? forward_chunk : turns - 1 - next_.turn, place, inputs...);
    if (++next_.turn < turns) return;
    const Index number = next_.number + this->map_.teams;
    next_ = {number, this->map_.locate(number), 0};
  }

  Request next_{this->number_, this->slab_, 0};
  int head_ = 0;
};

}  // namespace normrun
