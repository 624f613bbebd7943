#pragma once

#include "cpu/bound_region.hpp"
#include "cpu/strided_lines.hpp"

namespace normrun::cpu {

/// Whether strides do not say where a tensor's bytes lie, so that `AddressedLines` must move it.
bool is_addressed(const Region& region, const Operand& operand);

/// Gathers and scatters lines by the position of each element: for guards, lookups, the blocked layout and packed
/// dtypes. It also fills the lines of terms that follow from the position alone.
class AddressedLines final : public GatherScatter {
 public:
  /// Where a loop's lines lie. Nothing is copied.
  struct Lines {
    std::span<const int> axes;
    int lines_axis;
    /// By axis: the view's extents and origin, and the position in it of the first line.
    const Extents* extents;
    const Extents* origin;
    const Extents* position;
    /// The stream's `line` counts lines from here, a byte for each.
    const std::byte* first;
  };

  void configure(const BoundRegion& bound, const Operand& operand, const Lines& lines, const std::byte* tile_scratch);

  void gather(const std::byte* line, std::int64_t first, int count, std::byte* slot) const override;
  void scatter(std::byte* line, std::int64_t first, int count, const std::byte* slot) const override;

 private:
  /// Elements `step` apart in a tensor, which are the slot's from `index` on.
  struct Run {
    std::int64_t index;
    std::int64_t count;
    std::int64_t offset;
    std::int64_t step;
    /// Unless it is 0, `offset` and `step` are those before the blocked layout with this pitch permutes them.
    std::int64_t blocked_pitch = 0;
  };

  bool continues_along(int axis, int inner, std::int64_t length) const;
  std::optional<std::int64_t> looked_up_offset(const BoundTensor& tensor, std::int64_t line,
                                               std::int64_t element) const;
  std::int64_t offset_at(const Extents& strides, std::int64_t line, std::int64_t element) const;
  template <class Visit>
  void for_each_run(const BoundTensor& tensor, const std::byte* line, std::int64_t first, int count, Visit visit) const;
  template <class Visit>
  void visit_guarded(const BoundTensor& tensor, std::int64_t line, std::int64_t element, Run run, Visit visit) const;
  /// Each converts a run in a buffer, in which its elements are adjacent.
  void gather_blocked(const Run& run, const std::byte* memory, std::byte* slot) const;
  void scatter_blocked(const Run& run, std::byte* memory, const std::byte* slot) const;
  /// Each fills a run of the slot: with random values, or with the elements' own offsets.
  void draw(const Run& run, std::byte* slot) const;
  static void number(const Run& run, std::byte* slot);

  std::span<const BoundTensor> tensors_;
  const Term* term_ = nullptr;
  DType dtype_{};
  DType staged_{};
  Lines lines_{};
  RunShape runs_;
  bool packs_ = false;
  std::uint64_t seed_ = 0;
  std::uint64_t philox_offset_ = 0;
};

}  // namespace normrun::cpu
