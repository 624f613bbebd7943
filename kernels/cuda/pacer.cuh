// Paces persistent teams. Unpaced, they drift apart, and neighbouring rows that share DRAM pages are read at different
// times. A team that is ahead sleeps for a bounded time, so no result depends on it.
#pragma once

#include "thread_map.cuh"

namespace normrun {

/// Each team counts its finished slabs on one of a few counters, and reads them all in turn. It reads by cp.async, with
/// the ring's copies: a plain load would share a scoreboard with other loads, and stall them.
template <class Config, int Depth>
class Pacer {
 public:
  NORMRUN_INLINE explicit Pacer(const LaunchParams& params) : counters_(static_cast<Word*>(params.mailboxes)) {}

  /// Call it once that stage's copies have arrived. One thread sleeps, and the next barrier holds up the others.
  NORMRUN_INLINE void begin_slab(const ThreadMap<Config>& map, int stage) const {
    if (leads(map) && turn_ >= Depth) {
      const int counting = teams_on(watched(map, turn_ - Depth), map);
      // With no drift, half of the other teams finish each slab before this one does.
      const float lead = turn_ - Depth + 0.5F - *slot(stage) * fast_reciprocal(static_cast<float>(counting));
      if (counting != 0 && lead > 0) sleep_cycles(static_cast<Word>(min_of(lead, max_lead) * cycles_per_slab));
    }
    // Clears the counters. A team that counts before this lands loses one count, which only affects speed.
    if (leads(map) && turn_ == 0 && map.team < progress_counters) *own_counter(map) = 0;
    sync_warp();
  }

  /// Call it before the slab's cp.async group is committed.
  NORMRUN_INLINE void end_slab(const ThreadMap<Config>& map, int stage) {
    if (leads(map)) {
      cp_async<16>(slot(stage), counter(watched(map, turn_)));
      atomic_increment(own_counter(map));
    }
    ++turn_;
  }

 private:
  static constexpr float max_lead = 1.5F;
  /// The sleep for each slab of lead. A shorter one would be hidden by the slabs that the ring has prefetched.
  static constexpr float cycles_per_slab = 1800;

  NORMRUN_INLINE static bool leads(const ThreadMap<Config>& map) { return map.thread == 0 && map.member == 0; }
  NORMRUN_INLINE static Word* slot(int stage) {
    return reinterpret_cast<Word*>(shared_memory() + Config::pacer_offset + 16 * stage);
  }

  NORMRUN_INLINE static int watched(const ThreadMap<Config>& map, int turn) {
    return modulo(static_cast<int>(map.team) + turn, progress_counters);
  }
  NORMRUN_INLINE static int teams_on(int number, const ThreadMap<Config>& map) {
    return unsigned_div(static_cast<int>(map.teams) - number + progress_counters - 1, progress_counters);
  }
  NORMRUN_INLINE Word* counter(int number) const {
    return counters_ + number * (progress_counter_bytes / sizeof(Word));
  }
  NORMRUN_INLINE Word* own_counter(const ThreadMap<Config>& map) const { return counter(watched(map, 0)); }

  Word* counters_;
  int turn_ = 0;
};

}  // namespace normrun
