#include "cpu/strided_lines.hpp"

#include <array>
#include <cstring>

#include "base/dtype.hpp"
#include "cpu/conversions.hpp"
#include "cpu/moves.hpp"

namespace normrun::cpu {
namespace {

template <class Byte>
Byte* start_of(const ElementRun<Byte>& run, std::int64_t index = 0) {
  return run.memory + (run.first + index * run.step) * bits_of(run.dtype) / 8;
}

template <class Byte>
bool fills_whole_bytes(const ElementRun<Byte>& run, std::int64_t count) {
  return !is_packed(run.dtype) || (run.step == 1 && (run.first | count) % elements_per_byte(run.dtype) == 0);
}

/// Strided elements are converted in a buffer, in which they are adjacent.
void convert_strided(const ElementRun<const std::byte>& from, const ElementRun<std::byte>& to, std::int64_t count) {
  constexpr std::int64_t chunk = 256;
  std::array<std::byte, 8 * chunk> gathered;
  std::array<std::byte, 8 * chunk> converted;
  for (std::int64_t done = 0; done < count; done += chunk) {
    const std::int64_t length = std::min(chunk, count - done);
    if (from.step != 1) copy_strided(start_of(from, done), from.step, gathered.data(), 1, length, bytes_of(from.dtype));
    convert(from.dtype, from.step != 1 ? gathered.data() : start_of(from, done), to.dtype,
            to.step != 1 ? converted.data() : start_of(to, done), length);
    if (to.step != 1) copy_strided(converted.data(), 1, start_of(to, done), to.step, length, bytes_of(to.dtype));
  }
}

}  // namespace

void copy_run(const ElementRun<const std::byte>& from, const ElementRun<std::byte>& to, std::int64_t count) {
  if (from.dtype == to.dtype && !is_packed(to.dtype))
    return copy_strided(start_of(from), from.step, start_of(to), to.step, count, bytes_of(to.dtype));
  constexpr std::int64_t shortest_converted = 4;
  if (count >= shortest_converted && can_convert(from.dtype, to.dtype) && fills_whole_bytes(from, count) &&
      fills_whole_bytes(to, count)) {
    if (from.step != 1 || to.step != 1) return convert_strided(from, to, count);
    return convert(from.dtype, start_of(from), to.dtype, start_of(to), count);
  }
  for (std::int64_t index = 0; index < count; ++index) {
    store_element(to.dtype, to.memory, to.first + index * to.step,
                  load_element(from.dtype, from.memory, from.first + index * from.step));
  }
}

void StridedLines::configure(const Operand& operand, std::span<const int> axes, std::span<const std::int64_t> extents,
                             std::span<const std::int64_t> strides, std::int64_t step, int lines_axis) {
  dtype_ = operand.dtype;
  staged_ = operand.staged;
  axes_ = axes;
  extents_ = extents;
  strides_ = strides;
  runs_ = RunShape::of(axes, extents, true, [&](int axis, int inner, std::int64_t length) {
    return strides[axis] == strides[inner] * length;
  });
  step_ = axes.empty() ? step : strides[runs_.axis];
  std::int64_t length = 1;
  for (const int axis : axes) length *= extents[axis];
  is_even_ = runs_.length == length;
  transposes_ = dtype_ == staged_ && runs_.pitch == 1 && step_ > 1 && lines_axis >= 0 && strides[lines_axis] == 1 &&
                extents[lines_axis] > 1;
}

/// Calls `run(index in the slot, offset in memory, count)` for each evenly spaced run.
template <class Run>
void StridedLines::for_each_run(std::int64_t first, int count, Run run) const {
  if (is_even_) return run(0, first * step_, count);
  runs_.for_each(first, count, [&](std::int64_t index, std::int64_t length) {
    std::int64_t offset = 0;
    std::int64_t rest = first + index;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); rest /= extents_[*axis++])
      offset += rest % extents_[*axis] * strides_[*axis];
    run(index, offset, length);
  });
}

void StridedLines::move(const StagedLines& staged, bool outwards) const {
  if (!transposes_) return GatherScatter::move(staged, outwards);
  const int bytes = bytes_of(dtype_);
  for_each_run(staged.first, staged.count, [&](std::int64_t index, std::int64_t offset, std::int64_t length) {
    std::byte* const memory = staged.line + offset * bytes;
    std::byte* const slot = staged.slot + index * bytes;
    transpose(outwards ? Transposition{slot, staged.slot_stride, memory, step_ * bytes, staged.lines, length}
                       : Transposition{memory, step_ * bytes, slot, staged.slot_stride, length, staged.lines},
              bytes);
  });
}

void StridedLines::gather(const std::byte* line, std::int64_t first, int count, std::byte* slot) const {
  for_each_run(first, count, [&](std::int64_t index, std::int64_t offset, std::int64_t length) {
    copy_run({dtype_, line, offset, step_}, {staged_, slot, index, runs_.pitch}, length);
  });
}

void StridedLines::scatter(std::byte* line, std::int64_t first, int count, const std::byte* slot) const {
  for_each_run(first, count, [&](std::int64_t index, std::int64_t offset, std::int64_t length) {
    // With a stride of 0 the whole run is one element.
    copy_run({staged_, slot, index, runs_.pitch}, {dtype_, line, offset, step_}, step_ == 0 ? 1 : length);
  });
}

}  // namespace normrun::cpu
