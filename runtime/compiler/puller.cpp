#include "compiler/puller.hpp"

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

std::optional<int> Puller::pull(ValueId value, const Placement& placement) {
  if (const auto known = draft_.terms.find({value, placement}); known != draft_.terms.end()) return known->second;
  const std::optional<int> term = term_for(value, placement);
  if (term) draft_.terms.emplace(std::pair(value, placement), *term);
  return term;
}

std::optional<int> Puller::term_for(ValueId value, const Placement& placement) {
  const Instruction& instruction = workshop_.instructions[value];
  Term leaf{.kind = Term::Kind::constant,
            .dtype = instruction.dtype,
            .label = instruction.label,
            .number = instruction.number};
  if (instruction.primitive == Primitive::constant) return draft_.add({leaf});
  if (instruction.primitive == Primitive::size ||
      (instruction.binding >= 0 && workshop_.host_bindings[instruction.binding])) {
    leaf.kind = instruction.primitive == Primitive::size ? Term::Kind::size : Term::Kind::host;
    leaf.size = instruction.size;
    leaf.binding = instruction.binding;
    return draft_.add({leaf});
  }
  const Workshop::Whereabouts& where = workshop_.values[value];
  const int writer = where.buffer ? workshop_.homes[*where.buffer].writer : where.computed_in;
  const bool must_load = instruction.primitive == Primitive::input || where.materialized ||
                         (where.computed_once && where.computed_in >= 0);
  if (must_load || (where.worth_storing && writer >= 0 && writer < position_)) {
    if (writer >= position_) return blocked("it needs results of the kernel before from other threads");
    latest_writer_ = std::max(latest_writer_, writer);
    return load(value, placement);
  }
  computed_.push_back(value);
  return compute(value, placement);
}

std::optional<int> Puller::load(ValueId value, const Placement& placement) {
  const int buffer = workshop_.buffer_for(value);
  std::optional<DigitStrides> strides = strides_under(placement, workshop_.homes[buffer].layout);
  if (!strides) return blocked(reshape_obstacle);
  const Instruction& instruction = workshop_.instructions[value];
  const Likeness likeness = instruction.is_parameter                                  ? Likeness::parameter
                            : !instruction.shape.empty() && instruction.shape[0] == 1 ? Likeness::lone_row
                                                                                      : Likeness::vector;
  return draft_.add({{.kind = Term::Kind::load,
                      .dtype = instruction.dtype,
                      .label = instruction.label,
                      .access = {buffer},
                      .likeness = likeness},
                     *std::move(strides)});
}

std::optional<int> Puller::compute(ValueId value, const Placement& placement) {
  const Instruction& instruction = workshop_.instructions[value];
  const ValueId first = instruction.operands[0];
  if (instruction.primitive == Primitive::reshape) {
    const std::optional<int> term = pull(first, placement);
    const bool suspect =
        !workshop_.values[first].materialized && regroups_axes(workshop_.instructions[first].shape, instruction.shape);
    // The innermost reshape above a failure is the cause. Without a failure, the last one is the best guess.
    if (suspect && (term || !blamed_)) {
      culprit_ = first;
      blamed_ = !term;
    }
    return term;
  }
  if (instruction.primitive == Primitive::transpose) {
    const auto parts = split(placement, instruction.shape);
    if (!parts) return blocked(reshape_obstacle);
    std::vector<int> inverse(instruction.axes.size());
    for (int axis = 0; axis < count_of(inverse); ++axis) inverse[instruction.axes[axis]] = axis;
    return pull(first, joined(*parts, inverse));
  }
  if (instruction.primitive == Primitive::cast) {
    const std::optional<int> operand = pull(first, placement);
    if (!operand || draft_.entries[*operand].term.dtype == instruction.dtype) return operand;
    return draft_.add(
        {{.kind = Term::Kind::cast, .dtype = instruction.dtype, .operands = {*operand}, .label = instruction.label}});
  }
  Term term{.kind = Term::Kind::pointwise,
            .dtype = instruction.dtype,
            .label = instruction.label,
            .function = instruction.function};
  for (const ValueId operand : instruction.operands) {
    const std::optional<int> pulled = pull_broadcast(operand, instruction.shape, placement);
    if (!pulled) return std::nullopt;
    term.operands.push_back(draft_.converted(*pulled, instruction.dtype));
  }
  return draft_.add({term});
}

std::optional<int> Puller::pull_broadcast(ValueId operand, const Shape& shape, const Placement& placement) {
  Shape own = workshop_.instructions[operand].shape;
  own.insert(own.begin(), shape.size() - own.size(), 1);
  // Neighbouring axes are split only where one is broadcast and the other is not.
  Shape runs{1};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if ((own[axis] == 1) != (runs.size() % 2 == 0)) runs.emplace_back(1);
    runs.back() = runs.back() * shape[axis];
  }
  const auto parts = split(placement, runs);
  if (!parts) return blocked(reshape_obstacle);
  std::vector<int> present = indices(0, count_of(runs));
  std::erase_if(present, [](int run) { return run % 2 == 1; });
  return pull(operand, joined(*parts, present));
}

std::nullopt_t Puller::blocked(std::string obstacle) {
  obstacle_ = std::move(obstacle);
  return std::nullopt;
}

}  // namespace normrun
