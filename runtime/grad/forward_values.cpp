#include "grad/forward_values.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "graph/numbers.hpp"
#include "program/builder.hpp"

namespace normrun {

ForwardValues::ForwardValues(const Program& program, NodeWriter& writer, std::string source)
    : program_(program), writer_(writer), source_(std::move(source)) {
  for (const NamedValue& tensor : program.tensors) operands_.emplace(tensor.value, tensor.name);
}

std::string ForwardValues::word_for(ValueId value) const {
  const auto known = operands_.find(value);
  if (known != operands_.end() && known->second.is_string()) return known->second;
  return program_[value].label.empty() ? "value" : program_[value].label;
}

Json ForwardValues::operand(ValueId value) {
  if (!operands_.contains(value)) operands_[value] = write(program_[value]);
  return operands_[value];
}

Json ForwardValues::write(const Instruction& instruction) {
  const auto operands = map_to_vector(instruction.operands, [&](ValueId value) { return operand(value); });
  switch (instruction.primitive) {
    case Primitive::constant: return filled(instruction.shape, instruction.number);
    case Primitive::size: return number(instruction.size);
    case Primitive::pointwise: return write_pointwise(instruction, operands);
    case Primitive::reshape: return reshaped(operands[0], program_[instruction.operands[0]].shape, instruction.shape);
    case Primitive::transpose: return writer_.apply("transpose", operands, {{"perm", instruction.axes}});
    case Primitive::reduce: return write_reduction(instruction);
    case Primitive::matmul: return writer_.apply("matmul", operands);
    case Primitive::cast: return rounded(operands[0], instruction.dtype);
    case Primitive::expand: return writer_.apply("mul", {operands[0], ones(instruction.shape)});
    case Primitive::slice: return write_slice(instruction, operands[0]);
    case Primitive::concat: return writer_.apply("concat", operands, {{"axis", instruction.axes[0]}});
    case Primitive::gather: return writer_.apply("gather", operands, {{"axis", instruction.axes[0]}});
    case Primitive::scatter: return writer_.apply("scatter", operands);
    case Primitive::random: return write_random(instruction, operands);
    case Primitive::input:
    case Primitive::collective: break;
  }
  ensure(instruction.primitive == Primitive::collective && instruction.collective == Collective::sum,
         "a value has no op");
  return writer_.apply("all_reduce", operands);
}

Json ForwardValues::write_pointwise(const Instruction& instruction, const std::vector<Json>& operands) {
  switch (instruction.function) {
    case Function::from_int64:
    case Function::to_int64: return operands[0];  // Ops convert their operands by themselves.
    case Function::compare_int64:
      return writer_.apply("sub", {writer_.apply("gt", operands), writer_.apply("lt", operands)});
    default: return writer_.apply(std::string(info_of(instruction.function).name), operands);
  }
}

Json ForwardValues::write_slice(const Instruction& instruction, const Json& x) {
  const Size& length = instruction.shape[instruction.axes[0]];
  const Json stop =
      length.is_static() ? Json(instruction.start + (length.factor() - 1) * instruction.step + 1) : dim(length);
  return writer_.apply(
      "slice", {x},
      {{"axis", instruction.axes[0]}, {"start", instruction.start}, {"stop", stop}, {"step", instruction.step}});
}

/// The same seed and offset draw the same mask again, which costs less than keeping it.
Json ForwardValues::write_random(const Instruction& instruction, const std::vector<Json>& state) {
  Json mask = writer_.fresh_name("mask");
  writer_.add_node({{"op", "dropout"},
                    {"inputs", {ones(instruction.shape), state[0], state[1]}},
                    {"outputs", {{"mask", mask}}},
                    {"p", instruction.number * 0x1p-32}});
  return mask;
}

Json ForwardValues::rounded(const Json& x, DType dtype) {
  Json result = writer_.apply("identity", {x});
  writer_.document()["intermediates"][result.get<std::string>()] = {{"dtype", name_of(dtype)}};
  return result;
}

Json ForwardValues::write_reduction(const Instruction& instruction) {
  const Json axes = {{"axes", instruction.axes}};
  const Json x = operand(instruction.operands[0]);
  switch (instruction.reduction) {
    case Reduction::sum: return writer_.apply("reduce_sum", {x}, axes);
    case Reduction::max: return writer_.apply("reduce_max", {x}, axes);
    case Reduction::min: return writer_.apply("reduce_min", {x}, axes);
    case Reduction::mean: return mean(x, instruction);
    case Reduction::variance: break;
  }
  const Json centered = writer_.apply("sub", {x, mean(x, instruction)});
  return mean(writer_.apply("mul", {centered, centered}), instruction);
}

Json ForwardValues::mean(const Json& x, const Instruction& reduction) {
  return writer_.apply("div", {writer_.apply("reduce_sum", {x}, {{"axes", reduction.axes}}), divisor(reduction)});
}

Json ForwardValues::divisor(const Instruction& reduction) {
  const Size count = extent_of(program_[reduction.operands[0]].shape, reduction.axes);
  return count.is_static() ? number(count) : writer_.apply("max", {number(count), 1});
}

Json ForwardValues::dim(const Size& size) const {
  if (size.is_static()) return size.factor();
  return size.factor() == 1 && size.symbols().size() == 1 ? Json(program_.symbols[size.symbols()[0]].name) : Json();
}

Json ForwardValues::ones(const Shape& shape) {
  if (ones_.contains(shape)) return ones_[shape];
  Shape factors;
  for (const Size& size : shape) {
    for (const int symbol : size.symbols()) factors.push_back(Size::symbol(symbol));
    if (size.is_static() || size.factor() != 1) factors.emplace_back(size.factor());
  }
  const std::string name = writer_.fresh_name("ones");
  writer_.document()["inputs"][name] = {{"shape", declared_shape(factors)}, {"dtype", "float32"}, {"value", 1}};
  return ones_[shape] = reshaped(name, factors, shape);
}

Json ForwardValues::filled(const Shape& shape, double number) {
  return shape.empty() ? number_to_json(number) : writer_.apply("mul", {ones(shape), number_to_json(number)});
}

Json ForwardValues::sequence(std::int64_t start, std::int64_t step, const Size& count, const Size& limit) {
  constexpr std::int64_t longest = 1 << 20;
  const std::int64_t length = (count.is_static() || limit == 0 ? count : limit).value(program_.largest_sizes());
  if (dim(count).is_null() || length > longest)
    refuse(source_, "a gradient needs to number the places of an axis that is a product of symbols, or longer than {}",
           longest);
  std::vector<std::int64_t> numbers(length);
  for (std::int64_t index = 0; index < length; ++index) numbers[index] = start + index * step;
  const std::string name = writer_.fresh_name("places");
  writer_.document()["inputs"][name] = {{"shape", {length}}, {"dtype", "int64"}, {"value", numbers}};
  return count.is_static() ? Json(name) : writer_.apply("slice", {name}, {{"axis", 0}, {"stop", dim(count)}});
}

Json ForwardValues::number(const Size& size) {
  return size.is_static() ? Json(size.factor()) : writer_.apply("reduce_sum", {ones({size})}, {{"keepdims", false}});
}

Json ForwardValues::declared_shape(const Shape& shape) {
  return map_to_vector(shape, [&](const Size& size) -> Json {
    if (!dim(size).is_null()) return dim(size);
    auto factors = map_to_vector(size.symbols(), [&](int symbol) { return program_.symbols[symbol].name; });
    if (size.factor() != 1) factors.push_back(std::to_string(size.factor()));
    writer_.document()["symbols"][join(factors, "*")] = size.value(program_.largest_sizes());
    return join(factors, "*");
  });
}

Json ForwardValues::reshaped(const Json& operand, const Shape& from, const Shape& to) {
  if (from == to) return operand;
  const auto dims = map_to_vector(to, [&](const Size& size) { return dim(size).is_null() ? Json(-1) : dim(size); });
  if (std::ranges::count(dims, Json(-1)) > 1)
    refuse(source_, "a gradient needs a shape in which two axes are products of symbols, which a reshape cannot name");
  return writer_.apply("reshape", {operand}, {{"shape", dims}});
}

}  // namespace normrun
