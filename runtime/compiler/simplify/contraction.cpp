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

const Instruction& behind_moves(Value x) {
  const Instruction& source = x.builder()[x.id()];
  const bool only_moves = source.is_view() || source.primitive == Primitive::cast;
  return only_moves ? behind_moves({x.builder(), source.operands[0]}) : source;
}

/// Whether `divisor` is a size, or a number of that range.
bool is_count(Value divisor) {
  const double magnitude = std::fabs(divisor.literal().value_or(0));
  return behind_moves(divisor).primitive == Primitive::size || (magnitude >= 1 && magnitude < 0x1p63);
}

/// Whether `divisor` is a square root in `dtype`, alone or with an epsilon. Roots span only half of the exponents.
bool is_root(Value divisor, DType dtype) {
  const Instruction& source = divisor.builder()[divisor.id()];
  const auto operand = [&](int side) { return Value(divisor.builder(), source.operands[side]); };
  if (source.dtype != dtype) return false;
  if (source.is_view()) return is_root(operand(0), dtype);
  if (!source.computes(Pointwise::add) && !source.computes(Pointwise::max)) return source.computes(Pointwise::sqrt);
  const double epsilon = operand(1).literal().value_or(0);
  return epsilon > 0x1p-63 && epsilon < 0x1p63 && is_root(operand(0), dtype);
}

/// Matches a quotient for which a kernel would divide at every element: its divisor serves a whole row, or it divides
/// an input by a count, as in a mean's gradient. A reduction's result is divided only once, and keeps its quotient.
/// The reciprocals of counts and of roots neither overflow nor underflow, and those of other divisors may.
std::optional<Value> hoist_reciprocal(Rewriter& rewriter, const Instruction& quotient) {
  if (!quotient.computes(Pointwise::div) || quotient.is_exact) return std::nullopt;
  const Value dividend = rewriter.operand(quotient, 0);
  const Value divisor = rewriter.operand(quotient, 1);
  const bool pays = serves_a_row(divisor, quotient)
                        ? is_count(divisor) || is_root(divisor, quotient.dtype)
                        : is_count(divisor) && behind_moves(dividend).primitive == Primitive::input;
  return pays ? std::optional(dividend * (1 / divisor).named("reciprocal")) : std::nullopt;
}

std::optional<Value> contract(Rewriter& rewriter, const Instruction& sum) {
  if ((!sum.computes(Pointwise::add) && !sum.computes(Pointwise::sub)) || is_integer(sum.dtype)) return std::nullopt;
  const auto saving = [&](int side) -> std::int64_t {
    const Value term = rewriter.operand(sum, side);
    // A product that is broadcast along a row is computed once. An FMA would repeat it for each element.
    if (rewriter.match(term, Pointwise::mul).empty() || !rewriter.has_one_use(term) || serves_a_row(term, sum))
      return 0;
    return elements_per_sample(term, sum);
  };
  const int side = saving(1) > saving(0) ? 1 : 0;
  if (saving(side) == 0) return std::nullopt;
  const std::vector<Value> factors = rewriter.match(rewriter.operand(sum, side), Pointwise::mul);
  rewriter.merge(rewriter.operand(sum, side));
  const Pointwise fused = sum.function == Pointwise::add ? Pointwise::fmadd
                          : side == 0                    ? Pointwise::fmsub
                                                         : Pointwise::fnmadd;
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
