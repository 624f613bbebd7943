#pragma once

#include "compiler/region/library_call.hpp"

namespace normrun {

/// Which runs of neighbours in a row a kernel can reduce by themselves.
enum class SegmentSupport { within_warps, any };

/// What a back end can take in one stage.
struct Capabilities {
  GemmSupport gemms;
  SegmentSupport segments;
  /// A division costs it many multiplications.
  bool divides_slowly = false;
  /// Between passes, its kernels can reduce values of neighbouring columns.
  bool folds_columns = false;
};

}  // namespace normrun
