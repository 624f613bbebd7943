#include "compiler/simplify/contraction.hpp"

#include "compiler/simplify/rewriter.hpp"

namespace normrun {
namespace {

/// Whether `x` is broadcast along the last axis of its reader.
bool serves_a_row(Value x, const Instruction& reader) {
  return !reader.shape.empty() && reader.shape.back() != 1 && (x.rank() == 0 || x.shape().back() == 1);
}

std::int64_t elements_per_sample(Value x, const Instruction& reader) {
  Shape shape = x.shape();
  if (!shape.empty() && shape.size() == reader.shape.size()) shape.front() = 1;
  return element_count(shape).nominal();
}

/// As in the gradient of a mean over each image. However small that input is, a kernel divides at each element that it
/// is broadcast to. A reduction's result is divided only once, and keeps its exact quotient.
bool divides_an_input_by_a_count(Value dividend, Value divisor) {
  const Instruction* source = &dividend.builder()[dividend.id()];
  while (source->is_view() || source->primitive == Primitive::cast) source = &dividend.builder()[source->operands[0]];
  const double count = divisor.literal().value_or(0);
  return source->primitive == Primitive::input && count > 1 && count < 0x1p63;
}

std::optional<Value> hoist_reciprocal(Rewriter& rewriter, const Instruction& quotient) {
  if (!quotient.computes(Function::div)) return std::nullopt;
  const Value dividend = rewriter.operand(quotient, 0);
  const Value divisor = rewriter.operand(quotient, 1);
  if (!serves_a_row(divisor, quotient) && !divides_an_input_by_a_count(dividend, divisor)) return std::nullopt;
  return dividend * (1 / divisor).named("reciprocal");
}

std::optional<Value> contract(Rewriter& rewriter, const Instruction& sum) {
  if (!sum.computes(Function::add) && !sum.computes(Function::sub)) return std::nullopt;
  const auto saving = [&](int side) -> std::int64_t {
    const Value term = rewriter.operand(sum, side);
    // A product that is broadcast along a row is computed once. An FMA would repeat it for each element.
    if (rewriter.match(term, Function::mul).empty() || !rewriter.has_one_use(term) || serves_a_row(term, sum)) return 0;
    return elements_per_sample(term, sum);
  };
  const int side = saving(1) > saving(0) ? 1 : 0;
  if (saving(side) == 0) return std::nullopt;
  const std::vector<Value> factors = rewriter.match(rewriter.operand(sum, side), Function::mul);
  rewriter.merge(rewriter.operand(sum, side));
  const Function fused = sum.function == Function::add ? Function::fmadd
                         : side == 0                   ? Function::fmsub
                                                       : Function::fnmadd;
  return call(fused, {factors[0], factors[1], rewriter.operand(sum, 1 - side)});
}

}  // namespace

Program hoist_reciprocals(const Program& program, bool across_nodes) {
  return Rewriter::run(program, across_nodes, hoist_reciprocal);
}

Program contract_multiply_adds(const Program& program, bool across_nodes) {
  return Rewriter::run(program, across_nodes, contract);
}

}  // namespace normrun
