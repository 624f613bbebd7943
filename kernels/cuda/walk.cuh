// What all schedules share: the loop over slabs, and the passes over one slab.
#pragma once

#include "sink.cuh"
#include "source.cuh"
#include "teams.cuh"

namespace normrun {

enum class Pass { only, first, middle, last };

template <class Config>
class Walk {
 public:
  using Index = typename Config::Index;
  using Slab = typename Cursor<Config>::Slab;

  NORMRUN_INLINE explicit Walk(const Geometry& geometry) : cursor_(geometry), team_(geometry) {}

  template <Pattern Lies, Keep Kept, class T, class Offset>
  NORMRUN_INLINE static auto source(const T* base, Offset offset, int ring = 0, Index span = 0) {
    return Source<Config, T, Lies, Kept, Offset>(base, offset, span, ring);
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

  /// Runs `body` for each slab of this team. `inputs` are all the sources and parameters.
  template <class Body, class... Inputs>
  NORMRUN_INLINE void for_each_slab(Body body, Inputs&... inputs) {
    Index number = cursor_.first_slab();
    slab_ = cursor_.locate(number);
    if constexpr (Config::team == Team::cluster) team_.open(cursor_);
    follow_previous_kernel();
    (prefetch(inputs, slab_), ...);
    fill_ring(number, inputs...);
    load_registers<Keep::kernel>(inputs...);
    if constexpr (Config::team == Team::grid) team_.open(cursor_);

    do {
      load_registers<Keep::slab>(inputs...);
      (advance(inputs), ...);
      refill_ = cursor_.locate(number + Index{Config::ring_depth} * cursor_.teams);
      refills_ = Config::loops && number + Index{Config::ring_depth} * cursor_.teams < cursor_.slabs();
      number += cursor_.teams;
      const Slab next = cursor_.locate(number);
      if constexpr (Config::loops) (prefetch(inputs, next), ...);
      body();
      slab_ = next;
      stage_ = stage_ + 1 >= Config::ring_depth ? 0 : stage_ + 1;
    } while (Config::loops && number < cursor_.slabs());
  }

  /// Calls `body` at each of this thread's vectors of the slab. The last pass must name all sources in the ring.
  template <Pass Which, class Body, class... Sources>
  NORMRUN_INLINE void sweep(Body body, Sources&... sources) {
    constexpr bool is_first = Which == Pass::only || Which == Pass::first;
    constexpr bool is_last = Which == Pass::only || Which == Pass::last;
    if constexpr (is_first && has_ring && !waits_by_batch) wait_copies<Config::ring_depth - 1>();

    if constexpr (Config::steps != 0) {
#pragma unroll
      for (int step = 0; step < Config::steps; step += Config::batch) run<is_last, has_ring>(step, body, sources...);
    } else {
      // What the ring cannot hold is read again backwards, since its end is the most likely to be in L2.
      const int last_batch = (cursor_.steps - 1) / Config::batch * Config::batch;
#pragma unroll 1
      for (int step = last_batch; Which == Pass::last && step >= Config::ring_steps; step -= Config::batch) {
        run<is_last, false>(step, body, sources...);
      }
#pragma unroll 1
      for (int step = 0; has_ring && step < held_steps(); step += Config::batch) {
        if constexpr (is_first && waits_by_batch) wait_copies_but((held_steps() - 1 - step) / Config::batch);
        run<is_last, has_ring>(step, body, sources...);
        if constexpr (is_last && waits_by_batch) commit_copies();
      }
#pragma unroll 1
      for (int step = Config::ring_steps; Which != Pass::last && step <= last_batch; step += Config::batch) {
        run<is_last, false>(step, body, sources...);
      }
    }
    if constexpr (is_last && has_ring && !waits_by_batch) commit_copies();
  }

  /// The place of this thread's values for the whole slab, and whether it is the one to store them.
  NORMRUN_INLINE Place<Index> place() const { return {slab_.batch, 0, slab_.own_column}; }
  NORMRUN_INLINE bool is_writer() const { return slab_.owns && cursor_.member == 0; }

 protected:
  Cursor<Config> cursor_;
  TeamOf<Config> team_;

 private:
  static constexpr bool has_ring = Config::ring_steps != 0;
  /// With one slab in the ring, the first pass starts on the first vectors to arrive.
  static constexpr bool waits_by_batch = has_ring && Config::ring_depth == 1 && Config::steps == 0;

  NORMRUN_INLINE int held_steps() const { return lesser(cursor_.steps, Config::ring_steps); }

  template <int Most = 7>
  NORMRUN_INLINE static void wait_copies_but(int pending) {
    if (Most == 0 || pending >= Most) return wait_copies<Most>();
    if constexpr (Most > 0) wait_copies_but<Most - 1>(pending);
  }

  /// Loads a batch of steps before it uses the first, so that their latencies overlap.
  template <bool Last, bool FromRing, class Body, class... Sources>
  NORMRUN_INLINE void run(int first, Body& body, Sources&... sources) {
    const auto for_each_step = [&](const Slab& slab, auto action) NORMRUN_INLINE {
#pragma unroll
      for (int slot = 0; slot < Config::batch; ++slot) {
        if (Config::steps == 0 || first + slot < Config::steps) action(cursor_.position(slab, first + slot, slot));
      }
    };
    for_each_step(slab_, [&](const auto& at) NORMRUN_INLINE { (stage<Last, FromRing>(sources, at), ...); });
    if (Last && FromRing && refills_) {
      for_each_step(refill_, [&](const auto& at) NORMRUN_INLINE { (request(sources, at, stage_), ...); });
    }
    for_each_step(slab_, [&](const auto& at) NORMRUN_INLINE {
      if (at.slot == 0 || at.step < cursor_.steps) body(at);
    });
  }

  template <bool Last, bool FromRing, class Input>
  NORMRUN_INLINE void stage(Input& source, const Position<Index>& at) const {
    if constexpr (Input::keep == Keep::ring && FromRing) {
      source.take(at, stage_);
    } else if constexpr (Input::keep == Keep::ring || Input::keep == Keep::nowhere) {
      source.template fetch<(Last && Config::spares_cache && Config::steps == 0)>(at);
    }
  }

  template <class Input>
  NORMRUN_INLINE static void request(Input& input, const Position<Index>& at, int stage) {
    if constexpr (Input::keep == Keep::ring) input.request(at, stage);
  }

  template <class... Inputs>
  NORMRUN_INLINE void fill_ring(Index number, Inputs&... inputs) const {
#pragma unroll 1
    for (int stage = 0; has_ring && stage < Config::ring_depth; ++stage, number += cursor_.teams) {
      const Slab slab = cursor_.locate(number);
#pragma unroll(Config::steps != 0 ? Config::steps : 1)
      for (int step = 0; step < held_steps() && number < cursor_.slabs(); ++step) {
        (request(inputs, cursor_.position(slab, step, 0), stage), ...);
        if (waits_by_batch && (step + 1) % Config::batch == 0 && step + 1 < held_steps()) commit_copies();
      }
      commit_copies();
    }
  }

  template <Keep Kept, class... Inputs>
  NORMRUN_INLINE void load_registers(Inputs&... inputs) const {
    [[maybe_unused]] const auto load = [&]<class Input>(Input& input, int step) NORMRUN_INLINE {
      if constexpr (Input::keep == Kept) input.template fetch<(Kept == Keep::slab && Config::spares_cache)>(cursor_.position(slab_, step, 0));
    };
#pragma unroll
    for (int step = 0; step < Config::steps; ++step) (load(inputs, step), ...);
  }

  template <class Input>
  NORMRUN_INLINE static void prefetch(Input& input, const Slab& slab) {
    if constexpr (Input::keep == Keep::scalar) input.prefetch({slab.batch, 0, slab.own_column});
  }

  template <class Input>
  NORMRUN_INLINE static void advance(Input& input) {
    if constexpr (Input::keep == Keep::scalar) input.advance();
  }

  Slab slab_;
  /// The slab that takes the ring's slots as the last pass frees them.
  Slab refill_;
  bool refills_;
  int stage_ = 0;
};

}  // namespace normrun
