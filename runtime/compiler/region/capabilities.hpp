#pragma once

#include "compiler/region/library_call.hpp"

namespace normrun {

/// Which segments, runs of neighbouring elements in a row, a kernel can reduce.
enum class SegmentSupport { within_warps, any };

/// Which terms of `Term::Kind::swap` a kernel can compute: those whose two elements lie in one warp, or in one line.
enum class SwapSupport { none, within_warps, within_lines };

/// What a back end supports in one kernel or library call.
struct Capabilities {
  GemmSupport gemms = GemmSupport::plain;
  SegmentSupport segments = SegmentSupport::any;
  /// A division costs as much as many multiplications, so multiplying by a reciprocal pays.
  bool divides_slowly = false;
  /// Its loops are flat, so a value that varies along only some of their axes is still computed for each element.
  bool has_flat_loops = false;
  /// Its kernels support `ReductionScope::fold`.
  bool folds_columns = false;
  SwapSupport swaps = SwapSupport::none;
  /// Its threads store packed elements a vector at a time, and cannot share bytes. Otherwise they can, but cannot
  /// tell which bits of a byte are unused.
  bool packs_vectors = false;
  /// Its row kernels support `Store::waits_for_grid`.
  bool has_grid_barrier = false;
  /// Its kernels with columns access a tensor that is contiguous along the loop so many elements at a time.
  int transposed_vector = 1;
  /// The most indices among which a kernel finds repeats by itself (`GuardRule::rivals`).
  int most_rivals = 0;
  /// One integer in a loop makes all of the loop's work 64 bits wide.
  bool integers_widen_loops = false;
};

}  // namespace normrun
