// Passes over a slab whose steps are counted when compiling. The slab stays in registers, or in a ring of whole
// slabs in shared memory, which is refilled as the last pass frees it.
#pragma once

#include "pacer.cuh"
#include "walk.cuh"

namespace normrun {

template <class Config>
class FixedWalk : public Walk<Config> {
 public:
  using Index = typename Config::Index;
  NORMRUN_INLINE explicit FixedWalk(const Geometry& geometry) : Walk<Config>(geometry), pacer_(geometry) {}

  /// Runs `body` for each slab of this team. `inputs` are all the sources and parameters.
  template <class Body, class... Inputs>
  NORMRUN_INLINE void for_each_slab(Body body, Inputs&... inputs) {
    const auto start = [&]() NORMRUN_INLINE {
      this->fill_ring(depth, [&](int stage) NORMRUN_INLINE {
        for_each_batch([&](int first) NORMRUN_INLINE { request_batch(stage, stage, first, inputs...); });
      });
      load_registers<Keep::kernel>(inputs...);
    };
    const auto run_slab = [&]() NORMRUN_INLINE {
      load_registers<Keep::slab>(inputs...);
      if constexpr (depth != 0) wait_copies<depth - 1>();
      if constexpr (Config::keeps_step) pacer_.begin_slab(this->cursor_, stage_);
      body();
      if constexpr (Config::keeps_step) pacer_.end_slab(this->cursor_, stage_);
      if constexpr (depth != 0) commit_copies();
      stage_ = stage_ + 1 >= depth ? 0 : stage_ + 1;
    };
    this->loop(start, run_slab, inputs...);
  }

  /// Calls `body` at each of this thread's vectors. The last pass must name all sources in the ring.
  template <int Pass, class Body, class... Sources>
  NORMRUN_INLINE void sweep(Body body, Sources&... sources) {
    for_each_batch([&](int first) NORMRUN_INLINE {
      this->for_each_step(this->slab_, first, [&](const auto& at) NORMRUN_INLINE {
        (this->stage(sources, at, stage_ * Config::steps + at.step), ...);
      });
      if constexpr (Pass + 1 == Config::passes && depth != 0 && Config::loops) {
        // A piece is free only when all of it has been taken.
        if (!Config::interleaved || first + Config::batch >= Config::steps)
          request_batch(depth, stage_, Config::interleaved ? 0 : first, sources...);
      }
      this->for_each_step(this->slab_, first, body);
    });
  }

 private:
  static constexpr int depth = Config::ring_steps / Config::steps;

  template <class Action>
  NORMRUN_INLINE static void for_each_batch(Action action) {
#pragma unroll
    for (int first = 0; first < Config::steps; first += Config::batch) action(first);
  }

  /// Requests a batch of the slab that this team takes `ahead` turns from now.
  template <class... Inputs>
  NORMRUN_INLINE void request_batch(int ahead, int stage, int first, Inputs&... inputs) const {
    const Index number = this->number_ + Index{ahead} * this->cursor_.teams;
    if (number >= this->cursor_.slabs()) return;
    this->for_each_step(this->cursor_.locate(number), first, [&](const auto& at) NORMRUN_INLINE {
      (this->request(inputs, at, stage * Config::steps + at.step), ...);
    });
  }

  template <Keep Kept, class... Inputs>
  NORMRUN_INLINE void load_registers(Inputs&... inputs) const {
    [[maybe_unused]] const auto load = [&]<class Input>(Input& input, int step) NORMRUN_INLINE {
      if constexpr (Input::keep == Kept) input.fetch(this->cursor_.position(this->slab_, step, 0));
    };
#pragma unroll
    for (int step = 0; step < Config::steps; ++step) (load(inputs, step), ...);
  }

  Pacer<Config, depth> pacer_;
  int stage_ = 0;
};

}  // namespace normrun
