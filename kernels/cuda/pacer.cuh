// Keeps persistent teams in step. Left alone they drift apart, and neighbouring rows, which share pages of memory,
// are then read at different times. It only ever idles for a bounded time, and changes no result.
#pragma once

#include "position.cuh"

namespace normrun {

/// Each team counts its finished slabs on one of a few counters, and reads them all in turn. A count comes back with
/// the ring's copies, `Depth` slabs later: a load into a register would hold up whatever else the compiler waits for.
template <class Config, int Depth>
class Pacer {
 public:
  NORMRUN_INLINE explicit Pacer(const Geometry& geometry) : counters_(static_cast<Word*>(geometry.mailboxes)) {}

  /// Once the copies of that stage have arrived. A team that was ahead idles; one thread holds up all of them.
  NORMRUN_INLINE void begin_slab(const Cursor<Config>& cursor, int stage) const {
    if (leads(cursor) && turn_ >= Depth) {
      const int counting = teams_on(watched(cursor, turn_ - Depth), cursor);
      // In step, half of the teams finish a turn before this one.
      const float lead = turn_ - Depth + 0.5F - *slot(stage) * fast_reciprocal(static_cast<float>(counting));
      if (counting != 0 && lead > 0) idle_for(static_cast<Word>(lesser(lead, longest_lead) * cycles_a_turn));
    }
    // Others hardly finish a slab before this lands, and a lost count would do little harm.
    if (leads(cursor) && turn_ == 0 && cursor.team < Config::step_counters) *own_counter(cursor) = 0;
    sync_warp();
  }

  /// Before the slab's copies are committed.
  NORMRUN_INLINE void end_slab(const Cursor<Config>& cursor, int stage) {
    if (leads(cursor)) {
      copy_async<16>(slot(stage), counter(watched(cursor, turn_)));
      count_up(own_counter(cursor));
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

  NORMRUN_INLINE static int watched(const Cursor<Config>& cursor, int turn) {
    return modulo(static_cast<int>(cursor.team) + turn, Config::step_counters);
  }
  NORMRUN_INLINE static int teams_on(int number, const Cursor<Config>& cursor) {
    return over(static_cast<int>(cursor.teams) - number + Config::step_counters - 1, Config::step_counters);
  }
  NORMRUN_INLINE Word* counter(int number) const {
    return counters_ + number * (Config::step_counter_bytes / sizeof(Word));
  }
  NORMRUN_INLINE Word* own_counter(const Cursor<Config>& cursor) const { return counter(watched(cursor, 0)); }

  Word* counters_;
  int turn_ = 0;
};

}  // namespace normrun
