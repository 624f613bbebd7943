#include "compiler/fusion/fusion_state.hpp"

#include "base/algorithms.hpp"
#include "base/blocked_layout.hpp"
#include "base/dtype.hpp"

namespace normrun {
namespace {

/// The layout that keeps a value's axes in the draft's memory order, so that storing it there is cheap.
std::optional<MemoryLayout> layout_suiting(const Draft& draft, const Shape& shape, const IndexMap& index_map) {
  const auto parts = split(index_map, shape);
  if (!parts) return std::nullopt;
  const IndexMap order = memory_order(draft).value();
  const auto position = [&](int axis) {
    if ((*parts)[axis].empty()) return std::pair<std::ptrdiff_t, int>(0, axis);
    const Size& place = (*parts)[axis].back().place;
    const auto axis_digit = std::ranges::find_if(
        order, [&](const Digit& digit) { return digit.place.divides(place) && !digit.end().divides(place); });
    return std::pair(axis_digit - order.begin(), axis);
  };
  std::vector<int> axes = indices(0, count_of(shape));
  std::ranges::sort(axes, std::greater{}, position);
  Shape strides(shape.size());
  Size stride;
  for (const int axis : axes) stride = (strides[axis] = stride) * shape[axis];
  return layout_of(shape, strides);
}

}  // namespace

FusionState::FusionState(const Program& program, const Roots& roots)
    : instructions(program.instructions), symbol_count(count_of(program.symbols)) {
  for (ValueId value = 0; value < count_of(instructions); ++value) {
    values.push_back({roots.computed_once[value], roots.worth_storing[value]});
  }
  for (const NamedValue& tensor : program.tensors) {
    if (values[tensor.value].tensor.empty()) values[tensor.value].tensor = tensor.name;
  }
  for (const Binding& binding : program.bindings) {
    if (binding.role != Binding::Role::output) values[binding.value].buffer = count_of(buffers);
    buffers.push_back({count_of(buffers), binding.dtype, element_count(binding.shape), binding.value});
    buffer_infos.push_back({layout_of(binding.shape, binding.strides), -1,
                            binding.is_blocked ? blocked_pitch(binding.shape).factor() : 0});
    if (binding.updates) buffer_infos[*binding.updates].is_updated = true;
    host_bindings.push_back(binding.host);
  }
}

int FusionState::add_buffer(ValueId value, std::optional<MemoryLayout> layout) {
  const Size elements = element_count(instructions[value].shape);
  buffers.push_back({std::nullopt, unpacked(instructions[value].dtype), elements, value, values[value].tensor});
  buffer_infos.push_back({layout ? *std::move(layout) : layout_of({elements}, {1})});
  return count_of(buffers) - 1;
}

ValueId FusionState::add_value(Instruction instruction) {
  values.push_back({.computed_once = instruction.primitive == Primitive::reduce});
  instructions.push_back(std::move(instruction));
  return count_of(instructions) - 1;
}

Location FusionState::location_of(int buffer) const {
  return {
      .buffer = buffer, .strides = buffer_infos[buffer].layout, .blocked_pitch = buffer_infos[buffer].blocked_pitch};
}

void FusionState::set_materialized(ValueId value, int buffer) {
  values[value].buffer = buffer;
  values[value].materialized = true;
}

int FusionState::buffer_for(ValueId value) {
  if (values[value].buffer) return *values[value].buffer;
  const int writer = values[value].computed_in;
  Draft& draft = drafts[writer];
  const auto& computed = *draft.find(value);
  const IndexMap& index_map = computed.first.second;
  const int buffer = add_buffer(value);
  const auto add_write = [&](const MemoryLayout& layout) {
    draft.write({.term = computed.second, .access = {}, .shapes_nest = false},
                {buffer, strides_under(index_map, layout).value()}, buffers[buffer].dtype);
  };
  const std::optional<MemoryLayout> suiting = layout_suiting(draft, instructions[value].shape, index_map);
  if (suiting) add_write(*suiting);
  if (suiting && finish(draft)) {
    buffer_infos[buffer].layout = *suiting;
  } else {
    if (suiting) draft.writes.pop_back();
    add_write(buffer_infos[buffer].layout);
  }
  buffer_infos[buffer].writer = writer;
  values[value].buffer = buffer;
  return buffer;
}

}  // namespace normrun
