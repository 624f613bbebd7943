#include "cpu/worker.hpp"

#include <cstring>
#include <numeric>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun::cpu {
namespace {

/// After this many lines, the columns' running values move on to float64.
constexpr std::int64_t most_lines_a_merge = 512;

std::int64_t offset_of(const Extents& position, const Extents& strides) {
  return std::inner_product(strides.begin(), strides.end(), position.begin(), std::int64_t{0});
}

/// The axis that one run of a routine counts its lines along, or -1.
int lines_axis_of(const Recipe& recipe, const Sweep& sweep, const Extents& extents) {
  if (sweep.line.empty()) return -1;
  int axis = sweep.line.front() - 1;
  const bool sums_columns = recipe.columns != 0 && !sweep.reductions.empty();
  while (!sums_columns && axis >= 0 && (!has_axis(sweep.axes, axis) || extents[axis] == 1)) --axis;
  return axis;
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

std::span<Total> totals_of(const Tiling& tiling, int reduction, std::byte* tile_scratch, std::int64_t piece) {
  const Tiling::Scratch& place = tiling.terms[reduction];
  return {reinterpret_cast<Total*>(tile_scratch + place.totals) + (place.totals_by_piece ? piece * place.elements : 0),
          static_cast<std::size_t>(place.elements)};
}

void WorkerRoom::cover(const Recipe& recipe, const Tiling& tiling) {
  rank = std::max(rank, count_of(tiling.box));
  scratch_bytes = std::max(scratch_bytes, tiling.scratch_bytes);
  for (const Sweep& sweep : recipe.sweeps) {
    slots = std::max(slots, count_of(sweep.operands) + sweep.routine.slots);
    operands = std::max(operands, count_of(sweep.operands));
  }
}

Worker::Worker(const WorkerRoom& room, const Device& device)
    : block_{Extents(room.rank), Extents(room.rank), Extents(room.rank)},
      position_(room.rank),
      cursors_(room.slots),
      streams_(room.operands),
      movers_(room.operands),
      places_(room.operands) {
  const std::int64_t bytes = room.scratch_bytes + std::int64_t{room.slots} * slot_bytes;
  memory_ = device.allocate(bytes);
  // Lanes past a line's end are computed too, and stray bits there could be subnormal, which is slow.
  std::memset(memory_.get(), 0, bytes);
  slots_ = scratch() + room.scratch_bytes;
}

Worker::Place Worker::open_tensor(const BoundRegion& bound, const Sweep& sweep, const Operand& operand,
                                  Stream& stream) const {
  const Region& region = bound.recipe.region;
  const BoundTensor& tensor = (operand.kind == Operand::Kind::load ? bound.loads : bound.stores)[operand.index];
  const int bytes = stream.element_bytes;
  std::int64_t offset = offset_of(block_.origin, tensor.strides);
  stream.end = tensor.memory + tensor.bytes;
  stream.bypasses_cache = tensor.bypasses_cache;
  if (operand.kind == Operand::Kind::load) {
    // A later pass finds its tile in the cache, and leaves memory free to bring the next.
    const bool looks_to_next_tile = sweep.level > 0 && block_.next_axis >= 0;
    stream.ahead =
        looks_to_next_tile ? tensor.strides[block_.next_axis] * bound.tiling.box[block_.next_axis] * bytes : 0;
  } else if (const Store& store = region.stores[operand.index]; store.partial_stride != 0) {
    offset += block_.team * (tensor.bytes / bytes);
  } else {
    // Of the tiles that hold the same elements of a smaller tensor, the first writes them.
    for (int axis = 0; axis < count_of(region.extents); ++axis) {
      if (!has_axis(store.axes, axis) && block_.origin[axis] != 0) stream.kind = Stream::Kind::discarded;
    }
  }
  return {tensor.memory + offset * bytes, &tensor.strides, bytes};
}

Worker::Place Worker::open(const BoundRegion& bound, const Sweep& sweep, const Operand& operand,
                           std::byte* tile_scratch, Stream& stream) const {
  stream.kind = operand.access;
  stream.reads = operand.reads;
  stream.writes = operand.writes;
  stream.element_bytes = bytes_of(operand.dtype);
  stream.bypasses_cache = false;
  if (operand.kind == Operand::Kind::load || operand.kind == Operand::Kind::store)
    return open_tensor(bound, sweep, operand, stream);

  const Tiling::Scratch& place = bound.tiling.terms[operand.index];
  const std::int64_t offset = offset_of(block_.offset, place.strides);
  if (operand.kind == Operand::Kind::array)
    return {tile_scratch + place.array + offset * stream.element_bytes, &place.strides, stream.element_bytes};
  if (operand.kind != Operand::Kind::totals)
    return {scratch() + (operand.kind == Operand::Kind::column ? place.column : place.squares), &place.strides, 0};

  return {reinterpret_cast<std::byte*>(&totals_of(bound.tiling, operand.index, tile_scratch, block_.piece)[offset]),
          &place.strides, sizeof(Total)};
}

void Worker::run(const BoundRegion& bound, const Sweep& sweep, std::byte* tile_scratch) {
  const int lines_axis = lines_axis_of(bound.recipe, sweep, block_.extents);
  const AxisSet line = axis_set(sweep.line);
  std::int64_t length = 1;
  for (const int axis : sweep.line) length *= block_.extents[axis];

  for (int index = 0; index < count_of(sweep.operands); ++index) {
    const Operand& operand = sweep.operands[index];
    Stream& stream = streams_[index];
    const Place& place = places_[index] = open(bound, sweep, operand, tile_scratch, stream);
    stream.line_step = lines_axis >= 0 ? (*place.strides)[lines_axis] * place.element_bytes : 0;

    if (stream.kind != Stream::Kind::indirect) continue;
    const bool is_array = operand.kind == Operand::Kind::array;
    movers_[index].aim(operand, is_array ? std::span<const int>() : sweep.line, block_.extents, *place.strides,
                       is_array && (bound.recipe.axes_of(operand.index) & line) != 0 ? 1 : 0);
    stream.mover = &movers_[index];
  }

  const AxisSet outer = sweep.axes & ~line & ~(lines_axis >= 0 ? AxisSet{1} << lines_axis : 0);
  do {
    for (int index = 0; index < count_of(sweep.operands); ++index) {
      const Place& place = places_[index];
      streams_[index].line = place.start + offset_of(position_, *place.strides) * place.element_bytes;
    }
    run_lines(bound, sweep, lines_axis, length, tile_scratch);
  } while (advance(position_, block_.extents, outer));
}

void Worker::run_lines(const BoundRegion& bound, const Sweep& sweep, int lines_axis, std::int64_t length,
                       std::byte* tile_scratch) {
  const Bench bench{std::span(streams_).first(sweep.operands.size()), cursors_.data(), slots_};
  const std::int64_t lines = lines_axis >= 0 ? block_.extents[lines_axis] : 1;
  if (bound.recipe.columns == 0 || sweep.reductions.empty()) return run_routine(sweep.routine, bench, lines, length);

  const auto columns_of = [&](int reduction) {
    const Tiling::Scratch& place = bound.tiling.terms[reduction];
    return ColumnValues{scratch() + place.column, scratch() + place.squares, sweep.is_float64};
  };
  const std::vector<Term>& terms = bound.recipe.region.terms;
  for (std::int64_t done = 0; done < lines; done += most_lines_a_merge) {
    const std::int64_t count = std::min(lines - done, most_lines_a_merge);
    for (const int reduction : sweep.reductions)
      clear_columns(terms[reduction].reduction, columns_of(reduction), length);
    run_routine(sweep.routine, bench, count, length);
    for (const int reduction : sweep.reductions) {
      const std::int64_t first = offset_of(position_, bound.tiling.terms[reduction].strides);
      merge_columns(terms[reduction].reduction, columns_of(reduction), count,
                    totals_of(bound.tiling, reduction, tile_scratch, block_.piece).subspan(first, length));
    }
  }
}

}  // namespace normrun::cpu
