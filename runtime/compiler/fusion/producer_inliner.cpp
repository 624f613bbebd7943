#include "compiler/fusion/producer_inliner.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun {
namespace {

bool regroups_axes(Shape from, Shape to) {
  std::erase(from, Size(1));
  std::erase(to, Size(1));
  return from != to;
}

}  // namespace

std::optional<int> ProducerInliner::inline_value(ValueId value, const IndexMap& index_map) {
  if (const auto known = draft_.terms.find({value, index_map}); known != draft_.terms.end()) return known->second;
  const std::optional<int> term = term_for(value, index_map);
  if (!term) return std::nullopt;
  draft_.terms.emplace(std::pair(value, index_map), *term);
  if (std::string& name = draft_.entries[*term].term.tensor; name.empty()) name = state_.values[value].tensor;
  return term;
}

std::optional<int> ProducerInliner::term_for(ValueId value, const IndexMap& index_map) {
  const Instruction& instruction = state_.instructions[value];
  Term leaf{.kind = Term::Kind::constant,
            .dtype = instruction.dtype,
            .label = instruction.label,
            .number = instruction.number};
  if (instruction.primitive == Primitive::constant) return draft_.add({leaf});
  if (instruction.primitive == Primitive::size ||
      (instruction.binding >= 0 && state_.host_bindings[instruction.binding])) {
    leaf.kind = instruction.primitive == Primitive::size ? Term::Kind::size : Term::Kind::host;
    leaf.size = instruction.size;
    leaf.binding = instruction.binding;
    return draft_.add({leaf});
  }
  const FusionState::ValueInfo& where = state_.values[value];
  const int writer = where.buffer ? state_.buffer_infos[*where.buffer].writer : where.computed_in;
  const bool must_load = instruction.primitive == Primitive::input || where.materialized ||
                         (where.computed_once && where.computed_in >= 0);
  if (must_load || (where.worth_storing && writer >= 0 && writer < position_)) {
    if (writer >= position_) return blocked("it needs results of the kernel before from other threads");
    latest_writer_ = std::max(latest_writer_, writer);
    return load(value, index_map);
  }
  computed_.push_back(value);
  return compute(value, index_map);
}

std::optional<int> ProducerInliner::load(ValueId value, const IndexMap& index_map) {
  const int buffer = state_.buffer_for(value);
  std::optional<DigitStrides> strides = strides_under(index_map, state_.buffer_infos[buffer].layout);
  if (!strides) return blocked(reshape_obstacle);
  const Instruction& instruction = state_.instructions[value];
  const RowHint row_hint = instruction.is_parameter                                  ? RowHint::parameter
                           : !instruction.shape.empty() && instruction.shape[0] == 1 ? RowHint::lone_row
                                                                                     : RowHint::vector;
  return draft_.add({{.kind = Term::Kind::load,
                      .dtype = instruction.dtype,
                      .label = instruction.label,
                      .access = {buffer},
                      .row_hint = row_hint},
                     *std::move(strides)});
}

std::optional<int> ProducerInliner::compute(ValueId value, const IndexMap& index_map) {
  const Instruction& instruction = state_.instructions[value];
  const ValueId first = instruction.operands[0];
  if (instruction.primitive == Primitive::reshape) {
    const std::optional<int> term = inline_value(first, index_map);
    const bool regroups =
        !state_.values[first].materialized && regroups_axes(state_.instructions[first].shape, instruction.shape);
    // Picks the value to materialize: the operand of the innermost reshape whose inlining failed. If nothing failed,
    // the last reshape is the best guess.
    if (regroups && (term || !is_cause_known_)) {
      to_materialize_ = first;
      is_cause_known_ = !term;
    }
    return term;
  }
  if (instruction.primitive == Primitive::transpose) {
    const auto parts = split(index_map, instruction.shape);
    if (!parts) return blocked(reshape_obstacle);
    std::vector<int> inverse(instruction.axes.size());
    for (int axis = 0; axis < count_of(inverse); ++axis) inverse[instruction.axes[axis]] = axis;
    return inline_value(first, joined(*parts, inverse));
  }
  if (instruction.primitive == Primitive::cast) {
    const std::optional<int> operand = inline_value(first, index_map);
    if (!operand || draft_.entries[*operand].term.dtype == instruction.dtype) return operand;
    return draft_.add(
        {{.kind = Term::Kind::cast, .dtype = instruction.dtype, .operands = {*operand}, .label = instruction.label}});
  }
  Term term{.kind = Term::Kind::pointwise,
            .dtype = instruction.dtype,
            .label = instruction.label,
            .function = instruction.function};
  for (const ValueId operand : instruction.operands) {
    const std::optional<int> inlined = inline_broadcast(operand, instruction.shape, index_map);
    if (!inlined) return std::nullopt;
    term.operands.push_back(draft_.converted(*inlined, instruction.dtype));
  }
  return draft_.add({term});
}

std::optional<int> ProducerInliner::inline_broadcast(ValueId operand, const Shape& shape, const IndexMap& index_map) {
  Shape own = state_.instructions[operand].shape;
  own.insert(own.begin(), shape.size() - own.size(), 1);
  // Neighbouring axes are split only where one is broadcast and the other is not.
  Shape runs{1};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if ((own[axis] == 1) != (runs.size() % 2 == 0)) runs.emplace_back(1);
    runs.back() = runs.back() * shape[axis];
  }
  const auto parts = split(index_map, runs);
  if (!parts) return blocked(reshape_obstacle);
  std::vector<int> present = indices(0, count_of(runs));
  std::erase_if(present, [](int run) { return run % 2 == 1; });
  return inline_value(operand, joined(*parts, present));
}

std::nullopt_t ProducerInliner::blocked(std::string obstacle) {
  obstacle_ = std::move(obstacle);
  return std::nullopt;
}

}  // namespace normrun
