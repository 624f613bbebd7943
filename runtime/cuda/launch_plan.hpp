#pragma once

#include "backend/backend.hpp"
#include "backend/stage_plan.hpp"
#include "compiler/fusion/fuse.hpp"
#include "compiler/memory/place_buffers.hpp"
#include "compiler/region/loop_nest.hpp"
#include "cuda/codegen/source.hpp"
#include "cuda/driver/gpu.hpp"

namespace normrun::cuda {

constexpr Capabilities capabilities{.gemms = GemmSupport::fused,
                                    .segments = SegmentSupport::within_warps,
                                    .divides_slowly = true,
                                    .has_flat_loops = true,
                                    .folds_columns = true,
                                    .swaps = SwapSupport::within_warps,
                                    .packs_vectors = true,
                                    .has_grid_barrier = true,
                                    .transposed_vector = transposed_steps,
                                    .most_rivals = warp_size};

/// A launch's kernel under one choice of schedules.
struct Variant {
  /// One for each of the launch's workloads.
  std::vector<Schedule> schedules;
  KernelSource source;
  KernelShape shape;
  /// It serves a launch of at least this many elements, unless an earlier variant does.
  double min_elements = 0;
};

struct Launch {
  /// One for each region; most launches have only one. The first leads.
  std::vector<Workload> workloads;
  /// Of each region.
  std::vector<Size> elements;
  /// For the largest sizes first.
  std::vector<Variant> variants{};
  std::optional<int> partial_count{};
  /// The workspace has room for this many partials.
  std::int64_t max_teams = INT32_MAX;

  double elements_at(SymbolValues sizes) const;
  int variant_for(SymbolValues sizes) const;
};

/// Kernels that run one after another, and have no schedules or `LaunchParams`: products, or the search for repeats.
struct KernelChain {
  std::vector<Variant> kernels;
  /// The least number of threads in each one's grid.
  std::vector<Size> threads;
};

/// Kernels of our own, or a library's.
struct Operation {
  std::variant<Launch, KernelChain, LibraryCall> work;
  /// The buffer for its teams' mailboxes, or the library's workspace; -1 if it needs none.
  int scratch = -1;
};

/// A program as launches, streams and workspace offsets for one kind of GPU. Making it needs no GPU and no compiler.
struct LaunchPlan : StagePlan {
  Target target;
  std::vector<Operation> operations;
  int symbol_count;
  /// For each operation, the text of its schedule at each sampled size, the largest first.
  std::vector<std::vector<std::string>> schedules;
};

/// All kernels that must be compiled for it: a launch's variants, or those of a chain. Empty for a library call.
std::span<const Variant> variants_of(const Operation& operation);

/// Null for anything but a matmul.
const Gemm* gemm_of(const Operation& operation);

LaunchPlan plan_launches(const CompileRequest& request, const Target& target);

}  // namespace normrun::cuda
