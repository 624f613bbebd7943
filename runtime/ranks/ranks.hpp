#pragma once

#include "program/program.hpp"

namespace normrun {

/// The processes that run one graph together.
class Ranks {
 public:
  virtual ~Ranks() = default;

  virtual int count() const = 0;
  /// `dtype` is float32 or float64, and `elements` are this rank's. On a GPU it is queued on `stream`.
  virtual void exchange(Collective collective, DType dtype, const void* from, void* to, std::int64_t elements,
                        void* stream) const = 0;
};

}  // namespace normrun
