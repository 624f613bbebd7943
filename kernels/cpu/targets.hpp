// The instruction sets that Highway compiles for. It goes before any of Highway's headers.
#pragma once

// Stages have vector members, which rules out SVE's and RVV's sizeless types. Further variants of AVX-512 would only
// add compile time.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | (HWY_ARCH_X86 ? HWY_AVX3 - 1 : 0) | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
