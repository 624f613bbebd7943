#include "base/dtype.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

Op unary(const char* name, const char* summary, const std::function<Value(Value)>& formula) {
  return {{.name = name, .summary = summary, .inputs = {{"x"}}, .outputs = {"y"}},
          [formula](NodeContext& node) { node.output("y", formula(node.input("x"))); }};
}

Op unary(const char* name, const char* summary, Pointwise function) {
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

Op binary(const char* name, const char* summary, Pointwise function) {
  return binary(name, summary, [function](Value a, Value b) { return call(function, {a, b}); });
}

/// Makes an op exact where the operands on these ports are integers.
template <class... Ports>
Op exact_on_integers(Op op, Ports... ports) {
  op.lower = [=, lower = op.lower](NodeContext& node) {
    const InPrecision precision(node.builder(), node.precision_of({ports...}));
    lower(node);
  };
  return op;
}

Op arithmetic(const char* name, const char* summary, Pointwise function) {
  return info_of(function).operands == 1 ? exact_on_integers(unary(name, summary, function), "x")
                                         : exact_on_integers(binary(name, summary, function), "a", "b");
}

/// An integer meets a float in float64, since float32 would round it from 2^24 on.
Op comparison(const char* name, const char* summary, Value (*formula)(Value a, Value b)) {
  const auto compare = [=](Value a, Value b) {
    Builder& builder = a.builder();
    const DType precision = builder.precision();
    if (is_integer(precision) || (!is_integer(a.dtype()) && !is_integer(b.dtype()))) return formula(a, b);
    const InPrecision wide(builder, DType::float64);
    return builder.cast(formula(a, b), precision);
  };
  return exact_on_integers(binary(name, summary, compare), "a", "b");
}

Value equals(Value a, Value b) { return call(Pointwise::eq, {a, b}); }

/// The powers that written-out norms and activations use are far cheaper than a general one.
Value power(Value base, Value exponent) {
  if (exponent.rank() <= base.rank()) {
    if (exponent.literal() == 2.0) return base * base;
    if (exponent.literal() == 3.0) return base * base * base;
    if (exponent.literal() == -1.0) return 1 / base;
    if (exponent.literal() == 0.5) return call(Pointwise::sqrt, {base});
    if (exponent.literal() == -0.5) return rsqrt(base);
  }
  return call(Pointwise::pow, {base, exponent});
}

void clamp(NodeContext& node) {
  Value y = node.broadcast_inputs().front();
  if (const MaybeValue least = node.find("min")) y = maximum(y, *least);
  if (const MaybeValue most = node.find("max")) y = minimum(y, *most);
  node.output("y", y);
}

void select(NodeContext& node) {
  node.output("y", node.builder().pointwise(Pointwise::where, node.broadcast_inputs()));
}

/// The ranks exchange floats, and float64 holds the integers up to 2^53.
Value sum_over_ranks(Value x) {
  const InPrecision precision(x.builder(), is_integer(x.dtype()) ? DType::float64 : x.builder().precision());
  return x.builder().collective(Collective::sum, x);
}

}  // namespace

std::vector<Op> pointwise_ops() {
  return {
      arithmetic("add", "a + b.", Pointwise::add),
      arithmetic("sub", "a - b.", Pointwise::sub),
      arithmetic("mul", "a * b.", Pointwise::mul),
      binary("div", "a / b.", Pointwise::div),
      arithmetic("floor_div", "a // b, as in Python. An integer over 0 gives 0.", Pointwise::floor_div),
      arithmetic("mod", "a % b, as in Python: the remainder has b's sign. An integer modulo 0 gives 0.",
                 Pointwise::mod),
      binary("pow", "a to the power of b.", power),
      arithmetic("min", "The smaller of a and b.", Pointwise::min),
      arithmetic("max", "The larger of a and b.", Pointwise::max),
      comparison("gt", "1 where a > b, else 0.", [](Value a, Value b) { return a > b; }),
      comparison("ge", "1 where a >= b, else 0.", [](Value a, Value b) { return a >= b; }),
      comparison("lt", "1 where a < b, else 0.", [](Value a, Value b) { return a < b; }),
      comparison("le", "1 where a <= b, else 0.", [](Value a, Value b) { return a <= b; }),
      comparison("eq", "1 where a = b, else 0.", equals),
      comparison("ne", "1 where a differs from b or either is NaN, else 0.",
                 [](Value a, Value b) { return 1 - equals(a, b); }),
      unary("identity", "x. With a declared dtype or layout, a conversion.", [](Value x) { return x; }),
      arithmetic("neg", "-x.", Pointwise::neg),
      arithmetic("abs", "The magnitude of x.", Pointwise::abs),
      unary("sqrt", "The square root.", Pointwise::sqrt),
      unary("rsqrt", "1 / sqrt(x).", Pointwise::rsqrt),
      unary("reciprocal", "1 / x.", [](Value x) { return 1 / x; }),
      unary("exp", "e to the power of x.", Pointwise::exp),
      unary("log", "The natural logarithm.", Pointwise::log),
      unary("exp2", "2 to the power of x.", Pointwise::exp2),
      unary("log2", "The logarithm to base 2.", Pointwise::log2),
      unary("sin", "The sine, of radians.", Pointwise::sin),
      unary("cos", "The cosine, of radians.", Pointwise::cos),
      unary("round", "The nearest integer; a tie goes to the even one.", Pointwise::round),
      unary("floor", "The largest integer that is not above x.", Pointwise::floor),
      unary("ceil", "The smallest integer that is not below x.", Pointwise::ceil),
      unary("erf", "The error function.", Pointwise::erf),
      unary("softplus", "log(1 + exp(x)), without overflow or loss of accuracy at large magnitudes.",
            Pointwise::softplus),
      exact_on_integers({{.name = "clamp",
                          .summary = "x, held between min and max.",
                          .inputs = {{"x"}, optional_port("min"), optional_port("max")},
                          .outputs = {"y"}},
                         clamp},
                        "x", "min", "max"),
      exact_on_integers({{.name = "where",
                          .summary = "a where condition is not 0, else b.",
                          .inputs = {{"condition"}, tensor_or_number("a"), tensor_or_number("b")},
                          .outputs = {"y"}},
                         select},
                        "a", "b"),
      unary("all_reduce", "The sum of x over all ranks: x itself in one process.", sum_over_ranks),
  };
}

}  // namespace normrun
