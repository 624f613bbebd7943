// The loop of the registers, ring and interleaved stagings. Its steps are known when compiling, so it is unrolled
// whole. The slab stays in registers, or in a ring of slabs in shared memory that the last pass refills with cp.async.
#pragma once

#include "loop.cuh"
#include "pacer.cuh"

namespace normrun {

template <class Config>
class UnrolledLoop : public Loop<Config> {
 public:
  using Index = typename Config::Index;
  NORMRUN_INLINE explicit UnrolledLoop(const LaunchParams& params) : Loop<Config>(params), pacer_(params) {}

  /// Runs `body` for each slab of this team. `inputs` are all the readers and parameters.
  template <class Body, class... Inputs>
  NORMRUN_INLINE void for_each_slab(Body body, Inputs&... inputs) {
    const auto start = [&]() NORMRUN_INLINE {
      this->fill_pipeline(depth, [&](int stage) NORMRUN_INLINE {
        for_each_chunk([&](int first) NORMRUN_INLINE { request_chunk(stage, stage, first, inputs...); });
      });
      load_registers<Storage::kernel_registers>(inputs...);
    };
    const auto run_slab = [&]() NORMRUN_INLINE {
      load_registers<Storage::slab_registers>(inputs...);
      if constexpr (depth != 0) cp_async_wait<depth - 1>();
      if constexpr (Config::paced) pacer_.begin_slab(this->map_, stage_);
      body();
      if constexpr (Config::paced) pacer_.end_slab(this->map_, stage_);
      if constexpr (depth != 0) cp_async_commit();
      stage_ = stage_ + 1 >= depth ? 0 : stage_ + 1;
    };
    this->run_slabs(start, run_slab, inputs...);
  }

  /// Calls `body` at each of this thread's vectors. The last pass must name all readers in the ring.
  template <int Pass, class Body, class... Readers>
  NORMRUN_INLINE void pass(Body body, Readers&... readers) {
    for_each_chunk([&](int first) NORMRUN_INLINE {
      this->for_each_step(this->slab_, first, [&](const auto& at) NORMRUN_INLINE {
        (this->stage(readers, at, stage_ * Config::steps + at.step), ...);
      });
      if constexpr (Pass + 1 == Config::passes && depth != 0 && Config::persistent) {
        // A warp tile can be refilled only after all of it has been read.
        if (!is_interleaved<Config> || first + Config::unroll >= Config::steps)
          request_chunk(depth, stage_, is_interleaved<Config> ? 0 : first, readers...);
      }
      this->for_each_step(this->slab_, first, body);
    });
  }

 private:
  static constexpr int depth = Config::shared_steps / Config::steps;

  template <class Action>
  NORMRUN_INLINE static void for_each_chunk(Action action) {
#pragma unroll
    for (int first = 0; first < Config::steps; first += Config::unroll) action(first);
  }

  /// Starts copying a chunk of the slab that this team takes `ahead` slabs from now.
  template <class... Inputs>
  NORMRUN_INLINE void request_chunk(int ahead, int stage, int first, Inputs&... inputs) const {
    const Index number = this->number_ + Index{ahead} * this->map_.teams;
    if (number >= this->map_.slabs()) return;
    this->for_each_step(this->map_.locate(number), first, [&](const auto& at) NORMRUN_INLINE {
      (this->request(inputs, at, stage * Config::steps + at.step), ...);
    });
  }

  template <Storage Stored, class... Inputs>
  NORMRUN_INLINE void load_registers(Inputs&... inputs) const {
    [[maybe_unused]] const auto load = [&]<class Input>(Input& input, int step, bool guarded) NORMRUN_INLINE {
      if constexpr (Input::storage == Stored) {
        if (Input::is_guarded == guarded) input.fetch(this->position_to_load(step, 0));
      }
    };
    // A guarded load may wait for its index, so all others start first.
#pragma unroll
    for (int step = 0; step < Config::steps; ++step) (load(inputs, step, false), ...);
#pragma unroll
    for (int step = 0; step < Config::steps; ++step) (load(inputs, step, true), ...);
  }

  Pacer<Config, depth> pacer_;
  int stage_ = 0;
};

}  // namespace normrun
