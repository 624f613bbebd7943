#include "cpu/worker.hpp"

#include <cstring>
#include <numeric>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun::cpu {
namespace {

/// After this many lines, the columns' running values move on to float64.
constexpr std::int64_t max_lines_per_merge = 512;

std::int64_t offset_of(const Extents& position, const Extents& strides) {
  return std::inner_product(strides.begin(), strides.end(), position.begin(), std::int64_t{0});
}

/// The axis along which one run of a chain counts its lines, or -1.
int lines_axis_of(const TileProgram& program, const TileLoop& loop, const Extents& extents, std::int64_t length) {
  if (loop.line.empty()) return -1;
  int axis = loop.line.front() - 1;
  if (program.columns != 0 && !loop.reductions.empty()) return axis;
  // Starting a run costs more than a few lines, as those of RoPE's two halves. But a line that is shorter than a group
  // writes past its end in an array, so the lines after it must come later.
  const std::int64_t few_lines = length < loop.chain.compiled.group ? 1 : 4;
  int longest = -1;
  AxisSet choices = loop.axes;
  for (; axis >= 0 && (longest < 0 || extents[longest] <= few_lines); --axis) {
    if (!has_axis(choices, axis) || extents[axis] == 1) continue;
    if (longest < 0 || extents[axis] > extents[longest]) longest = axis;
    // Only the innermost reduced axis keeps the order of a row's sum, whose bits must not depend on its batch.
    if (has_axis(program.region.reduced, axis)) choices &= ~program.region.reduced;
  }
  return longest;
}

/// Steps to the next place along `axes`, and returns false after the last.
bool advance(Extents& position, const Extents& extents, AxisSet axes) {
  for (int axis = count_of(extents) - 1; axis >= 0; --axis) {
    if (!has_axis(axes, axis)) continue;
    if (++position[axis] < extents[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

}  // namespace

std::span<Accumulator> accumulators_of(const Tiling& tiling, int reduction, std::byte* tile_scratch,
                                       std::int64_t chunk) {
  const Tiling::Scratch& place = tiling.terms[reduction];
  return {reinterpret_cast<Accumulator*>(tile_scratch + place.accumulators) +
              (place.accumulates_by_chunk ? chunk * place.elements : 0),
          static_cast<std::size_t>(place.elements)};
}

void WorkerCapacity::grow_for(const TileProgram& program, const Tiling& tiling) {
  rank = std::max(rank, count_of(tiling.shape));
  scratch_bytes = std::max(scratch_bytes, tiling.scratch_bytes);
  for (const TileLoop& loop : program.loops) {
    slots = std::max(slots, count_of(loop.operands) + loop.chain.slots);
    operands = std::max(operands, count_of(loop.operands));
  }
}

Worker::Worker(const WorkerCapacity& capacity, const Device& device)
    : view_{Extents(capacity.rank), Extents(capacity.rank), Extents(capacity.rank)},
      position_(capacity.rank),
      cursors_(capacity.slots),
      streams_(capacity.operands),
      strided_lines_(capacity.operands),
      addressed_lines_(capacity.operands),
      pointers_(capacity.operands) {
  const std::int64_t bytes = capacity.scratch_bytes + std::int64_t{capacity.slots} * slot_bytes;
  memory_ = device.allocate(bytes);
  // Lanes past a line's end are computed too, and stray bits there could be subnormal, which is slow.
  std::memset(memory_.get(), 0, bytes);
  slots_ = scratch() + capacity.scratch_bytes;
}

Worker::StridedPointer Worker::open_tensor(const BoundRegion& bound, const TileLoop& loop, const Operand& operand,
                                           Stream& stream) const {
  const Region& region = bound.program.region;
  const BoundTensor& tensor =
      operand.kind == Operand::Kind::load ? bound.loads[operand.index][0] : bound.stores[operand.index];
  const int bytes = stream.element_bytes;
  std::int64_t offset = tensor.offset + offset_of(view_.origin, tensor.strides);
  stream.non_temporal = tensor.non_temporal;
  if (operand.kind == Operand::Kind::load) {
    // A later pass finds its tile in the cache, so it uses the idle memory bandwidth to prefetch the next tile.
    const bool looks_to_next_tile = loop.pass > 0 && view_.next_axis >= 0;
    stream.prefetch_offset =
        looks_to_next_tile ? tensor.strides[view_.next_axis] * bound.tiling.shape[view_.next_axis] * bytes : 0;
  } else if (const Store& store = region.stores[operand.index]; store.partial_stride != 0) {
    offset += view_.task * (tensor.bytes / bytes);
  } else {
    // Where several tiles compute the same elements of a smaller tensor, only the first writes them.
    for (int axis = 0; axis < count_of(region.extents); ++axis) {
      if (!has_axis(store.axes, axis) && view_.origin[axis] != 0) stream.kind = Stream::Kind::discarded;
    }
  }
  if (is_addressed(region, operand)) return {slots_, &tensor.strides, 0};
  stream.end = tensor.memory + tensor.offset * bytes + tensor.bytes;
  return {tensor.memory + offset * bytes, &tensor.strides, bytes};
}

Worker::StridedPointer Worker::open(const BoundRegion& bound, const TileLoop& loop, const Operand& operand,
                                    std::byte* tile_scratch, Stream& stream) const {
  stream.kind = operand.access;
  stream.reads = operand.reads;
  stream.writes = operand.writes;
  stream.element_bytes = bytes_of(operand.dtype);
  stream.non_temporal = false;
  if (operand.kind == Operand::Kind::load || operand.kind == Operand::Kind::store)
    return open_tensor(bound, loop, operand, stream);

  const Tiling::Scratch& place = bound.tiling.terms[operand.index];
  const std::int64_t offset = offset_of(view_.offset, place.strides);
  if (operand.kind == Operand::Kind::array)
    return {tile_scratch + place.array + offset * stream.element_bytes, &place.strides, stream.element_bytes};
  if (operand.kind != Operand::Kind::accumulators)
    return {scratch() + (operand.kind == Operand::Kind::column ? place.column : place.squares), &place.strides, 0};

  return {
      reinterpret_cast<std::byte*>(&accumulators_of(bound.tiling, operand.index, tile_scratch, view_.chunk)[offset]),
      &place.strides, sizeof(Accumulator)};
}

void Worker::run(const BoundRegion& bound, const TileLoop& loop, std::byte* tile_scratch) {
  const AxisSet line = axis_set(loop.line);
  std::int64_t length = 1;
  for (const int axis : loop.line) length *= view_.extents[axis];
  const int lines_axis = lines_axis_of(bound.program, loop, view_.extents, length);

  for (int index = 0; index < count_of(loop.operands); ++index) {
    const Operand& operand = loop.operands[index];
    Stream& stream = streams_[index];
    const StridedPointer& place = pointers_[index] = open(bound, loop, operand, tile_scratch, stream);
    stream.line_stride = lines_axis >= 0 ? (*place.strides)[lines_axis] * place.element_bytes : 0;

    if (stream.kind != Stream::Kind::indirect) continue;
    if (is_addressed(bound.program.region, operand)) {
      addressed_lines_[index].configure(bound, operand,
                                        {loop.line, lines_axis, &view_.extents, &view_.origin, &position_, place.start},
                                        tile_scratch);
      stream.gather_scatter = &addressed_lines_[index];
      stream.line_stride = 1;
      continue;
    }
    const bool is_array = operand.kind == Operand::Kind::array;
    strided_lines_[index].configure(operand, is_array ? std::span<const int>() : loop.line, view_.extents,
                                    *place.strides,
                                    is_array && (bound.program.axes_of(operand.index) & line) != 0 ? 1 : 0, lines_axis);
    stream.gather_scatter = &strided_lines_[index];
  }

  const AxisSet outer = loop.axes & ~line & ~(lines_axis >= 0 ? AxisSet{1} << lines_axis : 0);
  do {
    for (int index = 0; index < count_of(loop.operands); ++index) {
      const StridedPointer& place = pointers_[index];
      streams_[index].line = place.start + offset_of(position_, *place.strides) * place.element_bytes;
    }
    run_lines(bound, loop, lines_axis, length, tile_scratch);
  } while (advance(position_, view_.extents, outer));
}

void Worker::run_lines(const BoundRegion& bound, const TileLoop& loop, int lines_axis, std::int64_t length,
                       std::byte* tile_scratch) {
  const ChainBuffers buffers{std::span(streams_).first(loop.operands.size()), cursors_.data(), slots_};
  const std::int64_t lines = lines_axis >= 0 ? view_.extents[lines_axis] : 1;
  if (bound.program.columns == 0 || loop.reductions.empty()) return run_chain(loop.chain, buffers, lines, length);

  const auto columns_of = [&](int reduction) {
    const Tiling::Scratch& place = bound.tiling.terms[reduction];
    return ColumnValues{scratch() + place.column, scratch() + place.squares, loop.is_float64};
  };
  const std::vector<Term>& terms = bound.program.region.terms;
  for (std::int64_t done = 0; done < lines; done += max_lines_per_merge) {
    const std::int64_t count = std::min(lines - done, max_lines_per_merge);
    for (const int reduction : loop.reductions) clear_columns(terms[reduction], columns_of(reduction), length);
    run_chain(loop.chain, buffers, count, length);
    for (const int reduction : loop.reductions) {
      const std::int64_t first = offset_of(position_, bound.tiling.terms[reduction].strides);
      merge_columns(terms[reduction], columns_of(reduction), count,
                    accumulators_of(bound.tiling, reduction, tile_scratch, view_.chunk).subspan(first, length));
    }
  }
}

}  // namespace normrun::cpu
