#include "compiler/workshop.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

/// The layout that keeps a value's axes in the draft's memory order, so that storing it there is cheap.
std::optional<MemoryLayout> layout_suiting(const Draft& draft, const Shape& shape, const Placement& placement) {
  const auto parts = split(placement, shape);
  if (!parts) return std::nullopt;
  const Placement order = memory_order(draft).value();
  const auto position = [&](int axis) {
    if ((*parts)[axis].empty()) return std::pair<std::ptrdiff_t, int>(0, axis);
    const Size& place = (*parts)[axis].back().place;
    const auto atom = std::ranges::find_if(
        order, [&](const Digit& digit) { return digit.place.divides(place) && !digit.end().divides(place); });
    return std::pair(atom - order.begin(), axis);
  };
  std::vector<int> axes = indices(0, count_of(shape));
  std::ranges::sort(axes, std::greater{}, position);
  Shape strides(shape.size());
  Size stride;
  for (const int axis : axes) stride = (strides[axis] = stride) * shape[axis];
  return layout_of(shape, strides);
}

}  // namespace

Workshop::Workshop(const Program& program, const Anchors& anchors)
    : instructions(program.instructions), symbol_count(count_of(program.symbols)) {
  for (ValueId value = 0; value < count_of(instructions); ++value) {
    values.push_back({anchors.computed_once[value], anchors.worth_storing[value]});
  }
  for (const Binding& binding : program.bindings) {
    if (binding.role != Binding::Role::output) values[binding.value].buffer = count_of(buffers);
    buffers.push_back({count_of(buffers), binding.dtype, element_count(binding.shape), binding.value});
    homes.push_back({layout_of(binding.shape, binding.strides)});
    host_bindings.push_back(binding.host);
  }
}

int Workshop::add_buffer(ValueId value, std::optional<MemoryLayout> layout) {
  const Size elements = element_count(instructions[value].shape);
  buffers.push_back({std::nullopt, instructions[value].dtype, elements, value});
  homes.push_back({layout ? *std::move(layout) : layout_of({elements}, {1})});
  return count_of(buffers) - 1;
}

ValueId Workshop::add_value(Instruction instruction) {
  values.push_back({.computed_once = instruction.primitive == Primitive::reduce});
  instructions.push_back(std::move(instruction));
  return count_of(instructions) - 1;
}

int Workshop::buffer_for(ValueId value) {
  if (values[value].buffer) return *values[value].buffer;
  const int writer = values[value].computed_in;
  Draft& draft = drafts[writer];
  const auto& computed = *draft.find(value);
  const Placement& placement = computed.first.second;
  const int buffer = add_buffer(value);
  const auto add_write = [&](const MemoryLayout& layout) {
    draft.writes.push_back({{.term = computed.second, .access = {buffer}, .shapes_frame = false},
                            strides_under(placement, layout).value()});
  };
  const std::optional<MemoryLayout> suiting = layout_suiting(draft, instructions[value].shape, placement);
  if (suiting) add_write(*suiting);
  if (suiting && finish(draft)) {
    homes[buffer].layout = *suiting;
  } else {
    if (suiting) draft.writes.pop_back();
    add_write(homes[buffer].layout);
  }
  homes[buffer].writer = writer;
  values[value].buffer = buffer;
  return buffer;
}

}  // namespace normrun
