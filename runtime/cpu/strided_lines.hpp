#pragma once

#include <vector>

#include "base/algorithms.hpp"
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

/// How a line divides into runs whose elements are evenly spaced in memory.
struct RunShape {
  /// `continues(axis, inner, length)` says whether a run of `length` along `inner` goes on evenly along `axis`. A line
  /// of separate pairs would have runs of two, so with `may_alternate` a run takes one element of each pair.
  template <class Continues>
  static RunShape of(std::span<const int> axes, std::span<const std::int64_t> extents, bool may_alternate,
                     Continues continues) {
    if (axes.empty()) return {};
    int inner = count_of(axes) - 1;
    const bool alternates =
        may_alternate && inner > 0 && extents[axes[inner]] == 2 && !continues(axes[inner - 1], axes[inner], 2);
    inner -= alternates ? 1 : 0;
    RunShape shape{axes[inner], extents[axes[inner]], alternates ? 2 : 1};
    for (; inner > 0 && continues(axes[inner - 1], shape.axis, shape.length); --inner)
      shape.length *= extents[axes[inner - 1]];
    return shape;
  }

  /// Calls `visit(index, length)` for each run among `count` elements of the line. `index` counts from `first`.
  template <class Visit>
  void for_each(std::int64_t first, std::int64_t count, Visit visit) const {
    for (std::int64_t parity = 0; parity < pitch; ++parity) {
      for (std::int64_t index = parity, taken = 0; index < count; index += taken * pitch) {
        taken = std::min(divide_up(count - index, pitch), length - (first + index) / pitch % length);
        visit(index, taken);
      }
    }
  }

  /// The axis whose stride a run follows, or -1 in a line without axes.
  int axis = -1;
  std::int64_t length = 1;
  /// The distance along the line between a run's elements.
  std::int64_t pitch = 1;
};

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
  RunShape runs_;
  /// The whole line is one run.
  bool is_even_ = true;
  bool transposes_ = false;
};

}  // namespace normrun::cpu
