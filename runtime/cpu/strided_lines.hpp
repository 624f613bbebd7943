#pragma once

#include <vector>

#include "cpu/tile_program.hpp"

namespace normrun::cpu {

/// Elements `step` apart.
template <class Byte>
struct ElementRun {
  DType dtype;
  Byte* memory;
  std::int64_t first;
  std::int64_t step;
};

/// Converts where the dtypes differ.
void copy_run(const ElementRun<const std::byte>& from, const ElementRun<std::byte>& to, std::int64_t count);

/// Gathers and scatters a line that spans one or more strided axes, converting its dtype if needed.
class StridedLines final : public GatherScatter {
 public:
  /// The spans are indexed by axis and are not copied. With no axes, the line's elements are `step` apart.
  void configure(const Operand& operand, std::span<const int> axes, std::span<const std::int64_t> extents,
                 std::span<const std::int64_t> strides, std::int64_t step, int lines_axis);

  void move(const StagedLines& staged, bool outwards) const override;
  bool transposes() const override { return transposes_; }

 private:
  void gather(const std::byte* line, std::int64_t first, int count, std::byte* slot) const override;
  void scatter(std::byte* line, std::int64_t first, int count, const std::byte* slot) const override;
  template <class Run>
  void for_each_run(std::int64_t first, int count, Run run) const;

  DType dtype_{};
  DType staged_{};
  std::span<const int> axes_;
  std::span<const std::int64_t> extents_;
  std::span<const std::int64_t> strides_;
  std::int64_t step_ = 0;
  /// Elements of a line that are evenly spaced, or 0 if all are.
  std::int64_t run_length_ = 0;
  bool transposes_ = false;
};

}  // namespace normrun::cpu
