#include "cpu/addressed_lines.hpp"

#include <cstring>
#include <functional>

#include "base/algorithms.hpp"
#include "base/blocked_layout.hpp"
#include "base/dtype.hpp"
#include "cpu/conversions.hpp"
#include "cpu/line_functions.hpp"

namespace normrun::cpu {
namespace {

template <class T>
T read_as(const std::byte* elements, std::int64_t index) {
  T element{};
  std::memcpy(&element, elements + index * sizeof(T), sizeof(T));
  return element;
}

/// The elements that wait in a buffer between two loops.
constexpr std::int64_t chunk = 256;

/// Calls `move(offset in a buffer, offset in memory, length)`, all in bytes, for the pieces of a run that are adjacent
/// in the blocked layout too.
template <class Move>
void for_each_blocked_piece(std::int64_t first, std::int64_t step, std::int64_t count, std::int64_t pitch, int bytes,
                            Move move) {
  for (std::int64_t index = 0, length = 0; index < count; index += length) {
    const std::int64_t offset = first + index * step;
    length = step == 1 ? std::min(blocked_columns - offset % blocked_columns, count - index) : 1;
    move(index * bytes, blocked_offset(offset, pitch) * bytes, length * bytes);
  }
}

}  // namespace

bool is_addressed(const Region& region, const Operand& operand) {
  if (operand.kind == Operand::Kind::load)
    return is_packed(operand.dtype) || !region.terms[operand.index].is_affine_load();
  return operand.kind == Operand::Kind::store &&
         (is_packed(operand.dtype) || !region.stores[operand.index].access.is_affine());
}

void AddressedLines::configure(const BoundRegion& bound, const Operand& operand, const Lines& lines,
                               const std::byte* tile_scratch) {
  const bool is_load = operand.kind == Operand::Kind::load;
  tensors_ = is_load ? std::span(bound.loads[operand.index]) : std::span(&bound.stores[operand.index], 1);
  term_ = is_load ? &bound.program.region.terms[operand.index] : nullptr;
  dtype_ = operand.dtype;
  staged_ = operand.staged;
  lines_ = lines;
  packs_ = bound.program.region.packs;
  const bool only_copies =
      is_load && (term_->kind == Term::Kind::load || term_->kind == Term::Kind::inside) &&
      std::ranges::all_of(tensors_, [](const BoundTensor& tensor) { return tensor.access->blocked_pitch == 0; });
  runs_ =
      RunShape::of(lines.axes, *lines.extents, only_copies, std::bind_front(&AddressedLines::continues_along, this));
  if (!is_load || term_->kind != Term::Kind::random) return;
  seed_ = read_as<std::uint64_t>(tile_scratch + bound.tiling.terms[term_->operands[0]].array, 0);
  philox_offset_ = read_as<std::uint64_t>(tile_scratch + bound.tiling.terms[term_->operands[1]].array, 0);
}

/// Whether all addresses and guards go on evenly along `axis`, after a run of `length` along `inner`.
bool AddressedLines::continues_along(int axis, int inner, std::int64_t length) const {
  const auto continues = [&](const Extents& strides) { return strides[axis] == strides[inner] * length; };
  return std::ranges::all_of(tensors_, [&](const BoundTensor& tensor) {
    return continues(tensor.strides) && std::ranges::all_of(tensor.guards, continues, &BoundGuard::strides);
  });
}

std::int64_t AddressedLines::offset_at(const Extents& strides, std::int64_t line, std::int64_t element) const {
  std::int64_t offset = lines_.lines_axis >= 0 ? line * strides[lines_.lines_axis] : 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis)
    offset += ((*lines_.origin)[axis] + (*lines_.position)[axis]) * strides[axis];
  for (auto axis = lines_.axes.rbegin(); element != 0; element /= (*lines_.extents)[*axis++])
    offset += element % (*lines_.extents)[*axis] * strides[*axis];
  return offset;
}

/// How far the lookups move an element. Nothing if an index lies outside its axis.
std::optional<std::int64_t> AddressedLines::looked_up_offset(const BoundTensor& tensor, std::int64_t line,
                                                             std::int64_t element) const {
  std::int64_t offset = 0;
  for (std::size_t number = 0; number < tensor.guards.size(); ++number) {
    const BoundGuard& guard = tensor.guards[number];
    if (guard.table == nullptr) continue;
    const std::int64_t place = guard.offset + offset_at(guard.strides, line, element);
    const bool is_wide = tensor.access->guards[number].index_dtype == DType::int64;
    const std::int64_t index =
        is_wide ? read_as<std::int64_t>(guard.table, place) : read_as<std::int32_t>(guard.table, place);
    if (index < 0 || index >= guard.extent) return std::nullopt;
    offset += (guard.period != 0 ? index % guard.period : index) / guard.unit * guard.stride;
  }
  return offset;
}

/// Visits the part of a run in which the guards hold.
template <class Visit>
void AddressedLines::visit_guarded(const BoundTensor& tensor, std::int64_t line, std::int64_t element, Run run,
                                   Visit visit) const {
  const auto step_of = [&](const Extents& strides) { return runs_.axis < 0 ? 0 : strides[runs_.axis]; };
  std::int64_t first = 0;
  std::int64_t end = run.count;
  bool is_even = true;
  for (const BoundGuard& guard : tensor.guards) {
    const std::int64_t step = step_of(guard.strides);
    is_even = is_even && (guard.table == nullptr || step == 0);
    if (guard.table != nullptr) continue;
    const std::int64_t start = guard.offset + offset_at(guard.strides, line, element);
    if (start >= guard.extent || (step == 0 && start < 0)) return;
    if (start < 0) first = std::max(first, divide_up(-start, step));
    if (step != 0) end = std::min(end, divide_up(guard.extent - start, step));
  }
  run.step = step_of(tensor.strides);
  const std::int64_t start = tensor.offset + offset_at(tensor.strides, line, element);
  for (const std::int64_t count = is_even ? end - first : 1; first < end; first += count) {
    const std::optional<std::int64_t> moved = looked_up_offset(tensor, line, element + first * runs_.pitch);
    if (!moved) continue;
    const std::int64_t offset = start + first * run.step + *moved;
    visit(Run{run.index + first * runs_.pitch, count, offset, run.step, tensor.access->blocked_pitch});
  }
}

template <class Visit>
void AddressedLines::for_each_run(const BoundTensor& tensor, const std::byte* line, std::int64_t first, int count,
                                  Visit visit) const {
  runs_.for_each(first, count, [&](std::int64_t index, std::int64_t length) {
    visit_guarded(tensor, line - lines_.first, first + index, {index, length, 0, 0}, visit);
  });
}

void AddressedLines::draw(const Run& run, std::byte* slot) const {
  std::array<std::uint32_t, chunk> words;
  std::array<float, chunk> values;
  const auto threshold = static_cast<std::uint32_t>(term_->number.real());
  const bool is_mask = is_boolean(dtype_);
  for (std::int64_t done = 0; done < run.count; done += chunk) {
    const std::int64_t count = std::min(chunk, run.count - done);
    if (run.step == 1) draw_words(seed_, philox_offset_, run.offset + done, count, words.data());
    for (std::int64_t index = 0; run.step != 1 && index < count; ++index) {
      const std::int64_t place = run.offset + (done + index) * run.step;
      words[index] = philox(place / 4, philox_offset_, seed_).word[place % 4];
    }
    if (is_mask) {
#pragma omp simd
      for (std::int64_t index = 0; index < count; ++index) values[index] = words[index] >= threshold ? 1.0F : 0.0F;
    } else {
#pragma omp simd
      for (std::int64_t index = 0; index < count; ++index) values[index] = fraction_of(words[index]);
    }
    convert(DType::float32, values.data(), staged_, slot + bytes_of(staged_, run.index + done), count);
  }
}

void AddressedLines::number(const Run& run, std::byte* slot) {
  auto* const numbers = reinterpret_cast<std::int64_t*>(slot) + run.index;
  const Run own = run;
#pragma omp simd
  for (std::int64_t at = 0; at < own.count; ++at) numbers[at] = own.offset + at * own.step;
}

void AddressedLines::gather_blocked(const Run& run, const std::byte* memory, std::byte* slot) const {
  std::array<std::byte, 8 * chunk> buffer;
  for (std::int64_t done = 0; done < run.count; done += chunk) {
    const std::int64_t count = std::min(chunk, run.count - done);
    for_each_blocked_piece(run.offset + done * run.step, run.step, count, run.blocked_pitch, bytes_of(dtype_),
                           [&](std::int64_t at, std::int64_t place, std::int64_t bytes) {
                             std::memcpy(&buffer[at], memory + place, bytes);
                           });
    copy_run({dtype_, buffer.data(), 0, 1}, {staged_, slot, run.index + done, 1}, count);
  }
}

void AddressedLines::scatter_blocked(const Run& run, std::byte* memory, const std::byte* slot) const {
  std::array<std::byte, 8 * chunk> buffer;
  for (std::int64_t done = 0; done < run.count; done += chunk) {
    const std::int64_t count = std::min(chunk, run.count - done);
    copy_run({staged_, slot, run.index + done, 1}, {dtype_, buffer.data(), 0, 1}, count);
    for_each_blocked_piece(run.offset + done * run.step, run.step, count, run.blocked_pitch, bytes_of(dtype_),
                           [&](std::int64_t at, std::int64_t place, std::int64_t bytes) {
                             std::memcpy(memory + place, &buffer[at], bytes);
                           });
  }
}

void AddressedLines::gather(const std::byte* line, std::int64_t first, int count, std::byte* slot) const {
  std::memset(slot, 0, bytes_of(staged_, count));
  for (const BoundTensor& tensor : tensors_) {
    for_each_run(tensor, line, first, count, [&](const Run& run) {
      if (term_->kind == Term::Kind::random) return draw(run, slot);
      if (term_->kind == Term::Kind::coordinate) return number(run, slot);
      static constexpr std::byte one{1};
      const bool is_load = term_->kind == Term::Kind::load;
      if (is_load && run.blocked_pitch != 0) return gather_blocked(run, tensor.memory, slot);
      copy_run(is_load ? ElementRun<const std::byte>{dtype_, tensor.memory, run.offset, run.step}
                       : ElementRun<const std::byte>{DType::boolean, &one, 0, 0},
               {staged_, slot, run.index, runs_.pitch}, run.count);
    });
  }
}

void AddressedLines::scatter(std::byte* line, std::int64_t first, int count, const std::byte* slot) const {
  std::byte* const memory = tensors_[0].memory;
  for_each_run(tensors_[0], line, first, count, [&](const Run& run) {
    if (run.blocked_pitch != 0) return scatter_blocked(run, memory, slot);
    // In a region that only packs, a run starts a byte, and the rest of its last byte is unused.
    if (packs_) memory[(run.offset + run.count - 1) / elements_per_byte(dtype_)] = {};
    const std::int64_t whole = run.count - run.count % elements_per_byte(dtype_);
    copy_run({staged_, slot, run.index, 1}, {dtype_, memory, run.offset, run.step}, whole);
    if (whole != run.count)
      copy_run({staged_, slot, run.index + whole, 1}, {dtype_, memory, run.offset + whole * run.step, run.step},
               run.count - whole);
  });
}

}  // namespace normrun::cpu
