// Passes over a slab of any length. Batches of steps flow through a queue in shared memory: taking one frees its
// place, and the next that will be needed is requested into it at once.
//
// A slab that fits the queue is read once. Of a longer one, the last pass begins with the end, which the pass before
// left in the queue, and then reads the rest backwards, since what was read last is the most likely to be in L2.
#pragma once

#include "walk.cuh"

namespace normrun {

template <class Config>
class OpenWalk : public Walk<Config> {
 public:
  using Index = typename Config::Index;
  using Slab = typename Walk<Config>::Slab;
  using Walk<Config>::Walk;

  /// Runs `body` for each slab of this team. `inputs` are all the sources and parameters.
  template <class Body, class... Inputs>
  NORMRUN_INLINE void for_each_slab(Body body, Inputs&... inputs) {
    const auto request = [&](int place) NORMRUN_INLINE { request_next(place, inputs...); };
    this->loop([&]() NORMRUN_INLINE { this->fill_ring(capacity, request); }, body, inputs...);
  }

  /// Calls `body` at each of this thread's vectors. Every pass must name all sources in the queue.
  template <int Pass, class Body, class... Sources>
  NORMRUN_INLINE void sweep(Body body, Sources&... sources) {
    constexpr bool is_last = Pass + 1 == Config::passes;
    constexpr bool precedes_last = Pass + 2 == Config::passes;
    const int held = lesser(batches_, capacity);
    // From here on, batches stay in the queue for the next pass.
    const int first_kept = is_last || (!precedes_last && held < batches_) ? batches_ : batches_ - held;
#pragma unroll 1
    for (int turn = 0; turn < batches_; ++turn) {
      const int first = Config::batch * (!is_last || Pass == 0 ? turn
                                         : turn < held         ? batches_ - held + turn
                                                               : batches_ - 1 - turn);
      if constexpr (capacity != 0) wait_copies<lesser(capacity - 1, most_pending)>();
      this->for_each_step(this->slab_, first, [&](const auto& at) NORMRUN_INLINE {
        (this->stage(sources, at, head_ * Config::batch + at.slot), ...);
      });
      if constexpr (capacity != 0) {
        if (turn < first_kept) request_next(head_, sources...);
        commit_copies();
        head_ = head_ + 1 == capacity ? 0 : head_ + 1;
      }
      this->for_each_step(this->slab_, first, body);
    }
    if (first_kept < batches_) head_ += head_ < held ? capacity - held : -held;
  }

 private:
  static constexpr int capacity = Config::ring_steps / Config::batch;
  /// The hardware counts no more groups of copies than this.
  static constexpr int most_pending = 63;

  /// A place in the order in which batches are loaded.
  struct Request {
    Index number;
    Slab slab;
    int turn;
  };

  /// Requests the next batch into that place of the queue.
  template <class... Inputs>
  NORMRUN_INLINE void request_next(int place, Inputs&... inputs) {
    if (next_.number >= this->cursor_.slabs()) return;
    const bool fits = batches_ <= capacity;
    const int forwards = fits ? batches_ : (Config::passes - 1) * batches_;
    const int turns = fits ? batches_ : forwards + batches_ - capacity;
    const int forward_batch = Config::passes == 2 ? next_.turn : modulo(next_.turn, batches_);
    const int first = Config::batch * (next_.turn < forwards ? forward_batch : turns - 1 - next_.turn);
    this->for_each_step(next_.slab, first, [&](const auto& at) NORMRUN_INLINE {
      (this->request(inputs, at, place * Config::batch + at.slot), ...);
    });
    if (++next_.turn < turns) return;
    const Index number = next_.number + this->cursor_.teams;
    next_ = {number, this->cursor_.locate(number), 0};
  }

  const int batches_ = (this->cursor_.steps - 1) / Config::batch + 1;
  Request next_{this->number_, this->slab_, 0};
  int head_ = 0;
};

}  // namespace normrun
