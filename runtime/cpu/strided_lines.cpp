#include "cpu/strided_lines.hpp"

#include <cstring>

#include "base/dtype.hpp"
#include "cpu/moves.hpp"
#include "cpu/narrow_runs.hpp"

namespace normrun::cpu {
namespace {

template <int Bytes>
void copy_same(const ElementRun<const std::byte>& from, const ElementRun<std::byte>& to, std::int64_t count) {
  const std::byte* source = from.memory + from.first * Bytes;
  std::byte* target = to.memory + to.first * Bytes;
  if (from.step == 1 && to.step == 1) return static_cast<void>(std::memcpy(target, source, count * Bytes));
  const std::int64_t source_step = from.step * Bytes;
  const std::int64_t target_step = to.step * Bytes;
  for (std::int64_t index = 0; index < count; ++index)
    std::memcpy(target + index * target_step, source + index * source_step, Bytes);
}

}  // namespace

void copy_run(const ElementRun<const std::byte>& from, const ElementRun<std::byte>& to, std::int64_t count) {
  switch (from.dtype == to.dtype ? bytes_of(from.dtype) : 0) {
    case 1: return copy_same<1>(from, to, count);
    case 2: return copy_same<2>(from, to, count);
    case 4: return copy_same<4>(from, to, count);
    case 8: return copy_same<8>(from, to, count);
    default: break;
  }
  if (convert_narrow_run(from, to, count)) return;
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
  step_ = axes.empty() ? step : strides[axes.back()];
  run_length_ = 1;
  auto axis = axes.rbegin();
  for (; axis != axes.rend() && strides[*axis] == step_ * run_length_; ++axis) run_length_ *= extents[*axis];
  if (axis == axes.rend()) run_length_ = 0;
  transposes_ =
      dtype_ == staged_ && step_ > 1 && lines_axis >= 0 && strides[lines_axis] == 1 && extents[lines_axis] > 1;
}

/// Calls `run(index in the slot, offset in memory, count)` for each evenly spaced run.
template <class Run>
void StridedLines::for_each_run(std::int64_t first, int count, Run run) const {
  if (run_length_ == 0) return run(0, first * step_, count);
  for (std::int64_t done = 0; done < count;) {
    std::int64_t offset = 0;
    std::int64_t rest = first + done;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); rest /= extents_[*axis++])
      offset += rest % extents_[*axis] * strides_[*axis];
    const std::int64_t length = std::min(count - done, run_length_ - (first + done) % run_length_);
    run(done, offset, length);
    done += length;
  }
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
    copy_run({dtype_, line, offset, step_}, {staged_, slot, index, 1}, length);
  });
}

void StridedLines::scatter(std::byte* line, std::int64_t first, int count, const std::byte* slot) const {
  for_each_run(first, count, [&](std::int64_t index, std::int64_t offset, std::int64_t length) {
    // With a stride of 0 the whole run is one element.
    copy_run({staged_, slot, index, 1}, {dtype_, line, offset, step_}, step_ == 0 ? 1 : length);
  });
}

}  // namespace normrun::cpu
