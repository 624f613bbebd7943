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

/// Each element's flat index times `stride`, in no buffer.
Location numbered(const Shape& shape, const Size& stride = 1) {
  return {.strides = layout_of({element_count(shape)}, {stride})};
}

}  // namespace

std::optional<ValueId> ProducerInliner::to_materialize() const {
  return locator_.obstacle && locator_.obstacle->to_materialize ? locator_.obstacle->to_materialize : regrouped_;
}

std::vector<ValueId> ProducerInliner::computed() const {
  std::vector<ValueId> all = computed_;
  append_all(all, locator_.passed);
  return all;
}

std::optional<int> ProducerInliner::inline_value(ValueId value, const IndexMap& index_map, const Views& views) {
  if (!views.empty()) {
    if (const auto own = without_views(value, index_map, views)) return inline_value(value, *own);
    const std::tuple key(value, views, index_map);
    if (const auto known = draft_.viewed_terms.find(key); known != draft_.viewed_terms.end()) return known->second;
    const std::optional<int> term = term_for(value, index_map, views);
    if (term) draft_.viewed_terms.emplace(key, *term);
    return term;
  }
  if (const auto known = draft_.terms.find({value, index_map}); known != draft_.terms.end()) return known->second;
  const std::optional<int> term = term_for(value, index_map, {});
  if (!term) return std::nullopt;
  draft_.terms.emplace(std::pair(value, index_map), *term);
  if (std::string& name = draft_.entries[*term].term.tensor; name.empty()) name = state_.values[value].tensor;
  return term;
}

/// The value's own index map, if the views take all of it, as a slice does of what is broadcast along its axis.
std::optional<IndexMap> ProducerInliner::without_views(ValueId value, const IndexMap& index_map,
                                                       const Views& views) const {
  const Shape& shape = state_.instructions[value].shape;
  std::optional<Location> location = Locator(state_, position_).through(numbered(shape), views, Guards::for_safety);
  const auto access = location && settle_bounds(*location) ? access_under(index_map, *location) : std::nullopt;
  return access ? as_index_map(*access, element_count(shape)) : std::nullopt;
}

std::optional<int> ProducerInliner::term_for(ValueId value, const IndexMap& index_map, const Views& views) {
  const Instruction& instruction = state_.instructions[value];
  const bool is_loaded = locator_.is_loaded(value);
  if (instruction.is_literal() || (instruction.primitive == Primitive::input && !is_loaded)) return leaf(instruction);
  if (is_loaded) {
    const auto places = locator_.locate(value, views, Guards::for_safety);
    return places ? load(value, index_map, *places) : std::nullopt;
  }
  computed_.push_back(value);
  return compute(value, index_map, views);
}

int ProducerInliner::leaf(const Instruction& instruction) {
  return draft_.add({{.kind = instruction.primitive == Primitive::constant ? Term::Kind::constant
                              : instruction.primitive == Primitive::size   ? Term::Kind::size
                                                                           : Term::Kind::host,
                      .dtype = instruction.dtype,
                      .label = instruction.label,
                      .binding = instruction.binding,
                      .number = instruction.number,
                      .size = instruction.size}});
}

std::optional<int> ProducerInliner::load(ValueId value, const IndexMap& index_map,
                                         const std::vector<Location>& places) {
  const Instruction& instruction = state_.instructions[value];
  if (places.empty()) return leaf({.primitive = Primitive::constant, .dtype = instruction.dtype});
  const RowHint row_hint = instruction.is_parameter                                  ? RowHint::parameter
                           : !instruction.shape.empty() && instruction.shape[0] == 1 ? RowHint::lone_row
                                                                                     : RowHint::vector;
  Draft::Entry entry{{.kind = Term::Kind::load,
                      .dtype = state_.buffers[places[0].buffer].dtype,
                      .label = instruction.label,
                      .row_hint = row_hint}};
  for (const Location& place : places) {
    std::optional<DigitAccess> access = access_under(index_map, place);
    if (!access) return blocked(reshape_obstacle);
    entry.accesses.push_back(*std::move(access));
  }
  return draft_.add(std::move(entry));
}

std::optional<int> ProducerInliner::compute(ValueId value, const IndexMap& index_map, const Views& views) {
  const Instruction& instruction = state_.instructions[value];
  if (instruction.primitive == Primitive::iota || instruction.primitive == Primitive::random)
    return inline_numbered(value, index_map, views);
  const ValueId first = instruction.operands[0];
  switch (instruction.primitive) {
    case Primitive::reshape: {
      const std::optional<int> term = inline_value(first, index_map, views);
      note_reshape(value, !term);
      return term;
    }
    case Primitive::transpose: {
      if (!views.empty()) return inline_value(first, index_map, seen_by(value, 0, views));
      const auto parts = split(index_map, instruction.shape);
      if (!parts) return blocked(reshape_obstacle);
      std::vector<int> inverse(instruction.axes.size());
      for (int axis = 0; axis < count_of(inverse); ++axis) inverse[instruction.axes[axis]] = axis;
      return inline_value(first, joined(*parts, inverse));
    }
    case Primitive::cast: {
      const std::optional<int> operand = inline_value(first, index_map, views);
      if (!operand || draft_.entries[*operand].term.dtype == instruction.dtype) return operand;
      return draft_.add(
          {{.kind = Term::Kind::cast, .dtype = instruction.dtype, .operands = {*operand}, .label = instruction.label}});
    }
    case Primitive::expand: return inline_broadcast(value, 0, index_map, views);
    case Primitive::slice: return inline_value(first, index_map, seen_by(value, 0, views));
    case Primitive::gather:
    case Primitive::concat: return inline_lookup(value, index_map, views);
    case Primitive::scatter: return blocked("a scatter must be in memory", value);
    default: break;
  }
  Term term{.kind = Term::Kind::pointwise,
            .dtype = carrier_of(instruction.dtype),
            .label = instruction.label,
            .function = instruction.function};
  for (int side = 0; side < count_of(instruction.operands); ++side) {
    const std::optional<int> inlined = inline_broadcast(value, side, index_map, views);
    if (!inlined) return std::nullopt;
    term.operands.push_back(draft_.converted(*inlined, term.dtype));
  }
  return draft_.add({term});
}

/// Picks the value to materialize: the operand of the innermost reshape whose inlining failed. If nothing failed, the
/// last reshape is the best guess.
void ProducerInliner::note_reshape(ValueId reshape, bool has_failed) {
  const ValueId operand = state_.instructions[reshape].operands[0];
  if (state_.values[operand].materialized || (has_failed && is_cause_known_) ||
      !regroups_axes(state_.instructions[operand].shape, state_.instructions[reshape].shape))
    return;
  regrouped_ = operand;
  is_cause_known_ = has_failed;
}

std::optional<int> ProducerInliner::inline_broadcast(ValueId reader, int side, const IndexMap& index_map,
                                                     const Views& views) {
  const Shape& shape = state_.instructions[reader].shape;
  const ValueId operand = state_.instructions[reader].operands[side];
  Shape own = state_.instructions[operand].shape;
  if (!views.empty()) return inline_value(operand, index_map, own == shape ? views : seen_by(reader, side, views));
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

/// A gather or a concat: one load if all its elements lie in memory, and else a selection among computed terms.
std::optional<int> ProducerInliner::inline_lookup(ValueId value, const IndexMap& index_map, const Views& views) {
  const Instruction& instruction = state_.instructions[value];
  const bool is_concat = instruction.primitive == Primitive::concat;
  if (is_concat && views.empty() && state_.swaps_neighbours && !state_.values[value].is_swapped_in_memory) {
    if (const auto operand = swapped_value(state_.instructions, instruction))
      return inline_swap(value, *operand, index_map);
  }
  Locator trial = locator_;
  const auto places = trial.locate(value, views, Guards::for_safety);
  if (places || trial.obstacle) {
    const std::vector<ValueId> passed(trial.passed.begin() + count_of(locator_.passed), trial.passed.end());
    locator_.passed = trial.passed;
    locator_.obstacle = trial.obstacle;
    locator_.latest_writer = trial.latest_writer;
    const std::optional<int> term = places ? load(value, index_map, *places) : std::nullopt;
    for (auto view = passed.rbegin(); view != passed.rend(); ++view) {
      if (state_.instructions[*view].primitive == Primitive::reshape) note_reshape(*view, !term);
    }
    return term;
  }
  if (is_concat) return inline_concat(value, index_map, views);

  const Views gathered = seen_by(value, 0, views);
  const auto valid =
      locator_.through(numbered(state_.instructions[instruction.operands[0]].shape, 0), gathered, Guards::for_zeros);
  const std::optional<int> taken = valid ? inline_value(instruction.operands[0], index_map, gathered) : std::nullopt;
  if (!taken) return std::nullopt;
  return select(*valid, index_map, *taken, leaf({.primitive = Primitive::constant, .dtype = instruction.dtype}),
                instruction.dtype);
}

std::optional<int> ProducerInliner::inline_concat(ValueId value, const IndexMap& index_map, const Views& views) {
  const Instruction& concat = state_.instructions[value];
  if (count_of(concat.operands) > max_concat_parts) return blocked("a concat has too many parts", value);
  std::optional<int> rest;
  for (int part = count_of(concat.operands) - 1; part >= 0; --part) {
    const Views padded = seen_by(value, part, views);
    auto own =
        locator_.through(numbered(state_.instructions[concat.operands[part]].shape, 0), padded, Guards::for_zeros);
    if (!own) return std::nullopt;
    own->guards.resize(1);  // The others belong to outer views, which look after themselves.
    if (!settle_bounds(*own)) continue;
    const std::optional<int> term = inline_value(concat.operands[part], index_map, padded);
    rest = term && rest ? select(*own, index_map, *term, *rest, concat.dtype) : term;
    if (!rest) return std::nullopt;
  }
  return rest ? rest : leaf({.primitive = Primitive::constant, .dtype = concat.dtype});
}

std::optional<int> ProducerInliner::inline_swap(ValueId value, ValueId operand, const IndexMap& index_map) {
  const Instruction& concat = state_.instructions[value];
  swaps_.push_back(value);
  append_all(computed_, concat.operands);
  const Size outer = element_count(Shape(concat.shape.begin(), concat.shape.begin() + concat.axes[0]));
  const auto parts = split(index_map, {outer, 2, *element_count(concat.shape).over(outer * 2)});
  if (!parts) return blocked(reshape_obstacle);
  const std::optional<int> term = inline_value(operand, index_map);
  if (!term) return std::nullopt;
  const DType dtype = draft_.entries[*term].term.dtype;
  return draft_.add(
      {{.kind = Term::Kind::swap, .dtype = dtype, .operands = {*term}, .label = concat.label}, {}, (*parts)[1]});
}

/// An iota or a random mask: a value that follows from each element's logical index.
std::optional<int> ProducerInliner::inline_numbered(ValueId value, const IndexMap& index_map, const Views& views) {
  const Instruction& instruction = state_.instructions[value];
  const auto places = locator_.through(numbered(instruction.shape), views, Guards::for_safety);
  const auto access = places ? access_under(index_map, *places) : std::nullopt;
  if (!access) return places ? blocked(reshape_obstacle) : std::nullopt;
  Term term{.kind = instruction.primitive == Primitive::iota ? Term::Kind::coordinate : Term::Kind::random,
            .dtype = instruction.dtype,
            .label = instruction.label,
            .number = instruction.number};
  for (const ValueId state : instruction.operands) {
    const std::optional<int> inlined = inline_value(state, {});
    if (!inlined) return std::nullopt;
    term.operands.push_back(*inlined);
  }
  return draft_.add({term, {*access}});
}

std::optional<int> ProducerInliner::select(const Location& location, const IndexMap& index_map, int inside, int outside,
                                           DType dtype) {
  const auto access = access_under(index_map, location);
  if (!access) return blocked(reshape_obstacle);
  const DType carrier = carrier_of(dtype);
  const int condition =
      draft_.add({{.kind = Term::Kind::inside, .dtype = DType::boolean, .label = "inside"}, {*access}});
  return draft_.add({{.kind = Term::Kind::pointwise,
                      .dtype = carrier,
                      .operands = {draft_.converted(condition, carrier), draft_.converted(inside, carrier),
                                   draft_.converted(outside, carrier)},
                      .function = Pointwise::where}});
}

std::nullopt_t ProducerInliner::blocked(std::string reason, std::optional<ValueId> to_materialize) {
  locator_.obstacle = {std::move(reason), to_materialize};
  return std::nullopt;
}

}  // namespace normrun
