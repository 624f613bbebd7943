// The polynomial behind `normal_cdf`. The CPU's kernels include it too.
#pragma once

/// log2 of normal_cdf(-t) for t >= 0, lowest power first. The minimax fit keeps normal_cdf, and its product with t,
/// within 2e-8 before rounding. The polynomial falls for all t, so t needs no bound.
#define NORMRUN_LOG2_NORMAL_TAIL                                                                                      \
  -1.0F, -1.151106F, -0.459198296F, -0.0525336154F, 7.12686637e-3F, -1.91704341e-4F, -1.61293516e-4F, 3.37377496e-5F, \
      -2.3349437e-6F
