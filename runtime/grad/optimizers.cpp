#include "grad/optimizers.hpp"

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

void check_options(const GradOptions& options) {
  for (const auto& [name, value] : {std::pair("learning rate", options.learning_rate),
                                    {"weight decay", options.weight_decay},
                                    {"momentum", options.momentum},
                                    {"epsilon", options.epsilon}}) {
    if (!(value >= 0 && std::isfinite(value))) refuse(name, "{} must be finite, and 0 or more", value);
  }
  for (const auto& [name, value] : {std::pair("beta1", options.beta1), {"beta2", options.beta2}}) {
    if (!(value >= 0 && value < 1)) refuse(name, "{} must be 0 or more, and below 1", value);
  }
  if (options.optimizer == Optimizer::adamw && options.momentum != 0)
    refuse("momentum", "it is for SGD; AdamW has beta1");
}

class Updater {
 public:
  Updater(NodeWriter& writer, const GradOptions& options, const std::string& source)
      : writer_(writer), options_(options), source_(source) {
    const std::string precision = writer.document()["compute_dtype"];
    rate_ = add_input("learning_rate", {{"shape", Json::array()}, {"dtype", precision}, {"host", true}},
                      options.learning_rate);
    if (options.optimizer != Optimizer::adamw) return;
    const std::string before = add_input("step", {{"shape", Json::array()}, {"dtype", "float64"}}, 0);
    // In float32, 1 - beta^step would lose most of its digits at first.
    writer.set_stem("correction");
    writer.set_common_keys({{"compute_dtype", "float64"}});
    const Json step = update(before, op("add", before, 1));
    const auto correction = [&](double beta) { return op("sub", 1, op("pow", beta, step)); };
    step_size_ = op("div", rate_, correction(options.beta1));
    deviation_factor_ = writer.apply("rsqrt", {correction(options.beta2)});
    writer.set_common_keys(Json::object());
  }

  void step(const std::string& name, const Json& gradient) {
    writer_.set_stem(name + ".update");
    update(name, options_.optimizer == Optimizer::sgd ? sgd(name, gradient) : adamw(name, gradient));
  }

 private:
  Json op(const char* name, const Json& a, const Json& b) { return writer_.apply(name, {a, b}); }

  std::string claimed(const std::string& name) {
    if (!writer_.claim(name)) refuse(source_, "the optimizer needs the name {}, which the graph uses", quote(name));
    return name;
  }

  std::string add_input(const std::string& name, Json spec, double initial) {
    spec["init"] = {{"constant", initial}};
    writer_.document()["inputs"][claimed(name)] = std::move(spec);
    return name;
  }

  std::string add_state(const std::string& parameter, const char* role) {
    const Json own = writer_.document()["inputs"][parameter];
    Json spec = {{"shape", own["shape"]}, {"dtype", name_of(carrier_of(*find_dtype(own["dtype"].get<std::string>())))}};
    if (own.contains("layout")) spec["layout"] = own["layout"];
    return add_input(parameter + "." + role, spec, 0);
  }

  Json update(const std::string& input, const Json& next) {
    const std::string name = claimed("next_" + input);
    writer_.name_as(next, name);
    writer_.document()["outputs"][name] = {{"dtype", writer_.document()["inputs"][input]["dtype"]}, {"updates", input}};
    return name;
  }

  Json sgd(const std::string& name, Json gradient) {
    if (options_.weight_decay != 0) gradient = op("add", gradient, op("mul", name, options_.weight_decay));
    if (options_.momentum != 0) {
      const std::string velocity = add_state(name, "momentum");
      gradient = update(velocity, op("add", op("mul", velocity, options_.momentum), gradient));
    }
    return op("sub", name, op("mul", gradient, rate_));
  }

  Json adamw(const std::string& name, const Json& gradient) {
    const auto average = [&](const char* role, double beta, const Json& current) {
      const std::string state = add_state(name, role);
      const Json kept = op("mul", state, beta);
      return update(state, op("add", kept, op("mul", current, 1 - beta)));
    };
    const Json mean = average("exp_avg", options_.beta1, gradient);
    const Json square = average("exp_avg_sq", options_.beta2, op("mul", gradient, gradient));
    const Json deviation = op("add", op("mul", writer_.apply("sqrt", {square}), deviation_factor_), options_.epsilon);
    const Json decayed = options_.weight_decay == 0
                             ? Json(name)
                             : op("mul", name, op("sub", 1, op("mul", rate_, options_.weight_decay)));
    return op("sub", decayed, op("mul", op("div", mean, deviation), step_size_));
  }

  NodeWriter& writer_;
  const GradOptions& options_;
  const std::string& source_;
  Json rate_;
  Json step_size_;
  Json deviation_factor_;
};

}  // namespace

void write_optimizer(NodeWriter& writer, const std::vector<std::pair<std::string, Json>>& gradients,
                     const GradOptions& options, const std::string& source) {
  check_options(options);
  Updater updater(writer, options, source);
  for (const auto& [name, gradient] : gradients) updater.step(name, gradient);
}

}  // namespace normrun
