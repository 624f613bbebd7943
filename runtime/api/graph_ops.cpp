// Written by `make generate` from the op table in runtime/ops. Do not edit.
// clang-format off
#include "api/graph_state.hpp"
#include "graph/numbers.hpp"

namespace normrun {

DbnWeightResult Graph::dbn_weight(Tensor dy, Tensor x, Tensor scale, Tensor mean, Tensor inv_variance) {
  const auto results = state_->add_node("dbn_weight", {dy, x, scale, mean, inv_variance});
  return {results[0], results[1], results[2], results[3], results[4]};
}

Sums Graph::genstats(Tensor x) {
  const auto results = state_->add_node("genstats", {x});
  return {results[0], results[1], results[2]};
}

Tensor Graph::add(Port a, Port b) {
  return state_->add_node("add", {a, b})[0];
}

Tensor Graph::sub(Port a, Port b) {
  return state_->add_node("sub", {a, b})[0];
}

Tensor Graph::mul(Port a, Port b) {
  return state_->add_node("mul", {a, b})[0];
}

Tensor Graph::div(Port a, Port b) {
  return state_->add_node("div", {a, b})[0];
}

Tensor Graph::floor_div(Port a, Port b) {
  return state_->add_node("floor_div", {a, b})[0];
}

Tensor Graph::mod(Port a, Port b) {
  return state_->add_node("mod", {a, b})[0];
}

Tensor Graph::pow(Port a, Port b) {
  return state_->add_node("pow", {a, b})[0];
}

Tensor Graph::min(Port a, Port b) {
  return state_->add_node("min", {a, b})[0];
}

Tensor Graph::max(Port a, Port b) {
  return state_->add_node("max", {a, b})[0];
}

Tensor Graph::gt(Port a, Port b) {
  return state_->add_node("gt", {a, b})[0];
}

Tensor Graph::ge(Port a, Port b) {
  return state_->add_node("ge", {a, b})[0];
}

Tensor Graph::lt(Port a, Port b) {
  return state_->add_node("lt", {a, b})[0];
}

Tensor Graph::le(Port a, Port b) {
  return state_->add_node("le", {a, b})[0];
}

Tensor Graph::eq(Port a, Port b) {
  return state_->add_node("eq", {a, b})[0];
}

Tensor Graph::ne(Port a, Port b) {
  return state_->add_node("ne", {a, b})[0];
}

Tensor Graph::identity(Tensor x) {
  return state_->add_node("identity", {x})[0];
}

Tensor Graph::neg(Tensor x) {
  return state_->add_node("neg", {x})[0];
}

Tensor Graph::abs(Tensor x) {
  return state_->add_node("abs", {x})[0];
}

Tensor Graph::sqrt(Tensor x) {
  return state_->add_node("sqrt", {x})[0];
}

Tensor Graph::rsqrt(Tensor x) {
  return state_->add_node("rsqrt", {x})[0];
}

Tensor Graph::reciprocal(Tensor x) {
  return state_->add_node("reciprocal", {x})[0];
}

Tensor Graph::exp(Tensor x) {
  return state_->add_node("exp", {x})[0];
}

Tensor Graph::log(Tensor x) {
  return state_->add_node("log", {x})[0];
}

Tensor Graph::exp2(Tensor x) {
  return state_->add_node("exp2", {x})[0];
}

Tensor Graph::log2(Tensor x) {
  return state_->add_node("log2", {x})[0];
}

Tensor Graph::sin(Tensor x) {
  return state_->add_node("sin", {x})[0];
}

Tensor Graph::cos(Tensor x) {
  return state_->add_node("cos", {x})[0];
}

Tensor Graph::round(Tensor x) {
  return state_->add_node("round", {x})[0];
}

Tensor Graph::floor(Tensor x) {
  return state_->add_node("floor", {x})[0];
}

Tensor Graph::ceil(Tensor x) {
  return state_->add_node("ceil", {x})[0];
}

Tensor Graph::erf(Tensor x) {
  return state_->add_node("erf", {x})[0];
}

Tensor Graph::softplus(Tensor x) {
  return state_->add_node("softplus", {x})[0];
}

Tensor Graph::clamp(Tensor x, Port min, Port max) {
  return state_->add_node("clamp", {x, min, max})[0];
}

Tensor Graph::where(Tensor condition, Port a, Port b) {
  return state_->add_node("where", {condition, a, b})[0];
}

Tensor Graph::all_reduce(Tensor x) {
  return state_->add_node("all_reduce", {x})[0];
}

Tensor Graph::relu(Tensor x) {
  return state_->add_node("relu", {x})[0];
}

Tensor Graph::relu_backward(Tensor dy, Tensor x) {
  return state_->add_node("relu_backward", {dy, x})[0];
}

Tensor Graph::silu(Tensor x) {
  return state_->add_node("silu", {x})[0];
}

Tensor Graph::silu_backward(Tensor dy, Tensor x) {
  return state_->add_node("silu_backward", {dy, x})[0];
}

Tensor Graph::sigmoid(Tensor x) {
  return state_->add_node("sigmoid", {x})[0];
}

Tensor Graph::sigmoid_backward(Tensor dy, Tensor x) {
  return state_->add_node("sigmoid_backward", {dy, x})[0];
}

Tensor Graph::tanh(Tensor x) {
  return state_->add_node("tanh", {x})[0];
}

Tensor Graph::tanh_backward(Tensor dy, Tensor x) {
  return state_->add_node("tanh_backward", {dy, x})[0];
}

Tensor Graph::hardswish(Tensor x) {
  return state_->add_node("hardswish", {x})[0];
}

Tensor Graph::hardswish_backward(Tensor dy, Tensor x) {
  return state_->add_node("hardswish_backward", {dy, x})[0];
}

MomentsResult Graph::moments(Tensor x, const MomentsOptions& options) {
  Json node = Json::object();
  if (!options.axes.empty()) node["axes"] = options.axes;
  node["keepdims"] = options.keepdims;
  node["correction"] = options.correction;
  const auto results = state_->add_node("moments", {x}, node);
  return {results[0], results[1]};
}

Tensor Graph::size(Tensor x, const SizeOptions& options) {
  Json node = Json::object();
  if (!options.axes.empty()) node["axes"] = options.axes;
  return state_->add_node("size", {x}, node)[0];
}

Tensor Graph::iota(const Dims& shape, const IotaOptions& options) {
  Json node = Json::object();
  node["shape"] = normrun::to_json(shape);
  node["axis"] = options.axis;
  return state_->add_node("iota", {}, node)[0];
}

Tensor Graph::reshape(Tensor x, const Dims& shape) {
  Json node = Json::object();
  node["shape"] = normrun::to_json(shape);
  return state_->add_node("reshape", {x}, node)[0];
}

Tensor Graph::transpose(Tensor x, const std::vector<int>& perm) {
  Json node = Json::object();
  node["perm"] = perm;
  return state_->add_node("transpose", {x}, node)[0];
}

Tensor Graph::slice(Tensor x, std::int64_t axis, const SliceOptions& options) {
  Json node = Json::object();
  node["axis"] = axis;
  node["start"] = options.start;
  if (options.stop) node["stop"] = normrun::to_json(*options.stop);
  node["step"] = options.step;
  return state_->add_node("slice", {x}, node)[0];
}

Tensor Graph::concat(const std::vector<Tensor>& parts, std::int64_t axis) {
  Json node = Json::object();
  node["axis"] = axis;
  return state_->add_node("concat", {parts.begin(), parts.end()}, node)[0];
}

Tensor Graph::expand(Tensor x, const Dims& shape) {
  Json node = Json::object();
  node["shape"] = normrun::to_json(shape);
  return state_->add_node("expand", {x}, node)[0];
}

Tensor Graph::gather(Tensor x, Tensor indices, const GatherOptions& options) {
  Json node = Json::object();
  node["axis"] = options.axis;
  return state_->add_node("gather", {x, indices}, node)[0];
}

Tensor Graph::take_along(Tensor x, Tensor indices, const TakeAlongOptions& options) {
  Json node = Json::object();
  node["axis"] = options.axis;
  return state_->add_node("take_along", {x, indices}, node)[0];
}

Tensor Graph::scatter(Tensor x, Tensor indices, Port values, const ScatterOptions& options) {
  Json node = Json::object();
  node["unique"] = options.unique;
  return state_->add_node("scatter", {x, indices, values}, node)[0];
}

Tensor Graph::scatter_add(Tensor x, Tensor indices, Port values) {
  return state_->add_node("scatter_add", {x, indices, values})[0];
}

Tensor Graph::rope(Tensor x, Tensor cos, Tensor sin, const RopeOptions& options) {
  Json node = Json::object();
  node["interleaved"] = options.interleaved;
  return state_->add_node("rope", {x, cos, sin}, node)[0];
}

Tensor Graph::softmax(Tensor x, const SoftmaxOptions& options) {
  Json node = Json::object();
  node["axis"] = options.axis;
  return state_->add_node("softmax", {x}, node)[0];
}

Tensor Graph::log_softmax(Tensor x, const LogSoftmaxOptions& options) {
  Json node = Json::object();
  node["axis"] = options.axis;
  return state_->add_node("log_softmax", {x}, node)[0];
}

Tensor Graph::cross_entropy(Tensor logits, Tensor target, const CrossEntropyOptions& options) {
  Json node = Json::object();
  node["ignore_index"] = options.ignore_index;
  node["label_smoothing"] = options.label_smoothing;
  node["reduction"] = options.reduction;
  return state_->add_node("cross_entropy", {logits, target}, node)[0];
}

Tensor Graph::argmax(Tensor x, const ArgmaxOptions& options) {
  Json node = Json::object();
  node["axis"] = options.axis;
  node["keepdims"] = options.keepdims;
  return state_->add_node("argmax", {x}, node)[0];
}

Tensor Graph::argmin(Tensor x, const ArgminOptions& options) {
  Json node = Json::object();
  node["axis"] = options.axis;
  node["keepdims"] = options.keepdims;
  return state_->add_node("argmin", {x}, node)[0];
}

Tensor Graph::max_pool(Tensor x, const std::vector<int>& kernel, const MaxPoolOptions& options) {
  Json node = Json::object();
  node["kernel"] = kernel;
  if (!options.stride.empty()) node["stride"] = options.stride;
  if (!options.padding.empty()) node["padding"] = options.padding;
  return state_->add_node("max_pool", {x}, node)[0];
}

Tensor Graph::avg_pool(Tensor x, const std::vector<int>& kernel, const AvgPoolOptions& options) {
  Json node = Json::object();
  node["kernel"] = kernel;
  if (!options.stride.empty()) node["stride"] = options.stride;
  if (!options.padding.empty()) node["padding"] = options.padding;
  return state_->add_node("avg_pool", {x}, node)[0];
}

Tensor Graph::upsample(Tensor x, const std::vector<int>& scale) {
  Json node = Json::object();
  node["scale"] = scale;
  return state_->add_node("upsample", {x}, node)[0];
}

Tensor Graph::pad(Tensor x, std::int64_t axis, const PadOptions& options) {
  Json node = Json::object();
  node["axis"] = axis;
  node["before"] = options.before;
  node["after"] = options.after;
  node["value"] = number_to_json(options.value);
  return state_->add_node("pad", {x}, node)[0];
}

QuantizeResult Graph::quantize(Tensor x, DType dtype, Port global_scale, const QuantizeOptions& options) {
  Json node = Json::object();
  node["dtype"] = normrun::to_json(dtype);
  if (options.block) node["block"] = *options.block;
  node["axis"] = options.axis;
  node["scale_dtype"] = normrun::to_json(options.scale_dtype);
  node["power_of_two"] = options.power_of_two;
  node["min_amax"] = options.min_amax;
  const auto results = state_->add_node("quantize", {x, global_scale}, node);
  return {results[0], results[1]};
}

Tensor Graph::dequantize(Tensor x, Tensor scale, Port global_scale, const DequantizeOptions& options) {
  Json node = Json::object();
  node["axis"] = options.axis;
  if (options.block) node["block"] = *options.block;
  return state_->add_node("dequantize", {x, scale, global_scale}, node)[0];
}

DropoutResult Graph::dropout(Tensor x, Tensor seed, Tensor offset, double p) {
  Json node = Json::object();
  node["p"] = p;
  const auto results = state_->add_node("dropout", {x, seed, offset}, node);
  return {results[0], results[1], results[2]};
}

UniformResult Graph::uniform(Tensor seed, Tensor offset, const Dims& shape) {
  Json node = Json::object();
  node["shape"] = normrun::to_json(shape);
  const auto results = state_->add_node("uniform", {seed, offset}, node);
  return {results[0], results[1]};
}

}  // namespace normrun
