#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// Replaces each symbol whose range is a single size by that size.
class FixedSizes {
 public:
  explicit FixedSizes(const Program& program) : symbols_(program.symbols) {}

  Size of(const Size& size) const;
  Region of(Region region) const;
  Gemm of(Gemm gemm) const;

 private:
  const std::vector<Symbol>& symbols_;
};

}  // namespace normrun
