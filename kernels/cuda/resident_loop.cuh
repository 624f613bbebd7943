// The loop of the resident staging: two passes over a slab that is far larger than shared memory. The slab's first
// chunks stay resident there, and the others flow through a short queue. The second pass reads those backwards, and
// ends with the resident ones. L2 holds the slab's end, which was read last, so the two caches hold different bytes.
//
// Registers that the passes leave free are a stash. Once all slots are full, the first resident chunks move there, and
// late chunks take their slots. So the first pass meets the chunks in this order:
//
//   resident | one queue's worth of streamed | late | the other streamed
#pragma once

#include "open_loop.cuh"

namespace normrun {

template <class Config>
class ResidentLoop : public OpenLoop<Config, ResidentLoop<Config>> {
 public:
  using Index = typename Config::Index;
  using Slab = typename Loop<Config>::Slab;

  NORMRUN_INLINE explicit ResidentLoop(const LaunchParams& params) : Base(params, queued) {}

  /// Runs `body` for each slab of this team. `inputs` are all the readers and parameters.
  template <class Body, class... Inputs>
  NORMRUN_INLINE void for_each_slab(Body body, Inputs&... inputs) {
    const auto request = [&](int chunk) NORMRUN_INLINE { start_copy(this->slab_, chunk, inputs...); };
    this->run_slabs([&]() NORMRUN_INLINE { this->fill_pipeline(queued, request); }, body, inputs...);
  }

  /// Calls `body` at each of this thread's vectors. Both passes must name all readers in shared memory.
  /// Each turn starts copying the chunk that is needed `queued` turns later.
  template <int Pass, class Body, class... Readers>
  NORMRUN_INLINE void pass(Body body, Readers&... readers) {
    const Index next_number = this->number_ + this->map_.teams;
    const bool has_next = Config::persistent && next_number < this->map_.slabs();
    const Slab next = this->map_.locate(next_number);
    const auto stage = [&](int turn, int chunk) NORMRUN_INLINE {
      cp_async_wait<queued - 1>();
      if (late_ != 0 && chunk == (Pass == 0 ? resident : 0)) (use_stash<Pass>(readers), ...);
      this->stage_chunk(chunk, place_of(chunk), readers...);
      if (const int ahead = turn + queued; ahead < (Pass == 0 ? chunks_ : streamed_)) {
        start_copy(this->slab_, chunk_at<Pass>(ahead), readers...);
      } else if (Pass == 1 && has_next && ahead >= chunks_) {
        start_copy(next, ahead - chunks_, readers...);
      }
      cp_async_commit();
    };
    this->template run_turns<Pass>(stage, body, readers...);
  }

 private:
  using Base = OpenLoop<Config, ResidentLoop>;
  using Base::chunks_;
  friend Base;

  static constexpr int slots = Config::shared_steps / Config::unroll;
  static constexpr int queued = Config::queue_steps / Config::unroll;
  static constexpr int resident = slots - queued;
  static constexpr int stashed = Config::stashed_steps / Config::unroll;
  static_assert(Config::passes == 2 && resident >= queued && resident >= stashed);

  /// The second pass takes the streamed chunks backwards, then the late ones, and then the resident ones.
  template <int Pass>
  NORMRUN_INLINE int chunk_at(int turn) const {
    if (Pass == 0) return turn;
    if (turn >= streamed_) return turn - streamed_ + (turn < streamed_ + late_ ? slots : -late_);
    const int rank = streamed_ - 1 - turn;
    return resident + rank + (rank < queued ? 0 : stashed);
  }

  NORMRUN_INLINE static int place_of(int chunk) {
    if (chunk < slots + stashed) return chunk < slots ? chunk : chunk - slots;
    return resident + modulo(chunk - slots - stashed, queued);
  }

  template <int Pass, class Reader>
  NORMRUN_INLINE static void use_stash(Reader& reader) {
    if constexpr (stashed != 0 && Reader::storage == Storage::shared) Pass == 0 ? reader.stash() : reader.unstash();
  }

  template <class... Inputs>
  NORMRUN_INLINE void start_copy(const Slab& slab, int chunk, Inputs&... inputs) const {
    this->request_chunk(slab, chunk, place_of(chunk), inputs...);
  }

  const int late_ = min_of(max_of(chunks_ - slots, 0), stashed);
  const int streamed_ = max_of(chunks_ - resident - late_, 0);
};

}  // namespace normrun
