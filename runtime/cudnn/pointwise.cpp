#include "cudnn/pointwise.hpp"

#include "base/text.hpp"
#include "cudnn/tensors.hpp"

namespace normrun::cudnn {
namespace {

/// The modes that are one op with the same inputs.
const std::map<std::string, std::string>& plain_modes() {
  static const std::map<std::string, std::string> modes{{"ADD", "add"},
                                                        {"SUB", "sub"},
                                                        {"MUL", "mul"},
                                                        {"DIV", "div"},
                                                        {"POW", "pow"},
                                                        {"MIN", "min"},
                                                        {"MAX", "max"},
                                                        {"CMP_GT", "gt"},
                                                        {"CMP_GE", "ge"},
                                                        {"CMP_LT", "lt"},
                                                        {"CMP_LE", "le"},
                                                        {"CMP_EQ", "eq"},
                                                        {"CMP_NEQ", "ne"},
                                                        {"CEIL", "ceil"},
                                                        {"FLOOR", "floor"},
                                                        {"SIN", "sin"},
                                                        {"COS", "cos"},
                                                        {"IDENTITY", "identity"},
                                                        {"NEG", "neg"},
                                                        {"ABS", "abs"},
                                                        {"SQRT", "sqrt"},
                                                        {"RSQRT", "rsqrt"},
                                                        {"RECIPROCAL", "reciprocal"},
                                                        {"EXP", "exp"},
                                                        {"LOG", "log"},
                                                        {"ERF", "erf"},
                                                        {"TANH_FWD", "tanh"},
                                                        {"TANH_BWD", "tanh_backward"},
                                                        {"SIGMOID_FWD", "sigmoid"},
                                                        {"SIGMOID_BWD", "sigmoid_backward"},
                                                        {"GELU_FWD", "gelu"},
                                                        {"GELU_BWD", "gelu_backward"}};
  return modes;
}

class Mode {
 public:
  Mode(const Field& node, std::vector<Json> inputs, NodeWriter& writer)
      : node_(node),
        mode_(node.at("mode").text()),
        inputs_(std::move(inputs)),
        writer_(writer),
        is_backward_(mode_.ends_with("_BWD")) {}

  Json write() {
    if (plain_modes().contains(mode_)) return writer_.apply(plain_modes().at(mode_), inputs_);
    if (is_activation("GELU_APPROX_TANH")) return activation("gelu", {{"approximate", "tanh"}});
    if (is_activation("RELU")) return relu();
    if (is_activation("SWISH")) return swish();
    if (is_activation("ELU")) return elu();
    if (is_activation("SOFTPLUS")) return softplus();
    if (mode_ == "ADD_SQUARE") return op("add", {input(0), op("mul", {input(1), input(1)})});
    if (mode_ == "TAN") return op("div", {op("sin", inputs_), op("cos", inputs_)});
    if (mode_ == "BINARY_SELECT") return op("where", {input(2), input(0), input(1)});
    if (mode_ == "LOGICAL_NOT") return op("eq", {input(0), 0});
    if (mode_ == "LOGICAL_AND") return op("where", {input(0), op("where", {input(1), 1, 0}), 0});
    if (mode_ == "LOGICAL_OR") return op("where", {input(0), 1, op("where", {input(1), 1, 0})});
    node_.refuse("the POINTWISE mode {} is not supported", quote(mode_));
  }

 private:
  bool is_activation(const std::string& name) const { return mode_ == name + "_FWD" || mode_ == name + "_BWD"; }
  Json op(const char* name, const std::vector<Json>& inputs) { return writer_.apply(name, inputs); }
  Json activation(const std::string& name, const Json& attributes = Json::object()) {
    return writer_.apply(is_backward_ ? name + "_backward" : name, inputs_, attributes);
  }

  const Json& input(std::size_t index) const {
    if (index >= inputs_.size()) node_.refuse("the mode {} needs the input IN_{}", mode_, index);
    return inputs_[index];
  }

  std::optional<double> attribute(const char* key) const {
    return node_.find(key) ? std::optional(read_number(node_.at(key))) : std::nullopt;
  }

  /// Below the lower clip it goes on with the slope, and above the upper one it is flat.
  Json relu() {
    const double lower = attribute("relu_lower_clip").value_or(0);
    const double slope = attribute("relu_lower_clip_slope").value_or(0);
    const std::optional<double> upper = attribute("relu_upper_clip");
    const Json x = input(is_backward_ ? 1 : 0);
    if (lower != 0) inputs_.back() = op("sub", {x, lower});
    Json y = slope == 0 ? activation("relu") : activation("leaky_relu", {{"negative_slope", slope}});
    if (is_backward_) return upper ? op("where", {op("ge", {x, *upper}), 0, y}) : y;
    if (lower != 0) y = op("add", {y, lower});
    return upper ? op("min", {y, *upper}) : y;
  }

  Json swish() {
    const double beta = attribute("swish_beta").value_or(1);
    if (beta == 1) return activation("silu");
    const Json scaled = op("mul", {input(is_backward_ ? 1 : 0), beta});
    return is_backward_ ? op("silu_backward", {input(0), scaled}) : op("mul", {input(0), op("sigmoid", {scaled})});
  }

  Json elu() {
    const double alpha = attribute("elu_alpha").value_or(1);
    const Json& x = input(is_backward_ ? 1 : 0);
    const Json slope = op("mul", {op("exp", {op("min", {x, 0})}), alpha});
    const Json below_zero = is_backward_ ? op("mul", {input(0), slope}) : op("sub", {slope, alpha});
    return op("where", {op("gt", {x, 0}), input(0), below_zero});
  }

  Json softplus() {
    const double beta = attribute("softplus_beta").value_or(1);
    const Json scaled = op("mul", {input(is_backward_ ? 1 : 0), beta});
    return is_backward_ ? op("mul", {input(0), op("sigmoid", {scaled})}) : op("div", {op("softplus", {scaled}), beta});
  }

  const Field& node_;
  std::string mode_;
  std::vector<Json> inputs_;
  NodeWriter& writer_;
  bool is_backward_;
};

}  // namespace

Json write_pointwise(const Field& node, const std::vector<Json>& inputs, NodeWriter& writer) {
  return Mode(node, inputs, writer).write();
}

}  // namespace normrun::cudnn
