// Keeps persistent teams in step. Left alone they drift apart, and neighbouring rows, which share pages of memory,
// are then read at different times. It only ever idles for a bounded time, and changes no result.
#pragma once

#include "position.cuh"

namespace normrun {

/// The teams count their finished slabs together. The count comes back with the ring's copies, `Depth` slabs later:
/// a load into a register would hold up whatever the compiler happens to wait for with it.
template <class Config, int Depth>
class Pacer {
 public:
  NORMRUN_INLINE explicit Pacer(const Geometry& geometry) : finished_(static_cast<Word*>(geometry.mailboxes)) {}

  /// Once the copies of that stage have arrived. A team that was ahead idles; one thread holds up all of them.
  NORMRUN_INLINE void begin_slab(const Cursor<Config>& cursor, int stage) const {
    if (leads(cursor) && turn_ >= Depth) {
      // In step, half of the teams finish a turn before this one.
      const float lead = turn_ - Depth + 0.5F - *slot(stage) * fast_reciprocal(static_cast<float>(cursor.teams));
      if (lead > 0) idle_for(static_cast<Word>(lesser(lead, longest_lead) * cycles_a_turn));
    }
    // Others hardly finish a slab before this lands, and a lost count would do little harm.
    if (leads(cursor) && turn_ == 0 && cursor.team == 0) *finished_ = 0;
    sync_warp();
  }

  /// Before the slab's copies are committed.
  NORMRUN_INLINE void end_slab(const Cursor<Config>& cursor, int stage) {
    if (leads(cursor)) {
      copy_async<16>(slot(stage), finished_);
      count_up(finished_);
    }
    ++turn_;
  }

 private:
  static constexpr float longest_lead = 1.5F;
  /// A shorter pause would only use up the slack that the ring gives.
  static constexpr float cycles_a_turn = 1800;

  NORMRUN_INLINE static bool leads(const Cursor<Config>& cursor) { return cursor.thread == 0 && cursor.member == 0; }
  NORMRUN_INLINE static Word* slot(int stage) {
    return reinterpret_cast<Word*>(shared_memory() + Config::pacer_offset + 16 * stage);
  }

  Word* finished_;
  int turn_ = 0;
};

}  // namespace normrun
