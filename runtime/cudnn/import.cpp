#include "cudnn/import.hpp"

#include "base/algorithms.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "cudnn/block_scale.hpp"
#include "cudnn/pointwise.hpp"
#include "cudnn/tensors.hpp"
#include "cudnn/views.hpp"
#include "graph/model.hpp"

namespace normrun::cudnn {
namespace {

using Ports = std::vector<std::pair<std::string, Field>>;
using Names = std::map<std::string, std::string>;

/// The tags that are one op.
const Names& plain_tags() {
  static const Names tags{{"LAYER_NORM", "layernorm"},       {"LAYER_NORM_BPROP", "layernorm_backward"},
                          {"ADA_LAYER_NORM", "layernorm"},   {"ADA_LAYER_NORM_BPROP", "layernorm_backward"},
                          {"RMS_NORM", "rmsnorm"},           {"RMS_NORM_BPROP", "rmsnorm_backward"},
                          {"INSTANCE_NORM", "instancenorm"}, {"INSTANCE_NORM_BPROP", "instancenorm_backward"},
                          {"BATCHNORM", "batchnorm"},        {"BATCHNORM_INFERENCE", "batchnorm_inference"},
                          {"DBN", "batchnorm_backward"},     {"GENSTATS", "genstats"},
                          {"BN_FINALIZE", "bn_finalize"},    {"MATMUL", "matmul"},
                          {"DBN_WEIGHT", "dbn_weight"}};
  return tags;
}

Json write_reduction(const Field& node, const Tensors& tensors, NodeWriter& writer) {
  static const Names modes{{"ADD", "reduce_sum"},
                           {"AVG", "reduce_mean"},
                           {"MIN", "reduce_min"},
                           {"MAX", "reduce_max"},
                           {"AMAX", "reduce_max"}};
  const std::string& mode = node.at("mode").text();
  if (!modes.contains(mode)) node.refuse("the REDUCTION mode {} is not supported", quote(mode));
  const Extents& dims = tensors.dims(node.at("outputs").at("Y"));
  if (dims.empty()) node.at("outputs").at("Y").refuse("it has no dim, and the axes follow from that");
  std::vector<int> axes = indices(0, count_of(dims));
  std::erase_if(axes, [&](int axis) { return dims[axis] != 1; });
  Json x = tensors.operand(node.at("inputs").at("X"));
  if (mode == "AMAX") x = writer.apply("abs", {x});
  return axes.empty() ? x : writer.apply(modes.at(mode), {x}, {{"axes", axes}});
}

/// The tags that are written in several ops, and have the one result Y.
const auto& composed_tags() {
  static const std::map<std::string, Json (*)(const Field&, const Tensors&, NodeWriter&)> tags{
      {"BLOCK_SCALE_DEQUANTIZE", write_block_dequantize},
      {"CONCATENATE", write_concatenate},
      {"REDUCTION", write_reduction},
      {"RESHAPE", write_reshape},
      {"SLICE", write_slice},
      {"TRANSPOSE", write_transpose}};
  return tags;
}

std::string port_named(const std::string& port) {
  static const Names others{{"PREV_RUNNING_MEAN", "running_mean"},
                            {"PREV_RUNNING_VAR", "running_variance"},
                            {"NEXT_RUNNING_VAR", "next_running_variance"},
                            {"ACCUM_COUNT", "count"},
                            {"C", "y"}};
  return others.contains(port) ? others.at(port) : lowercase(port);
}

Ports ports_of(const Field& node, const char* side) {
  Ports ports = node.at(side).members();
  std::erase_if(ports, [](const auto& port) { return port.second.json().is_null(); });
  return ports;
}

void check_supported(const Field& node) {
  const std::string& tag = node.at("tag").text();
  if (!plain_tags().contains(tag) && !composed_tags().contains(tag) && tag != "POINTWISE" &&
      tag != "BLOCK_SCALE_QUANTIZE") {
    node.refuse("the tag {} is not supported; these are: POINTWISE, BLOCK_SCALE_QUANTIZE, {}, {}", quote(tag),
                join(keys_of(composed_tags())), join(keys_of(plain_tags())));
  }
  if (const auto peers = node.find("peer_stats"); peers && !peers->json().empty())
    node.refuse(R"(peer_stats is not supported; a normrun graph uses "sync")");
  for (const auto& [port, reference] : ports_of(node, "inputs")) {
    if (tag == "MATMUL" && port != "A" && port != "B") reference.refuse("the port {} is not supported", quote(port));
  }
}

/// Version 1 stores all scalars without a name under one key, so only the last of their values is left. On ports of
/// one name, they may have been one scalar.
void check_unnamed_scalars(const std::vector<Field>& nodes, const std::string& source) {
  std::vector<std::string> roles;
  std::vector<std::string> places;
  for (const Field& node : nodes) {
    const bool is_pointwise = node.at("tag").text() == "POINTWISE";
    for (const auto& [port, reference] : ports_of(node, "inputs")) {
      if (!Tensors::key_of(reference).empty()) continue;
      places.push_back(fmt::format("{} of node {}", printable(port), &node - nodes.data()));
      append_once(roles, is_pointwise ? places.back() : port);
    }
  }
  if (roles.size() > 1)
    refuse(source, "the scalars on {} have no names, and overwrote each other when the file was written; name them",
           join(places, " and "));
  if (places.size() > 1) {
    log(LogLevel::warning,
        fmt::format("{}: the scalars on {} have no names, so the file kept one value for all; name them if they differ",
                    source, join(places, " and ")));
  }
}

class Importer {
 public:
  explicit Importer(const Field& root) : tensors_(root), writer_(document_, tensors_.names()) {
    const auto context = root.find("context");
    document_["compute_dtype"] = context && is_double(*context) ? "float64" : "float32";
  }

  Json import(const std::vector<Field>& nodes) && {
    std::set<std::string> produced;
    for (const Field& node : nodes) {
      for (const auto& [port, reference] : ports_of(node, "outputs")) {
        produced.insert(Tensors::key_of(reference));
        tensors_.declare_produced(reference, document_);
      }
    }
    for (const Field& node : nodes) {
      for (const auto& [port, reference] : ports_of(node, "inputs")) {
        if (!produced.contains(Tensors::key_of(reference))) tensors_.declare_input(reference, document_);
      }
      check_reordering(node);
      write_node(node);
      infer_dims(node);
    }
    return std::move(document_);
  }

 private:
  static bool is_double(const Field& owner) {
    return owner.find("compute_data_type") && owner.at("compute_data_type").text() == "DOUBLE";
  }

  /// Only a block's axis tells which way a reordered tensor lies.
  void check_reordering(const Field& node) const {
    for (const char* side : {"inputs", "outputs"}) {
      for (const auto& [port, reference] : ports_of(node, side)) {
        if (port != "scale" && tensors_.is_reordered(reference))
          reference.refuse("F8_128x4 is supported only for the scale of a BLOCK_SCALE node");
      }
    }
  }

  void write_node(const Field& node) {
    Json keys = Json::object();
    if (node.find("name") && !node.at("name").text().empty()) keys["name"] = node.at("name").text();
    if (is_double(node)) keys["compute_dtype"] = "float64";
    writer_.set_common_keys(keys);
    const std::string& tag = node.at("tag").text();
    if (plain_tags().contains(tag)) return write_plain(node, tag);
    if (tag == "BLOCK_SCALE_QUANTIZE") return write_block_quantize(node, tensors_, writer_);

    const auto inputs =
        map_to_vector(ports_of(node, "inputs"), [&](const auto& port) { return tensors_.operand(port.second); });
    const std::string name = tensors_.operand(node.at("outputs").at(tag == "POINTWISE" ? "OUT_0" : "Y"));
    writer_.set_stem(name);
    writer_.name_as(
        tag == "POINTWISE" ? write_pointwise(node, inputs, writer_) : composed_tags().at(tag)(node, tensors_, writer_),
        name);
  }

  void write_plain(const Field& node, const std::string& tag) {
    Json written = {{"op", plain_tags().at(tag)}, {"inputs", Json::object()}, {"outputs", Json::object()}};
    for (const char* side : {"inputs", "outputs"}) {
      for (const auto& [port, reference] : ports_of(node, side))
        written[side][port_named(port)] = tensors_.operand(reference);
    }
    if (tag.find("LAYER_NORM") != std::string::npos || tag.starts_with("RMS_NORM"))
      written["axes"] = normalized_axes(node, tag.starts_with("ADA"));
    writer_.add_node(std::move(written));
  }

  /// Those along which the scale varies, counted from the end.
  std::vector<int> normalized_axes(const Field& node, bool is_adaptive) const {
    const Field scale = node.at("inputs").at("SCALE");
    const Extents& dims = tensors_.dims(scale);
    if (dims.empty()) scale.refuse("it has no dim, and the axes follow from that; write the graph after validate()");
    std::vector<int> axes;
    for (int axis = is_adaptive ? 1 : 0; axis < count_of(dims); ++axis) {
      if (dims[axis] != 1) axes.push_back(axis - count_of(dims));
    }
    return axes.empty() ? std::vector{-1} : axes;
  }

  /// Only a computed scale needs them, and pointwise nodes compute it.
  void infer_dims(const Field& node) {
    if (node.at("tag").text() != "POINTWISE") return;
    Extents dims;
    for (const auto& [port, reference] : ports_of(node, "inputs")) {
      const Extents& own = tensors_.dims(reference);
      if (own.empty() && tensors_.operand(reference).is_string()) return;
      if (dims.size() < own.size()) dims.insert(dims.begin(), own.size() - dims.size(), 1);
      std::transform(own.rbegin(), own.rend(), dims.rbegin(), dims.rbegin(),
                     [](std::int64_t a, std::int64_t b) { return std::max(a, b); });
    }
    tensors_.infer(node.at("outputs").at("OUT_0"), dims);
  }

  Json document_ = {
      {"version", graph_version}, {"inputs", Json::object()}, {"nodes", Json::array()}, {"outputs", Json::object()}};
  Tensors tensors_;
  NodeWriter writer_;
};

}  // namespace

bool is_frontend_graph(const Json& document) {
  return document.is_object() && !document.contains("version") &&
         (document.contains("json_version") || (document.contains("tensors") && document.contains("context")));
}

Json import_graph(const Json& document, const std::string& source) {
  const Field root(document, source);
  if (const auto version = root.find("json_version"); version && version->json().is_string() &&
                                                      !version->text().starts_with("1.") &&
                                                      !version->text().starts_with("2."))
    version->expected("1.0 or 2.0");
  const std::vector<Field> nodes = root.at("nodes").elements();
  std::ranges::for_each(nodes, check_supported);
  check_unnamed_scalars(nodes, source);
  return Importer(root).import(nodes);
}

}  // namespace normrun::cudnn
