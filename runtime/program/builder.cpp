#include "program/builder.hpp"

#include <utility>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "program/evaluation.hpp"

namespace normrun {
namespace {

std::vector<ValueId> ids_of(const std::vector<Value>& values) {
  return map_to_vector(values, [](Value value) { return value.id(); });
}

}  // namespace

Shape Value::shape() const { return builder()[id_].shape; }
int Value::rank() const { return count_of(builder()[id_].shape); }
DType Value::dtype() const { return builder()[id_].dtype; }

std::optional<double> Value::literal() const {
  const Instruction& instruction = builder()[id_];
  if (instruction.primitive != Primitive::constant || element_count(instruction.shape) != 1) return std::nullopt;
  return instruction.number.real();
}

Value Value::named(const std::string& label) const {
  if (std::string& own = builder()[id_].label; own.empty()) own = label;
  return *this;
}

Builder::Builder(Program& program, bool share_across_nodes)
    : program_(program), sizes_(program.largest_sizes()), share_across_nodes_(share_across_nodes) {}

void Builder::begin_node(int node, DType precision) {
  node_ = node;
  precision_ = precision;
}

Value Builder::input(int binding) {
  const Binding& bound = program_.bindings[binding];
  return add({.primitive = Primitive::input, .dtype = bound.dtype, .shape = bound.shape, .binding = binding});
}

Value Builder::constant(const Number& number, const Shape& shape, std::optional<DType> dtype) {
  const DType own = dtype.value_or(precision_);
  return add({.primitive = Primitive::constant,
              .dtype = own,
              .shape = shape,
              .number = number.rounded_to(is_integer(own) ? own : DType::float64)});
}

Value Builder::size(const Size& size) {
  if (size.is_static()) return constant(static_cast<double>(size.factor()));
  return add({.primitive = Primitive::size, .dtype = DType::int64, .size = size, .label = "count"});
}

Value Builder::iota(const Size& count) {
  if (count == 1) return constant(0, {1}, DType::int64);
  return add({.primitive = Primitive::iota, .dtype = DType::int64, .shape = {count}, .label = "place"});
}

Value Builder::expand(Value x, const Shape& shape) {
  if (const Instruction source = (*this)[x.id()]; source.primitive == Primitive::constant)
    return constant(source.number, shape, source.dtype);
  return x.shape() == shape ? x : x * constant(1, shape);
}

Value Builder::as_operand(Value x) { return is_integer(x.dtype()) == is_integer(precision_) ? x : cast(x, precision_); }

Value Builder::pointwise(Pointwise function, std::vector<Value> operands) {
  // A condition of 0.3 must not round to 0.
  if (function == Pointwise::where && is_integer(precision_) && is_float(operands[0].dtype()))
    operands[0] = cast(operands[0], DType::boolean);
  Shape shape;
  std::vector<double> literals;
  for (Value& operand : operands) {
    operand = as_operand(operand);
    std::optional<Shape> common = broadcast(shape, operand.shape());
    ensure(common.has_value(), "an op combined shapes that it had not checked");
    shape = *std::move(common);
    if (const Instruction& source = (*this)[operand.id()]; source.primitive == Primitive::constant)
      literals.push_back(held_as(precision_, source.number));
  }
  if (literals.size() == operands.size()) {
    literals.resize(3);
    const double result = formula_of(function, precision_)(literals[0], literals[1], literals[2]);
    return constant(number_held(precision_, result), shape);
  }

  const bool scales_by_one = (function == Pointwise::mul || function == Pointwise::div) && operands[1].literal() == 1.0;
  if (scales_by_one && shape == operands[0].shape() && operands[0].dtype() == precision_) return operands[0];
  return add({.primitive = Primitive::pointwise,
              .dtype = precision_,
              .shape = shape,
              .operands = ids_of(operands),
              .function = function});
}

Value Builder::cast(Value x, DType dtype) {
  if (const Instruction& source = (*this)[x.id()]; source.primitive == Primitive::constant)
    return constant(source.number.rounded_to(dtype), x.shape(), dtype);
  // Arithmetic in float32 may be carried in something better, so its result is still rounded.
  if (x.dtype() == dtype && (dtype != DType::float32 || (*this)[x.id()].primitive == Primitive::input)) return x;
  return add({.primitive = Primitive::cast, .dtype = dtype, .shape = x.shape(), .operands = {x.id()}});
}

Value Builder::reshape(Value x, const Shape& shape) {
  const Instruction source = (*this)[x.id()];
  if (source.shape == shape) return x;
  if (source.primitive == Primitive::constant) return constant(source.number, shape, source.dtype);
  if (source.primitive == Primitive::reshape && (share_across_nodes_ || source.node == node_)) {
    return reshape({*this, source.operands[0]}, shape);
  }
  return add({.primitive = Primitive::reshape, .dtype = source.dtype, .shape = shape, .operands = {x.id()}});
}

Value Builder::transpose(Value x, const std::vector<int>& permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  const Shape from = x.shape();
  return add({.primitive = Primitive::transpose,
              .dtype = x.dtype(),
              .shape = map_to_vector(permutation, [&](int axis) { return from[axis]; }),
              .operands = {x.id()},
              .axes = permutation});
}

Value Builder::broadcast_to(Value x, const Shape& shape) {
  const Instruction source = (*this)[x.id()];
  if (source.primitive == Primitive::constant) return constant(source.number, shape, source.dtype);
  if (element_count(source.shape) == element_count(shape) && !is_empty(shape)) return reshape(x, shape);
  return add({.primitive = Primitive::expand, .dtype = source.dtype, .shape = shape, .operands = {x.id()}});
}

Value Builder::slice(Value x, int axis, std::int64_t start, const Size& length, std::int64_t step) {
  const Instruction source = (*this)[x.id()];
  Shape shape = source.shape;
  if (std::exchange(shape[axis], length) == length) return x;
  if (source.primitive == Primitive::constant) return constant(source.number, shape, source.dtype);
  return add({.primitive = Primitive::slice,
              .dtype = source.dtype,
              .shape = shape,
              .operands = {x.id()},
              .axes = {axis},
              .start = start,
              .step = length == 1 ? 1 : step});
}

void Builder::unify(std::vector<Value>& values) {
  const auto all = [&](auto test) { return std::ranges::all_of(values, test, &Value::dtype); };
  if (all([&](DType dtype) { return dtype == values[0].dtype(); })) return;
  const DType common = all(is_integer) ? DType::int64 : precision_;
  for (Value& value : values) value = value.dtype() == common ? value : cast(value, common);
}

Value Builder::concat(std::vector<Value> parts, int axis) {
  unify(parts);
  const Value first = parts[0];
  std::erase_if(parts, [&](Value part) { return part.shape()[axis] == 0; });
  if (parts.size() <= 1) return parts.empty() ? first : parts[0];
  std::int64_t length = 0;
  for (const Value part : parts) length += part.shape()[axis].factor();
  Shape shape = first.shape();
  shape[axis] = length;
  return add({.primitive = Primitive::concat,
              .dtype = first.dtype(),
              .shape = shape,
              .operands = ids_of(parts),
              .axes = {axis}});
}

Value Builder::gather(Value x, Value indices, int axis) {
  Shape shape = x.shape();
  const Shape taken = indices.shape();
  shape.insert(shape.erase(shape.begin() + axis), taken.begin(), taken.end());
  if (is_empty(x.shape())) return constant(0, shape, x.dtype());
  if (const std::optional<double> index = indices.literal(); index && x.shape()[axis].is_static()) {
    const bool is_inside = *index >= 0 && *index < static_cast<double>(x.shape()[axis].factor());
    return is_inside ? reshape(slice(x, axis, static_cast<std::int64_t>(*index), 1), shape)
                     : constant(0, shape, x.dtype());
  }
  return add({.primitive = Primitive::gather,
              .dtype = x.dtype(),
              .shape = shape,
              .operands = {x.id(), indices.id()},
              .axes = {axis}});
}

Value Builder::scatter(Value x, Value indices, Value values, bool has_unique_indices) {
  std::vector both{x, values};
  unify(both);
  if (is_empty(values.shape()) || is_empty(x.shape())) return both[0];
  return add({.primitive = Primitive::scatter,
              .dtype = both[0].dtype(),
              .shape = x.shape(),
              .operands = {both[0].id(), indices.id(), both[1].id()},
              .axes = {0},
              .has_unique_indices = has_unique_indices});
}

Value Builder::scatter_add(Value x, Value indices, Value values) {
  if (is_empty(values.shape()) || is_empty(x.shape())) return x;
  return add({.primitive = Primitive::scatter_add,
              .dtype = precision_,
              .shape = x.shape(),
              .operands = ids_of({as_operand(x), indices, as_operand(values)}),
              .axes = {0}});
}

Value Builder::random(const Shape& shape, Value seed, Value offset, double threshold) {
  if (threshold == 0) return constant(1, shape, DType::boolean);
  return add({.primitive = Primitive::random,
              .dtype = DType::boolean,
              .shape = shape,
              .operands = {seed.id(), offset.id()},
              .number = threshold});
}

Value Builder::uniform(const Shape& shape, Value seed, Value offset) {
  return add(
      {.primitive = Primitive::random, .dtype = DType::float32, .shape = shape, .operands = {seed.id(), offset.id()}});
}

Value Builder::reduce(Reduction reduction, Value x, std::vector<int> axes, bool batch_invariant) {
  const Shape from = x.shape();
  const Shape shape = reduced_shape(from, axes);
  if (is_empty(from)) return constant(identity_of(reduction), shape);
  std::erase_if(axes, [&](int axis) { return from[axis] == 1; });
  // x - x keeps a NaN, which a plain 0 would lose.
  if (axes.empty()) return reduction == Reduction::variance ? x - x : x;
  if (const Instruction source = (*this)[x.id()];
      reduction == Reduction::sum && source.primitive == Primitive::constant) {
    return expand(size(extent_of(from, axes)) * constant(source.number), shape);
  }
  std::ranges::sort(axes);
  const Value result = add({.primitive = Primitive::reduce,
                            .dtype = precision_,
                            .shape = shape,
                            .operands = {as_operand(x).id()},
                            .reduction = reduction,
                            .axes = axes});
  (*this)[result.id()].batch_invariant |= batch_invariant;
  return result;
}

void Builder::mark_parameter(Value x) {
  for (std::vector pending{x.id()}; !pending.empty();) {
    Instruction& instruction = (*this)[pending.back()];
    pending.pop_back();
    if (std::exchange(instruction.is_parameter, true)) continue;
    if (instruction.primitive != Primitive::reduce && !instruction.is_library_call())
      append_all(pending, instruction.operands);
  }
}

void Builder::mark_row_norm(Value statistic) {
  Instruction& instruction = (*this)[statistic.id()];
  if (instruction.primitive == Primitive::reduce) instruction.in_any_layout = true;
  // From a norm's inverse deviation, the first operands lead to its variance.
  if (instruction.primitive == Primitive::pointwise) mark_row_norm({*this, instruction.operands[0]});
}

Value Builder::matmul(Value a, Value b, const Shape& shape) {
  if (is_empty(a.shape()) || is_empty(b.shape())) return constant(0, shape);
  return add({.primitive = Primitive::matmul,
              .dtype = precision_,
              .shape = shape,
              .operands = ids_of({as_operand(a), as_operand(b)})});
}

Value Builder::collective(Collective collective, Value x) {
  Shape shape = x.shape();
  if (collective == Collective::gather) shape.insert(shape.begin(), program_.ranks);
  if (program_.ranks == 1 || is_empty(shape)) return reshape(x, shape);
  return add({.primitive = Primitive::collective,
              .dtype = precision_,
              .shape = shape,
              .operands = {as_operand(x).id()},
              .collective = collective});
}

Value Builder::add(Instruction instruction) {
  instruction.node = node_;
  if (instruction.primitive == Primitive::collective) {
    // Never shared: operands that are equal on a rank with an empty batch differ on the others.
    program_.collectives.push_back(count_of(program_.instructions));
    program_.instructions.push_back(std::move(instruction));
    return {*this, program_.collectives.back()};
  }
  Key key{instruction.primitive,
          instruction.dtype,
          instruction.shape,
          instruction.operands,
          instruction.function,
          instruction.reduction,
          instruction.axes,
          instruction.start,
          instruction.step,
          instruction.number.bits(),
          instruction.size,
          instruction.binding,
          share_across_nodes_ ? 0 : node_};
  const auto [entry, is_new] = known_.emplace(std::move(key), count_of(program_.instructions));
  if (is_new) program_.instructions.push_back(std::move(instruction));
  return {*this, entry->second};
}

std::optional<Shape> broadcast(const Shape& left, const Shape& right) {
  if (left.size() < right.size()) return broadcast(right, left);  // NOLINT(readability-suspicious-call-argument)
  Shape result = left;
  auto size = result.end() - count_of(right);
  for (const Size& other : right) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) return std::nullopt;
    ++size;
  }
  return result;
}

Shape reduced_shape(Shape shape, const std::vector<int>& axes) {
  for (const int axis : axes) shape[axis] = 1;
  return shape;
}

Size extent_of(const Shape& shape, const std::vector<int>& axes) {
  return element_count(map_to_vector(axes, [&](int axis) { return shape[axis]; }));
}

Value call(Pointwise function, std::initializer_list<Argument> arguments) {
  const auto* tensor =
      std::ranges::find_if(arguments, [](const Argument& argument) { return argument.value.has_value(); });
  ensure(tensor != arguments.end(), "a formula needs at least one tensor");
  Builder& builder = tensor->value->builder();
  return builder.pointwise(function, map_to_vector(arguments, [&](const Argument& argument) {
                             return argument.value ? *argument.value : builder.constant(argument.number);
                           }));
}

Value exact_quotient(const Argument& a, const Argument& b) {
  const Value quotient = a / b;
  quotient.builder()[quotient.id()].is_exact = true;
  return quotient;
}

}  // namespace normrun
