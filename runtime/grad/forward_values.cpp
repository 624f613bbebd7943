#include "grad/forward_values.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "graph/numbers.hpp"
#include "program/builder.hpp"

namespace normrun {

ForwardValues::ForwardValues(const Program& program, NodeWriter& writer) : program_(program), writer_(writer) {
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
    case Primitive::constant:
      return is_integer(instruction.dtype) ? constant(instruction.shape, instruction.dtype, instruction.number)
                                           : filled(instruction.shape, instruction.number.real());
    case Primitive::size: return number(instruction.size);
    case Primitive::iota: return iota(instruction.shape[0]);
    case Primitive::pointwise: return writer_.apply(std::string(info_of(instruction.function).name), operands);
    case Primitive::reshape: return reshaped(operands[0], program_[instruction.operands[0]].shape, instruction.shape);
    case Primitive::transpose: return writer_.apply("transpose", operands, {{"perm", instruction.axes}});
    case Primitive::reduce: return write_reduction(instruction);
    case Primitive::matmul: return writer_.apply("matmul", operands);
    case Primitive::cast: return write_cast(instruction, operands[0]);
    case Primitive::expand: return writer_.apply("expand", operands, {{"shape", dims(instruction.shape)}});
    case Primitive::slice: return write_slice(instruction, operands[0]);
    case Primitive::concat: return writer_.apply("concat", operands, {{"axis", instruction.axes[0]}});
    case Primitive::gather: return writer_.apply("gather", operands, {{"axis", instruction.axes[0]}});
    case Primitive::scatter: return writer_.apply("scatter", operands, {{"unique", instruction.has_unique_indices}});
    case Primitive::scatter_add: return writer_.apply("scatter_add", operands);
    case Primitive::random: return write_random(instruction, operands);
    case Primitive::input:
    case Primitive::drop_repeats:
    case Primitive::sum_repeats:
    case Primitive::collective: break;
  }
  ensure(instruction.primitive == Primitive::collective && instruction.collective == Collective::sum,
         "a value has no op");
  return writer_.apply("all_reduce", operands);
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
  if (!is_boolean(instruction.dtype)) return writer_.apply("uniform", state, {{"shape", dims(instruction.shape)}});
  Json mask = writer_.fresh_name("mask");
  writer_.add_node({{"op", "dropout"},
                    {"inputs", {ones(instruction.shape), state[0], state[1]}},
                    {"outputs", {{"mask", mask}}},
                    {"p", instruction.number.real() * 0x1p-32}});
  return mask;
}

Json ForwardValues::write_cast(const Instruction& cast, const Json& x) {
  // Only indices go from a float to an integer, and a lookup converts those by itself.
  if (is_integer(cast.dtype) && is_float(program_[cast.operands[0]].dtype)) return x;
  Json result = writer_.apply("identity", {x});
  writer_.document()["intermediates"][result.get<std::string>()] = {{"dtype", name_of(cast.dtype)}};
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
  auto factors = map_to_vector(size.symbols(), [&](int symbol) { return program_.symbols[symbol].name; });
  if (size.factor() != 1) factors.push_back(std::to_string(size.factor()));
  return join(factors, "*");
}

Json ForwardValues::dims(const Shape& shape) const {
  return map_to_vector(shape, [&](const Size& size) { return dim(size); });
}

Json ForwardValues::constant(const Shape& shape, DType dtype, const Number& number) {
  const Json spec = {{"shape", dims(shape)}, {"dtype", name_of(dtype)}, {"value", number_to_json(number)}};
  Json& name = constants_[spec];
  if (name.is_null()) {
    name = writer_.fresh_name(number == 1 ? "ones" : "constant");
    writer_.document()["inputs"][name.get<std::string>()] = spec;
  }
  return name;
}

Json ForwardValues::filled(const Shape& shape, double number) {
  return shape.empty() ? number_to_json(number) : writer_.apply("mul", {ones(shape), number_to_json(number)});
}

Json ForwardValues::iota(const Size& count) { return writer_.apply("iota", {}, {{"shape", dims({count})}}); }

Json ForwardValues::number(const Size& size) {
  return size.is_static() ? Json(size.factor()) : writer_.apply("size", {ones({size})});
}

Json ForwardValues::reshaped(const Json& operand, const Shape& from, const Shape& to) {
  return from == to ? operand : writer_.apply("reshape", {operand}, {{"shape", dims(to)}});
}

}  // namespace normrun
