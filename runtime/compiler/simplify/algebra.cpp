#include "compiler/simplify/algebra.hpp"

#include <array>

#include "compiler/simplify/rewriter.hpp"

namespace normrun {
namespace {

using Replacement = std::optional<Value>;

/// `x` as a replacement for the instruction, cast to its dtype. Nothing if their shapes differ.
Replacement as_result(Value x, const Instruction& instruction) {
  if (x.shape() != instruction.shape) return std::nullopt;
  return x.dtype() == instruction.dtype ? x : x.builder().cast(x, instruction.dtype);
}

/// x * 1, 1 * x, x / 1, x - 0 and pow(x, 1) are x. (x + 0 is not, for x = -0.)
Replacement drop_identity(Rewriter& rewriter, const Instruction& instruction) {
  const auto is = [&](int side, double number) {
    const std::optional<double> literal = rewriter.operand(instruction, side).literal();
    return literal == number && !std::signbit(*literal);
  };
  if (instruction.computes(Pointwise::mul) && is(0, 1)) return as_result(rewriter.operand(instruction, 1), instruction);
  const bool scales = instruction.computes(Pointwise::mul) || instruction.computes(Pointwise::div) ||
                      instruction.computes(Pointwise::pow);
  if ((scales && is(1, 1)) || (instruction.computes(Pointwise::sub) && is(1, 0)))
    return as_result(rewriter.operand(instruction, 0), instruction);
  return std::nullopt;
}

/// x / 2^k is exactly x * 2^-k.
Replacement multiply_by_power_of_two(Rewriter& rewriter, const Instruction& quotient) {
  if (!quotient.computes(Pointwise::div)) return std::nullopt;
  const Value divisor = rewriter.operand(quotient, 1);
  int exponent = 0;
  if (std::fabs(std::frexp(divisor.literal().value_or(0), &exponent)) != 0.5 || std::abs(exponent) > 120)
    return std::nullopt;
  return rewriter.operand(quotient, 0) * (1 / divisor);
}

/// a / (1 + exp(x)) is a * sigmoid(-x).
Replacement recognize_sigmoid(Rewriter& rewriter, const Instruction& quotient) {
  if (!quotient.computes(Pointwise::div) || quotient.is_exact) return std::nullopt;
  const Value divisor = rewriter.operand(quotient, 1);
  const std::vector<Value> terms = rewriter.match(divisor, Pointwise::add);
  for (std::size_t side = 0; side < terms.size(); ++side) {
    const std::vector<Value> power = rewriter.match(terms[side], Pointwise::exp);
    if (power.empty() || terms[1 - side].literal() != 1.0 || power[0].shape() != divisor.shape()) continue;
    // An exponential that has other readers is computed anyway, as in a softmax of two values.
    if (!rewriter.has_one_use(terms[side])) continue;
    const std::vector<Value> negated = rewriter.match(power[0], Pointwise::neg);
    for (const Value merged : {divisor, terms[side]}) rewriter.merge(merged);
    if (!negated.empty()) rewriter.merge(power[0]);
    const Value gate = sigmoid(negated.empty() ? call(Pointwise::neg, {power[0]}) : negated[0]);
    return gate * rewriter.operand(quotient, 0);
  }
  return std::nullopt;
}

/// The other operand, if one of these two is `number` as far as float32 tells.
Replacement beside(const std::vector<Value>& operands, double number) {
  for (std::size_t side = 0; side < operands.size(); ++side) {
    if (static_cast<float>(operands[side].literal().value_or(NAN)) == static_cast<float>(number))
      return operands[1 - side];
  }
  return std::nullopt;
}

std::vector<Value> operands_of(Rewriter& rewriter, const Instruction& binary) {
  return {rewriter.operand(binary, 0), rewriter.operand(binary, 1)};
}

/// In float32, 1 + erf(x / sqrt(2)) is 2 * normal_cdf(x), which takes half the instructions.
Replacement recognize_normal_cdf(Rewriter& rewriter, const Instruction& sum) {
  if (!sum.computes(Pointwise::add) || sum.dtype != DType::float32) return std::nullopt;
  const Replacement term = beside(operands_of(rewriter, sum), 1);
  const std::vector<Value> scaled = term ? rewriter.match(*term, Pointwise::erf) : std::vector<Value>();
  if (scaled.empty()) return std::nullopt;
  const std::vector<Value> quotient = rewriter.match(scaled[0], Pointwise::div);
  const Replacement x = quotient.empty() || quotient[0].literal()
                            ? beside(rewriter.match(scaled[0], Pointwise::mul), std::numbers::sqrt2 / 2)
                            : beside(quotient, std::numbers::sqrt2);
  if (!x || x->shape() != sum.shape) return std::nullopt;
  for (const Value merged : {*term, scaled[0]}) rewriter.merge(merged);
  return call(Pointwise::normal_cdf, {*x}) * 2;
}

/// The factor 2 of that rule cancels against GELU's 0.5, which may be a factor of the other operand.
Replacement halve_normal_cdf(Rewriter& rewriter, const Instruction& product) {
  for (int side = 0; side < 2 && product.computes(Pointwise::mul); ++side) {
    const Value doubled = rewriter.operand(product, side);
    const Value other = rewriter.operand(product, 1 - side);
    const Replacement cdf = beside(rewriter.match(doubled, Pointwise::mul), 2);
    if (!cdf || rewriter.match(*cdf, Pointwise::normal_cdf).empty()) continue;
    const Replacement halved = beside(rewriter.match(other, Pointwise::mul), 0.5);
    const Replacement result = halved ? *halved * *cdf : other.literal() == 0.5 ? cdf : std::nullopt;
    if (!result || result->shape() != product.shape) continue;
    for (const Value merged : {doubled, other}) rewriter.merge(merged);
    return result;
  }
  return std::nullopt;
}

bool is_comparison(Rewriter& rewriter, Value x) {
  return std::ranges::any_of(std::array{Pointwise::gt, Pointwise::ge, Pointwise::eq},
                             [&](Pointwise function) { return !rewriter.match(x, function).empty(); });
}

/// The max and the min of two comparisons are "or" and "and". As two selections, they stay in predicate registers.
Replacement split_condition(Rewriter& rewriter, const Instruction& selection) {
  if (!selection.computes(Pointwise::where) || !rewriter.has_one_use(rewriter.operand(selection, 0)))
    return std::nullopt;
  const Value yes = rewriter.operand(selection, 1);
  const Value no = rewriter.operand(selection, 2);
  for (const Pointwise joined : {Pointwise::max, Pointwise::min}) {
    const std::vector<Value> tests = rewriter.match(rewriter.operand(selection, 0), joined);
    if (tests.empty() || !is_comparison(rewriter, tests[0]) || !is_comparison(rewriter, tests[1])) continue;
    rewriter.merge(rewriter.operand(selection, 0));
    const Value second = where(tests[1], yes, no);
    return joined == Pointwise::max ? where(tests[0], yes, second) : where(tests[0], second, no);
  }
  return std::nullopt;
}

}  // namespace

Program simplify_algebra(const Program& program, bool across_nodes) {
  return Rewriter::run(program, across_nodes, [](Rewriter& rewriter, const Instruction& instruction) {
    for (const auto rule : {drop_identity, multiply_by_power_of_two, recognize_sigmoid, recognize_normal_cdf,
                            halve_normal_cdf, split_condition}) {
      if (const Replacement replacement = rule(rewriter, instruction)) return replacement;
    }
    return Replacement();
  });
}

}  // namespace normrun
