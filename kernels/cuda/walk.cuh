// What all schedules share: a thread's place, its team, and the making of its inputs and outputs.
#pragma once

#include "pieces.cuh"
#include "sink.cuh"
#include "source.cuh"
#include "teams.cuh"

namespace normrun {

template <class Config>
class Walk {
 public:
  using Index = typename Config::Index;
  using Slab = typename Cursor<Config>::Slab;

  NORMRUN_INLINE explicit Walk(const Geometry& geometry)
      : cursor_(geometry),
        team_(geometry),
        number_(cursor_.first_slab()),
        slab_(cursor_.locate(number_)),
        delay_(cursor_.team < geometry.staggered_teams ? cursor_.team * static_cast<Word>(geometry.stagger) : 0) {}

  template <Pattern Lies, Keep Kept, class T, class Offset>
  NORMRUN_INLINE static auto source(const T* base, Offset offset, int ring = 0, Index span = 0) {
    return Source<Config, T, Lies, Kept, Offset>(base, offset, ring, span);
  }

  template <class T, class Offset>
  NORMRUN_INLINE static auto piece_source(const T* base, Offset offset, int ring, Index span) {
    return PieceSource<Config, T, Offset>(base, offset, ring, span);
  }

  template <class T, class Offset>
  NORMRUN_INLINE static auto parameter(const T* base, Offset offset) {
    return Parameter<Config, T, Offset>(base, offset);
  }

  template <Pattern Lies, class T, class Offset, class Chosen>
  NORMRUN_INLINE auto sink(T* base, Offset offset, Chosen chosen) const {
    return Sink<Config, T, Lies, Offset, Chosen>(base, offset, chosen, cursor_.length);
  }

  template <Pattern Lies, class T, class Offset>
  NORMRUN_INLINE auto sink(T* base, Offset offset) const {
    return sink<Lies>(base, offset, [](Place<Index> /*at*/) { return true; });
  }

  template <class T, class Offset>
  NORMRUN_INLINE static auto piece_sink(T* base, Offset offset, int memory) {
    return PieceSink<Config, T, Offset>(base, offset, memory);
  }

  /// The place of this thread's values for the whole slab, and whether it is the one to store them.
  NORMRUN_INLINE Place<Index> place() const { return {slab_.batch, 0, slab_.own_column}; }
  NORMRUN_INLINE bool is_writer() const { return slab_.owns && cursor_.member == 0; }

 protected:
  /// Calls `start` once the kernel may touch memory, then `body` for each slab of this team.
  template <class Start, class Body, class... Inputs>
  NORMRUN_INLINE void loop(Start start, Body body, Inputs&... inputs) {
    if constexpr (Config::team == Team::cluster) team_.open(cursor_);
    follow_previous_kernel();
    (prefetch(inputs, slab_), ...);
    if constexpr (Config::team == Team::grid) team_.open(cursor_);
    if constexpr (Config::steps == 0 && Config::ring_steps != 0) idle_for(delay_);
    start();
    do {
      (advance(inputs), ...);
      const Slab next = cursor_.locate(number_ + cursor_.teams);
      if constexpr (Config::loops) (prefetch(inputs, next), ...);
      body();
      number_ += cursor_.teams;
      slab_ = next;
    } while (Config::loops && number_ < cursor_.slabs());
  }

  /// Starts the ring off: `request` is called for each of its first places, whose copies are committed one by one.
  template <class Request>
  NORMRUN_INLINE static void fill_ring(int places, Request request) {
#pragma unroll 1
    for (int place = 0; place < places; ++place) {
      request(place);
      commit_copies();
    }
  }

  /// Calls `action` at the steps that are loaded together, from `first` on.
  template <class Action>
  NORMRUN_INLINE void for_each_step(const Slab& slab, int first, Action action) const {
#pragma unroll
    for (int slot = 0; slot < Config::batch; ++slot) {
      if (Config::steps == 0 || first + slot < Config::steps) action(cursor_.position(slab, first + slot, slot));
    }
  }

  /// Brings a vector into registers. `row` is its place in the ring, if it has one.
  template <class Input>
  NORMRUN_INLINE static void stage(Input& input, const Position<Index>& at, int row) {
    if constexpr (Input::keep == Keep::ring) input.take(at, row);
    if constexpr (Input::keep == Keep::nowhere) input.fetch(at);
  }

  template <class Input>
  NORMRUN_INLINE static void request(Input& input, const Position<Index>& at, int row) {
    if constexpr (Input::keep == Keep::ring) input.request(at, row);
  }

  CursorOf<Config> cursor_;
  TeamOf<Config> team_;
  Index number_;
  Slab slab_;
  Word delay_;

 private:
  template <class Input>
  NORMRUN_INLINE static void prefetch(Input& input, const Slab& slab) {
    if constexpr (Input::keep == Keep::scalar) input.prefetch({slab.batch, 0, slab.own_column});
  }

  template <class Input>
  NORMRUN_INLINE static void advance(Input& input) {
    if constexpr (Input::keep == Keep::scalar) input.advance();
  }
};

}  // namespace normrun
