#include "grad/update_rules.hpp"

namespace normrun {
namespace {

auto binary_ops(NodeWriter& writer) {
  return [&writer](const char* name, const Json& a, const Json& b) { return writer.apply(name, {a, b}); };
}

}  // namespace

BiasCorrections write_bias_corrections(NodeWriter& writer, const Json& step, const Json& rate, const Json& beta1,
                                       const Json& beta2) {
  const auto op = binary_ops(writer);
  const auto correction = [&](const Json& beta) { return op("sub", 1, op("pow", beta, step)); };
  return {op("div", rate, correction(beta1)), writer.apply("rsqrt", {correction(beta2)})};
}

Json write_decay_factor(NodeWriter& writer, const Json& rate, const Json& weight_decay) {
  return writer.apply("sub", {1, writer.apply("mul", {rate, weight_decay})});
}

Json write_sgd(NodeWriter& writer, const Json& parameter, Json gradient, const SgdTerms& terms,
               const StateUpdate& update) {
  const auto op = binary_ops(writer);
  if (!terms.weight_decay.is_null()) gradient = op("add", gradient, op("mul", parameter, terms.weight_decay));
  if (!terms.momentum.is_null()) {
    const Json taken = terms.gradient_share.is_null() ? gradient : op("mul", gradient, terms.gradient_share);
    const Json velocity =
        update("momentum", [&](const Json& past) { return op("add", op("mul", past, terms.momentum), taken); });
    gradient = terms.nesterov ? op("add", gradient, op("mul", velocity, terms.momentum)) : velocity;
  }
  return op("sub", parameter, op("mul", gradient, terms.rate));
}

Json write_adamw(NodeWriter& writer, const Json& parameter, const Json& gradient, const AdamWTerms& terms,
                 const StateUpdate& update) {
  const auto op = binary_ops(writer);
  const auto average = [&](const char* role, const AdamWTerms::Beta& beta, const Json& current) {
    return update(role, [&](const Json& past) {
      const Json kept = op("mul", past, beta.kept);
      return op("add", kept, op("mul", current, beta.taken));
    });
  };
  const Json mean = average("exp_avg", terms.beta1, gradient);
  Json square = average("exp_avg_sq", terms.beta2, op("mul", gradient, gradient));
  if (terms.amsgrad) square = update("max_exp_avg_sq", [&](const Json& past) { return op("max", past, square); });
  const auto& [step_size, deviation_factor] = terms.corrections;
  const Json deviation = op("add", op("mul", writer.apply("sqrt", {square}), deviation_factor), terms.epsilon);
  const Json decayed = terms.decay_factor.is_null() ? parameter : op("mul", parameter, terms.decay_factor);
  return op("sub", decayed, op("mul", op("div", mean, deviation), step_size));
}

Json write_clip_factor(NodeWriter& writer, const Json& norm, const Json& most) {
  const auto op = binary_ops(writer);
  return op("min", op("div", most, op("add", norm, 1e-6)), 1);
}

}  // namespace normrun
