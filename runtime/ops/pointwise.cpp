#include "base/dtype.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

Op unary(const char* name, const char* summary, const std::function<Value(Value)>& formula) {
  return {{.name = name, .summary = summary, .inputs = {{"x"}}, .outputs = {"y"}},
          [formula](NodeContext& node) { node.output("y", formula(node.input("x"))); }};
}

Op unary(const char* name, const char* summary, Function function) {
  return unary(name, summary, [function](Value x) { return call(function, {x}); });
}

Op binary(const char* name, const char* summary, const std::function<Value(Value, Value)>& formula) {
  return {
      {.name = name, .summary = summary, .inputs = {tensor_or_number("a"), tensor_or_number("b")}, .outputs = {"y"}},
      [formula](NodeContext& node) {
        const std::vector<Value> operands = node.broadcast_inputs();
        node.output("y", formula(operands[0], operands[1]));
      }};
}

Op binary(const char* name, const char* summary, Function function) {
  return binary(name, summary, [function](Value a, Value b) { return call(function, {a, b}); });
}

/// Whether `x` is an integer tensor, or a number that `dtype` holds.
bool fits_integer(Value x, DType dtype) {
  const std::optional<double> number = x.literal();
  return number ? round_to(dtype, *number) == *number && *number < 0x1p63 : is_integer(x.dtype());
}

/// The dtype in which `a` and `b` meet as integers, if they do.
std::optional<DType> common_integer(Value a, Value b) {
  if (!is_integer(a.dtype()) && !is_integer(b.dtype())) return std::nullopt;
  const DType dtype = a.dtype() == DType::int64 || b.dtype() == DType::int64 ? DType::int64 : DType::int32;
  return fits_integer(a, dtype) && fits_integer(b, dtype) ? std::optional(dtype) : std::nullopt;
}

/// float32 would round integers from 2^24 on, so those are compared in float64, or as int64.
Value compare_exactly(Function function, Value a, Value b) {
  Builder& builder = a.builder();
  const DType precision = builder.precision();
  if (is_integer(a.dtype()) || is_integer(b.dtype())) builder.set_precision(DType::float64);
  if (common_integer(a, b) == DType::int64) {
    a = builder.int64_function(Function::compare_int64, DType::float64,
                               {builder.cast(a, DType::int64), builder.cast(b, DType::int64)});
    b = builder.constant(0);
  }
  const Value result = call(function, {a, b});
  builder.set_precision(precision);
  return result.dtype() == precision ? result : builder.cast(result, precision);
}

Op comparison(const char* name, const char* summary, Function function, bool swaps = false) {
  return binary(name, summary, [=](Value a, Value b) {
    if (swaps) std::swap(a, b);
    return compare_exactly(function, a, b);
  });
}

/// The powers that written-out norms and activations use are far cheaper than a general one.
Value power(Value base, Value exponent) {
  if (exponent.rank() <= base.rank()) {
    if (exponent.literal() == 2.0) return base * base;
    if (exponent.literal() == 3.0) return base * base * base;
    if (exponent.literal() == -1.0) return 1 / base;
    if (exponent.literal() == 0.5) return call(Function::sqrt, {base});
    if (exponent.literal() == -0.5) return rsqrt(base);
  }
  return call(Function::pow, {base, exponent});
}

void clamp(NodeContext& node) {
  Value y = node.broadcast_inputs().front();
  if (const MaybeValue least = node.find("min")) y = maximum(y, *least);
  if (const MaybeValue most = node.find("max")) y = minimum(y, *most);
  node.output("y", y);
}

void select(NodeContext& node) {
  Builder& builder = node.builder();
  std::vector<Value> operands = node.broadcast_inputs();
  // Integers are only moved, so they stay what they are.
  if (const std::optional<DType> integer = common_integer(operands[1], operands[2])) {
    for (const int side : {1, 2}) operands[side] = builder.cast(operands[side], *integer);
    builder.set_precision(*integer);
  }
  node.output("y", builder.pointwise(Function::where, operands));
}

}  // namespace

std::vector<Op> pointwise_ops() {
  return {
      binary("add", "a + b.", Function::add),
      binary("sub", "a - b.", Function::sub),
      binary("mul", "a * b.", Function::mul),
      binary("div", "a / b.", Function::div),
      binary("pow", "a to the power of b.", power),
      binary("min", "The smaller of a and b.", Function::min),
      binary("max", "The larger of a and b.", Function::max),
      comparison("gt", "1 where a > b, else 0.", Function::gt),
      comparison("ge", "1 where a >= b, else 0.", Function::ge),
      comparison("lt", "1 where a < b, else 0.", Function::gt, true),
      comparison("le", "1 where a <= b, else 0.", Function::ge, true),
      comparison("eq", "1 where a = b, else 0.", Function::eq),
      binary("ne", "1 where a differs from b or either is NaN, else 0.",
             [](Value a, Value b) { return 1 - compare_exactly(Function::eq, a, b); }),
      unary("identity", "x. With a declared dtype or layout, a conversion.", [](Value x) { return x; }),
      unary("neg", "-x.", Function::neg),
      unary("abs", "The magnitude of x.", Function::abs),
      unary("sqrt", "The square root.", Function::sqrt),
      unary("rsqrt", "1 / sqrt(x).", Function::rsqrt),
      unary("reciprocal", "1 / x.", [](Value x) { return 1 / x; }),
      unary("exp", "e to the power of x.", Function::exp),
      unary("log", "The natural logarithm.", Function::log),
      unary("exp2", "2 to the power of x.", Function::exp2),
      unary("log2", "The logarithm to base 2.", Function::log2),
      unary("sin", "The sine, of radians.", Function::sin),
      unary("cos", "The cosine, of radians.", Function::cos),
      unary("round", "The nearest integer; a tie goes to the even one.", Function::round),
      unary("floor", "The largest integer that is not above x.", Function::floor),
      unary("ceil", "The smallest integer that is not below x.", Function::ceil),
      unary("erf", "The error function.", Function::erf),
      unary("softplus", "log(1 + exp(x)), without overflow or loss of accuracy at large magnitudes.",
            Function::softplus),
      {{.name = "clamp",
        .summary = "x, held between min and max.",
        .inputs = {{"x"}, optional_port("min"), optional_port("max")},
        .outputs = {"y"}},
       clamp},
      {{.name = "where",
        .summary = "a where condition is not 0, else b. Integers stay integers.",
        .inputs = {{"condition"}, tensor_or_number("a"), tensor_or_number("b")},
        .outputs = {"y"}},
       select},
      unary("all_reduce", "The sum of x over all ranks: x itself in one process.",
            [](Value x) { return x.builder().collective(Collective::sum, x); }),
  };
}

}  // namespace normrun
