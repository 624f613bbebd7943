// What the queue and resident loops share. A pass takes one chunk of `unroll` steps in each turn, and inputs that do
// not come through shared memory start some turns early.
#pragma once

#include "loop.cuh"

namespace normrun {

/// `Order::chunk_at<Pass>(turn)` is the chunk that a pass takes in that turn.
template <class Config, class Order>
class OpenLoop : public Loop<Config> {
 public:
  /// Prefetches what the pass reads first.
  template <int Pass, class... Readers>
  NORMRUN_INLINE void prefetch_pass(const Readers&... readers) const {
#pragma unroll 1
    for (int turn = 0; turn < prefetch_distance; ++turn) prefetch_turn<Pass>(turn, readers...);
  }

 protected:
  NORMRUN_INLINE OpenLoop(const LaunchParams& params, int least_chunks)
      : Loop<Config>(params), chunks_(max_of((this->map_.steps - 1) / Config::unroll + 1, least_chunks)) {}

  /// Calls `body` at each of this thread's vectors, once `stage(turn, chunk)` has brought its chunk into registers.
  template <int Pass, class Stage, class Body, class... Readers>
  NORMRUN_INLINE void run_turns(Stage stage, Body body, Readers&... readers) {
    load_ahead<Pass>(0, readers...);
#pragma unroll 1
    for (int turn = 0; turn < chunks_; ++turn) {
      const int chunk = chunk_of<Pass>(turn);
      prefetch_turn<Pass>(turn + prefetch_distance, readers...);
      stage(turn, chunk);
      load_ahead<Pass>(min_of(turn + 1, chunks_ - 1), readers...);
      for_each_step_of(chunk, body);
    }
  }

  /// Brings a chunk into registers. Inputs in shared memory have it in the slots of that `place`.
  template <class... Readers>
  NORMRUN_INLINE void stage_chunk(int chunk, int place, Readers&... readers) const {
    for_each_step_of(chunk, [&](const auto& at)
                                NORMRUN_INLINE { (this->stage(readers, at, place * Config::unroll + at.slot), ...); });
  }

  /// Starts copying a chunk into the slots of that `place`.
  template <class... Inputs>
  NORMRUN_INLINE void request_chunk(const typename Loop<Config>::Slab& slab, int chunk, int place,
                                    Inputs&... inputs) const {
    this->for_each_step(slab, chunk * Config::unroll, [&](const auto& at) NORMRUN_INLINE {
      (this->request(inputs, at, place * Config::unroll + at.slot), ...);
    });
  }

  const int chunks_;

 private:
  /// In turns: 32 KiB of each input for an SM.
  static constexpr int prefetch_distance = (2048 - 1) / (Config::threads * Config::blocks_per_sm * Config::unroll) + 1;

  template <int Pass>
  NORMRUN_INLINE int chunk_of(int turn) const {
    return static_cast<const Order&>(*this).template chunk_at<Pass>(turn);
  }

  template <class Action>
  NORMRUN_INLINE void for_each_step_of(int chunk, Action action) const {
    this->for_each_step(this->slab_, chunk * Config::unroll, action);
  }

  template <int Pass, class... Readers>
  NORMRUN_INLINE void prefetch_turn(int turn, const Readers&... readers) const {
    if constexpr (((Readers::storage == Storage::prefetched) || ...)) {
      if (turn < chunks_)
        for_each_step_of(chunk_of<Pass>(turn), [&](const auto& at) NORMRUN_INLINE { (prefetch(readers, at), ...); });
    }
  }

  template <int Pass, class... Readers>
  NORMRUN_INLINE void load_ahead(int turn, Readers&... readers) const {
    if constexpr (((Readers::storage == Storage::ahead) || ...)) {
      const int first = chunk_of<Pass>(turn) * Config::unroll;
#pragma unroll
      for (int slot = 0; slot < Config::unroll; ++slot)
        (fetch_ahead(readers, this->position_to_load(first + slot, slot)), ...);
    }
  }

  template <class Reader>
  NORMRUN_INLINE static void prefetch(const Reader& reader, const Position<typename Config::Index>& at) {
    if constexpr (Reader::storage == Storage::prefetched) reader.prefetch(at);
  }

  template <class Reader>
  NORMRUN_INLINE static void fetch_ahead(Reader& reader, const Position<typename Config::Index>& at) {
    if constexpr (Reader::storage == Storage::ahead) reader.fetch_ahead(at);
  }
};

}  // namespace normrun
