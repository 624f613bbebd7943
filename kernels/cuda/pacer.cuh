// Keeps persistent teams in step. Left alone they drift apart, and neighbouring rows, which share pages of memory,
// are then read at different times. It only ever idles for a bounded time, and changes no result.
#pragma once

#include "position.cuh"

namespace normrun {

template <class Config>
class Pacer {
 public:
  NORMRUN_INLINE explicit Pacer(const Geometry& geometry) : slabs_begun_(static_cast<Word*>(geometry.mailboxes)) {}

  /// Before each slab: a team that was ahead of the others at its last one idles. One thread holds up all of them.
  NORMRUN_INLINE void keep_step(const Cursor<Config>& cursor) {
    if (cursor.thread == 0 && cursor.member == 0) {
      // In step, a team finds its last turn half begun. The first turn goes uncounted, to leave time for clearing.
      const float lead = turn_ - 1.5F - begun_before_ * fast_reciprocal(static_cast<float>(cursor.teams));
      if (lead > 0) idle_for(static_cast<Word>(lesser(lead, longest_lead) * cycles_a_turn));
      if (turn_ == 0 && cursor.team == 0) *slabs_begun_ = 0;
    }
    sync_warp();
  }

  /// This comes after the slab's first loads are sent, or waiting for either would wait for both.
  NORMRUN_INLINE void count_slab(const Cursor<Config>& cursor) {
    if (cursor.thread == 0 && cursor.member == 0 && turn_ > 0) begun_before_ = count_up(slabs_begun_);
    ++turn_;
  }

 private:
  static constexpr float longest_lead = 1.5F;
  static constexpr float cycles_a_turn = 800;

  Word* slabs_begun_;
  Word begun_before_ = 0;
  int turn_ = 0;
};

}  // namespace normrun
