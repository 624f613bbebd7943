#include "grad/optimizers.hpp"

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "grad/update_rules.hpp"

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
  Updater(NodeWriter& writer, const GradOptions& options, const Model& model, const Program& program)
      : writer_(writer), options_(options), model_(model), program_(program), rate_(find_or_add_rate()) {
    if (options.optimizer != Optimizer::adamw && !model.inputs.contains("step")) return;
    writer.set_stem("correction");
    writer.set_common_keys({{"compute_dtype", "float64"}});
    const Json step = count_steps();
    if (options.optimizer == Optimizer::adamw) {
      corrections_ = write_bias_corrections(writer, step, rate_, options.beta1, options.beta2);
      if (options.weight_decay != 0) decay_factor_ = write_decay_factor(writer, rate_, options.weight_decay);
    }
    writer.set_common_keys(Json::object());
  }

  void step(const std::string& name, const Json& gradient) {
    writer_.set_stem(name + ".update");
    const StateUpdate update_state = [&](const std::string& role, const auto& next) {
      const std::string state = add_state(name, role);
      return update(state, next(state));
    };
    update(name, options_.optimizer == Optimizer::sgd
                     ? write_sgd(writer_, name, gradient, sgd_terms(), update_state)
                     : write_adamw(writer_, name, gradient, adamw_terms(), update_state));
  }

 private:
  const Shape* shape_of(const std::string& name) const {
    const auto tensor = std::ranges::find(program_.tensors, name, &NamedValue::name);
    return tensor != program_.tensors.end() ? &program_[tensor->value].shape : nullptr;
  }

  /// A tensor of the graph as a scalar, which changes no rank where it is broadcast.
  Json own_scalar(const std::string& name) {
    if (element_count(*shape_of(name)) != 1)
      refuse(model_.source, "the optimizer reads the graph's {}, which must have one element", quote(name));
    writer_.set_stem(name);
    return shape_of(name)->empty() ? Json(name) : writer_.apply("reshape", {name}, {{"shape", Json::array()}});
  }

  Json find_or_add_rate() {
    if (shape_of("learning_rate") == nullptr) {
      const Json precision = writer_.document()["compute_dtype"];
      return add_input("learning_rate", {{"shape", Json::array()}, {"dtype", precision}, {"host", true}},
                       options_.learning_rate);
    }
    if (options_.learning_rate != GradOptions{}.learning_rate)
      refuse("learning rate", R"(the graph has its own "learning_rate", which the optimizer uses)");
    return own_scalar("learning_rate");
  }

  /// Advances the input "step", which holds the number of steps before this one. Returns this step's number, from 1.
  Json count_steps() {
    if (!model_.inputs.contains("step")) {
      const std::string before = add_input("step", {{"shape", Json::array()}, {"dtype", "float64"}}, 0);
      return update(before, writer_.apply("add", {before, 1}));
    }
    const TensorSpec& spec = model_.inputs.at("step");
    const bool is_counter = !spec.host && !spec.value && element_count(*shape_of("step")) == 1 && spec.init &&
                            (is_integer(*spec.dtype) || spec.dtype == DType::float64);
    if (is_counter && !model_.updates("step")) update("step", writer_.apply("add", {"step", 1}));
    if (options_.optimizer != Optimizer::adamw) return nullptr;
    if (!is_counter) {
      refuse(spec.place,
             R"(AdamW counts its steps in "step", which must be one int32, int64 or float64 on the device, )"
             R"(with "init": {{"constant": 0}})");
    }
    return writer_.apply("add", {own_scalar("step"), 1});
  }

  static Json unless_zero(double term) { return term != 0 ? Json(term) : Json(); }

  SgdTerms sgd_terms() const { return {rate_, unless_zero(options_.weight_decay), unless_zero(options_.momentum)}; }

  AdamWTerms adamw_terms() const {
    return {{options_.beta1, 1 - options_.beta1},
            {options_.beta2, 1 - options_.beta2},
            options_.epsilon,
            corrections_,
            decay_factor_};
  }

  std::string claimed(const std::string& name) {
    if (!writer_.claim(name))
      refuse(model_.source, "the optimizer needs the name {}, which the graph uses", quote(name));
    return name;
  }

  std::string add_input(const std::string& name, Json spec, double initial) {
    spec["init"] = {{"constant", initial}};
    writer_.document()["inputs"][claimed(name)] = std::move(spec);
    return name;
  }

  std::string add_state(const std::string& parameter, const std::string& role) {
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

  NodeWriter& writer_;
  const GradOptions& options_;
  const Model& model_;
  const Program& program_;
  Json rate_;
  BiasCorrections corrections_{};
  Json decay_factor_;
};

}  // namespace

void write_optimizer(NodeWriter& writer, const std::vector<std::pair<std::string, Json>>& gradients,
                     const GradOptions& options, const Model& model, const Program& program) {
  check_options(options);
  Updater updater(writer, options, model, program);
  for (const auto& [name, gradient] : gradients) updater.step(name, gradient);
}

}  // namespace normrun
