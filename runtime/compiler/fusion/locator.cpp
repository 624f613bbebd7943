#include "compiler/fusion/locator.hpp"

#include "base/algorithms.hpp"

namespace normrun {

Views seen_by(ValueId reader, int side, Views views) {
  views.insert(views.begin(), {reader, side});
  return views;
}

std::int64_t start_of_part(const std::vector<Instruction>& instructions, const Instruction& concat, int part) {
  std::int64_t start = 0;
  for (const ValueId before : std::span(concat.operands).first(part))
    start += instructions[before].shape[concat.axes[0]].factor();
  return start;
}

int Locator::writer_of(ValueId value) const {
  const FusionState::ValueInfo& where = state_.values[value];
  return where.buffer ? state_.buffer_infos[*where.buffer].writer : where.computed_in;
}

bool Locator::is_loaded(ValueId value) const {
  const Instruction& instruction = state_.instructions[value];
  const FusionState::ValueInfo& where = state_.values[value];
  if (where.materialized) return true;
  if (instruction.primitive == Primitive::input)
    return instruction.binding < 0 || !state_.host_bindings[instruction.binding];
  if (instruction.is_literal()) return false;
  return (where.computed_once && where.computed_in >= 0) ||
         (where.worth_storing && writer_of(value) >= 0 && writer_of(value) < position_);
}

std::optional<std::vector<Location>> Locator::locate_loaded(ValueId value, const Views& views, Guards guards) {
  if (writer_of(value) >= position_) {
    obstacle = {"it needs results of the kernel before from other threads"};
    return std::nullopt;
  }
  latest_writer = std::max(latest_writer, writer_of(value));
  std::optional<Location> location = through(state_.location_of(state_.buffer_for(value)), views, guards);
  if (!location) return std::nullopt;
  return settle_bounds(*location) ? std::vector{*location} : std::vector<Location>();
}

std::optional<std::vector<Location>> Locator::locate(ValueId value, const Views& views, Guards guards) {
  if (is_loaded(value)) return locate_loaded(value, views, guards);
  const Instruction& instruction = state_.instructions[value];
  passed.push_back(value);
  if (instruction.is_view()) return locate(instruction.operands[0], seen_by(value, 0, views), guards);
  if (instruction.primitive == Primitive::gather)
    return locate(instruction.operands[0], seen_by(value, 0, views), Guards::for_zeros);
  if (instruction.primitive != Primitive::concat) return std::nullopt;
  std::vector<Location> all;
  for (int part = 0; part < count_of(instruction.operands); ++part) {
    const auto places = locate(instruction.operands[part], seen_by(value, part, views), Guards::for_zeros);
    if (!places) return std::nullopt;
    append_all(all, *places);
    const auto differs = [&](const Location& place) {
      return state_.buffers[place.buffer].dtype != state_.buffers[all[0].buffer].dtype;
    };
    if (count_of(all) > max_concat_parts || std::ranges::any_of(all, differs)) return std::nullopt;
  }
  return all;
}

std::optional<Indices> Locator::indices_of(ValueId lookup) {
  const Instruction& reader = state_.instructions[lookup];
  const ValueId value = reader.operands[1];
  const auto places = locate(value, {}, Guards::for_zeros);
  if (obstacle) return std::nullopt;
  const Size count = element_count(state_.instructions[value].shape);
  const bool scatters = reader.primitive == Primitive::scatter;
  const bool has_rivals = scatters && !reader.has_unique_indices;
  const auto suits = [&](const Location& place) {
    // A scatter may have to wait until the end, when an update has changed its indices.
    if (!place.is_affine() || (scatters && state_.buffer_infos[place.buffer].is_updated)) return false;
    return !has_rivals || (place.offsets.empty() && place.strides == layout_of({count}, {1}));
  };
  if (!places || places->size() != 1 || !suits(places->front())) {
    obstacle = {"its indices must be in memory", value};
    return std::nullopt;
  }
  return Indices{places->front(), state_.instructions[value].dtype, count, has_rivals ? count : 0};
}

std::optional<Location> Locator::through(Location location, const View& view, Guards guards) {
  const Instruction& reader = state_.instructions[view.reader];
  const Shape& shape = state_.instructions[reader.operands[view.side]].shape;
  switch (reader.primitive) {
    case Primitive::reshape: return location;
    case Primitive::transpose: return transposed(std::move(location), shape, reader.axes);
    case Primitive::slice:
      return sliced(std::move(location), shape, reader.axes[0], reader.start, reader.shape[reader.axes[0]],
                    reader.step);
    case Primitive::concat:
      return padded(std::move(location), shape, reader.axes[0], start_of_part(state_.instructions, reader, view.side),
                    reader.shape[reader.axes[0]], guards);
    case Primitive::gather: {
      const std::optional<Indices> indices = indices_of(view.reader);
      return indices ? looked_up(std::move(location), shape, reader.axes[0], *indices, guards) : std::nullopt;
    }
    default: return shape == reader.shape ? location : expanded(std::move(location), shape, reader.shape);
  }
}

std::optional<Location> Locator::through(Location location, const Views& views, Guards guards) {
  for (const View& view : views) {
    std::optional<Location> next = through(std::move(location), view, guards);
    if (!next && !obstacle) obstacle = {reshape_obstacle, state_.instructions[view.reader].operands[view.side]};
    if (!next) return std::nullopt;
    location = *std::move(next);
  }
  return location;
}

}  // namespace normrun
