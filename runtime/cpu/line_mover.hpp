#pragma once

#include <vector>

#include "cpu/recipe.hpp"

namespace normrun::cpu {

/// Gathers and scatters the elements of a line that lies along one or more axes, converting them if it must.
class LineMover final : public Mover {
 public:
  /// The spans are by axis and must outlive the moves. With no axes, a line has `step` between its elements.
  void aim(const Operand& operand, std::span<const int> axes, std::span<const std::int64_t> extents,
           std::span<const std::int64_t> strides, std::int64_t step);

  void read(const std::byte* line, std::int64_t first, int count, std::byte* slot) const override;
  void write(std::byte* line, std::int64_t first, int count, const std::byte* slot) const override;

 private:
  template <class Run>
  void for_each_run(std::int64_t first, int count, Run run) const;

  DType dtype_{};
  DType staged_{};
  std::span<const int> axes_;
  std::span<const std::int64_t> extents_;
  std::span<const std::int64_t> strides_;
  std::int64_t step_ = 0;
};

}  // namespace normrun::cpu
