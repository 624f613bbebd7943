// What the loops of all stagings share: the thread map, the team, and the readers and writers of tensors.
#pragma once

#include "positions.cuh"
#include "reader.cuh"
#include "teams.cuh"
#include "transposed.cuh"
#include "warp_tiles.cuh"
#include "writer.cuh"

namespace normrun {

template <class Config>
class Loop {
 public:
  using Index = typename Config::Index;
  using Slab = typename ThreadMap<Config>::Slab;

  NORMRUN_INLINE explicit Loop(const LaunchParams& params)
      : map_(params),
        team_(params),
        number_(map_.first_slab()),
        slab_(map_.locate(number_)),
        delay_(map_.team < params.staggered_teams ? map_.team * static_cast<Word>(params.stagger) : 0),
        overlap_(Config::shares_launch ? params.overlap : Overlap::none) {}

  template <AccessPattern Pattern, Storage Stored, class T, class Offset>
  NORMRUN_INLINE static auto reader(const T* base, Offset offset, int ring = 0, Index span = 0) {
    if constexpr (Pattern == AccessPattern::transposed) {
      return TransposedReader<Config, T, Stored, Offset>(base, offset, ring);
    } else {
      return Reader<Config, T, Pattern, Stored, Offset>(base, offset, ring, span);
    }
  }

  template <class T, class Offset>
  NORMRUN_INLINE static auto warp_tile_reader(const T* base, Offset offset, int ring, Index span) {
    return WarpTileReader<Config, T, Offset>(base, offset, ring, span);
  }

  template <class T, class Offset>
  NORMRUN_INLINE static auto parameter(const T* base, Offset offset) {
    return Parameter<Config, T, Offset>(base, offset);
  }

  template <AccessPattern Pattern, class T, class Offset, class IsWriter>
  NORMRUN_INLINE auto writer(T* base, Offset offset, IsWriter is_writer) const {
    return Writer<Config, T, Pattern, Offset, IsWriter>(base, offset, is_writer, map_.length);
  }

  template <AccessPattern Pattern, class T, class Offset>
  NORMRUN_INLINE auto writer(T* base, Offset offset) const {
    if constexpr (Pattern == AccessPattern::transposed) {
      return TransposedWriter<Config, T, Offset>(base, offset);
    } else {
      return writer<Pattern>(base, offset, [](Coordinates<Index> /*at*/) { return true; });
    }
  }

  template <class T, class Offset>
  NORMRUN_INLINE static auto warp_tile_writer(T* base, Offset offset, int memory) {
    return WarpTileWriter<Config, T, Offset>(base, offset, memory);
  }

  /// The coordinates of this thread's once-per-slab values, and whether it is the thread that stores them.
  NORMRUN_INLINE Coordinates<Index> place() const { return {slab_.batch, 0, slab_.own_column}; }
  NORMRUN_INLINE bool is_writer() const { return slab_.owns && map_.member == 0; }

  /// After the last slab of a cooperative launch: true for one thread, once all blocks have finished theirs.
  NORMRUN_INLINE bool outlasts_grid() const {
    sync_block();
    if (map_.thread != 0) return false;
    const Word before = grid_arrive();
    if (block_index() == 0) grid_wait(before);
    return block_index() == 0;
  }

 protected:
  /// Calls `start` once the kernel may touch memory, then `body` for each slab of this team.
  template <class Start, class Body, class... Inputs>
  NORMRUN_INLINE void run_slabs(Start start, Body body, Inputs&... inputs) {
    if constexpr (Config::team == Team::cluster) team_.open(map_);
    if (overlap_ == Overlap::none) pdl_wait();
    const bool launches_next = !Config::is_prologue && overlap_ != Overlap::last;
    if (!Config::persistent && launches_next) pdl_launch();
    (prefetch(inputs, slab_), ...);
    if constexpr (Config::team == Team::grid) team_.open(map_);
    if constexpr (Config::steps == at_run_time && Config::shared_steps != 0) sleep_cycles(delay_);
    start();
    do {
      // Any sooner, the next kernel would sit waiting on the SMs, and profilers would count that time as its own.
      if (Config::persistent && launches_next && number_ + map_.teams >= map_.slabs()) pdl_launch();
      (advance(inputs), ...);
      const Slab next = map_.locate(number_ + map_.teams);
      if constexpr (Config::persistent) (prefetch(inputs, next), ...);
      body();
      number_ += map_.teams;
      slab_ = next;
    } while (Config::persistent && number_ < map_.slabs());
    // The next kernel waits for this one alone, so this one must not end before the one before.
    if (overlap_ != Overlap::none && block_index() == 0) pdl_wait();
  }

  /// The pipeline's prologue: calls `request` for each slot in shared memory, and commits each as a cp.async group.
  template <class Request>
  NORMRUN_INLINE static void fill_pipeline(int places, Request request) {
#pragma unroll 1
    for (int place = 0; place < places; ++place) {
      request(place);
      cp_async_commit();
    }
  }

  /// Calls `action` at each step of the chunk that starts at `first`.
  template <class Action>
  NORMRUN_INLINE void for_each_step(const Slab& slab, int first, Action action) const {
#pragma unroll
    for (int slot = 0; slot < Config::unroll; ++slot) {
      if (Config::steps == at_run_time || first + slot < Config::steps) action(map_.position(slab, first + slot, slot));
    }
  }

  /// Threads past the loop's end load its first vector. Behind a branch, the last step's loads would start only after
  /// the arithmetic on the other steps, which waits for memory.
  NORMRUN_INLINE Position<Index> position_to_load(int step, int slot) const {
    constexpr bool has_known_end =
        Config::steps == at_run_time ? Config::length != at_run_time : ThreadMap<Config>::is_fixed;
    Position<Index> at = map_.position(slab_, step, slot);
    if constexpr (has_known_end && Config::whole_vectors && !is_interleaved<Config>) {
      at.loop = at.inside ? at.loop : 0;
      at.inside = true;
    }
    return at;
  }

  /// Brings a vector into registers. For an input in shared memory, `row` is the step's slot there.
  template <class Input>
  NORMRUN_INLINE static void stage(Input& input, const Position<Index>& at, int row) {
    if constexpr (Input::storage == Storage::shared) input.take(at, row);
    if constexpr (Input::storage == Storage::ahead) input.take_ahead(at);
    if constexpr (Input::storage == Storage::none || Input::storage == Storage::prefetched) input.fetch(at);
  }

  template <class Input>
  NORMRUN_INLINE static void request(Input& input, const Position<Index>& at, int row) {
    if constexpr (Input::storage == Storage::shared) input.request(at, row);
  }

  ThreadMapOf<Config> map_;
  TeamOf<Config> team_;
  Index number_;
  Slab slab_;
  Word delay_;
  Overlap overlap_;

 private:
  template <class Input>
  NORMRUN_INLINE static void prefetch(Input& input, const Slab& slab) {
    if constexpr (Input::storage == Storage::scalar) input.prefetch({slab.batch, 0, slab.own_column});
  }

  template <class Input>
  NORMRUN_INLINE static void advance(Input& input) {
    if constexpr (Input::storage == Storage::scalar) input.advance();
  }
};

}  // namespace normrun
