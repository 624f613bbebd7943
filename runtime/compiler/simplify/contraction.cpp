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

std::optional<Value> hoist_reciprocal(Rewriter& rewriter, const Instruction& quotient) {
  if (!quotient.computes(Function::div) || !serves_a_row(rewriter.operand(quotient, 1), quotient)) return std::nullopt;
  return rewriter.operand(quotient, 0) * (1 / rewriter.operand(quotient, 1)).named("reciprocal");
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
