#include "partition/island_graph.hpp"

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "graph/model.hpp"
#include "partition/island_symbols.hpp"

namespace normrun::partition {
namespace {

void declare_strides(Json& spec, const Json& shape, const std::vector<int>& order) {
  std::vector<Json> stride{1};
  for (const int axis : reversed(order)) {
    spec["strides"][axis] = stride;
    append_all(stride, factors_of_size(shape[axis]));
  }
}

/// Adds the keys which say that a dense tensor's axes lie in this order.
void declare_order(Json& spec, const Json& shape, const std::vector<int>& order) {
  const int rank = count_of(order);
  std::vector<int> channels_last = indices(0, rank);
  if (rank > 1) std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
  if (std::ranges::is_sorted(order) || (order != channels_last && contains(shape, -1))) {
    if (rank > 2) spec["layout"] = "contiguous";
  } else if (order == channels_last) {
    spec["layout"] = "channels_last";
  } else {
    declare_strides(spec, shape, order);
  }
}

/// cuBLAS's fast kernels need aligned rows. So long rows that are not, as BERT's 30,522 logits, are padded to cache
/// lines.
void align_rows(Json& spec, Json shape, const ForeignTensor& tensor) {
  constexpr std::int64_t shortest_padded = 1024;
  constexpr std::int64_t cache_line = 128;
  if (!tensor.is_matrix || tensor.order.size() < 2 || contains(shape, -1)) return;
  Json& row = shape[tensor.order.back()];
  if (!row.is_number() || row < shortest_padded || bytes_of(tensor.dtype, row.get<std::int64_t>()) % 16 == 0) return;
  row = round_up(row.get<std::int64_t>(), cache_line / bytes_of(tensor.dtype));
  spec.erase("layout");
  declare_strides(spec, shape, tensor.order);
}

class IslandWriter {
 public:
  IslandWriter(const ForeignGraph& graph, const Island& island) : graph_(graph), island_(island) {
    Json defaults = Json::object();
    for (const OpId id : island.ops) {
      const ForeignOp& op = graph.ops[id];
      const Json& document = op.graph->document;
      defaults.update(document.value("symbols", Json::object()));
      if (op.graph->needs_float64) precision_ = DType::float64;
      for (const auto& [port, tensor] : op.ports)
        shapes_[tensor] = document.at(document.at("inputs").contains(port) ? "inputs" : "outputs").at(port).at("shape");
    }
    std::vector<Json> sizes;
    for (const TensorId input : island.inputs) append_all(sizes, shapes_.at(input));
    symbols_.emplace(sizes, defaults);
  }

  IslandGraph write() && {
    document_ = {{"version", graph_version}, {"compute_dtype", name_of(precision_)}, {"nodes", Json::array()}};
    if (!symbols_->declarations().empty()) document_["symbols"] = symbols_->declarations();
    for (const TensorId input : island_.inputs) {
      const std::string name = names_[input] = fmt::format("in{}", ports_.size());
      declare_port("inputs", name, input, 0)["shape"] = symbols_->shape(shapes_.at(input), 0);
    }
    for (const OpId op : island_.ops) write_op(graph_.ops[op]);
    for (int index = 0; index < count_of(island_.outputs); ++index) {
      const TensorId output = island_.outputs[index];
      const std::string name = fmt::format("out{}", index);
      document_["nodes"].push_back({{"op", "identity"}, {"inputs", {names_.at(output)}}, {"outputs", {name}}});
      align_rows(declare_port("outputs", name, output, highest_rank), symbols_->shape(shapes_.at(output), highest_rank),
                 graph_.tensors[output]);
    }
    return {std::move(document_), std::move(ports_)};
  }

 private:
  Json& declare_port(const char* section, const std::string& name, TensorId tensor, int most_unknown) {
    Json& spec = document_[section][name] = {{"dtype", name_of(graph_.tensors[tensor].dtype)}};
    declare_order(spec, symbols_->shape(shapes_.at(tensor), most_unknown), graph_.tensors[tensor].order);
    ports_[name] = tensor;
    return spec;
  }

  /// The island's name for one of an op's inputs. The first use of a host scalar or a constant declares it.
  std::string input_for(const ForeignOp& op, const std::string& port, Json spec) {
    if (spec.contains("value")) {
      std::string name = fmt::format("constant{}", constants_++);
      spec["shape"] = symbols_->shape(spec["shape"], 0);
      document_["inputs"][name] = spec;
      return name;
    }
    const TensorId tensor = op.ports.at(port);
    if (!spec.value("host", false)) return names_.at(tensor);
    const auto [scalar, is_new] = scalar_names_.try_emplace(tensor);
    if (is_new) {
      scalar->second = fmt::format("{}_scalar{}", graph_.tensors[tensor].shape ? "host" : "size", ports_.size());
      spec["dtype"] = name_of(precision_);
      document_["inputs"][scalar->second] = spec;
      ports_[scalar->second] = tensor;
    }
    return scalar->second;
  }

  void write_op(const ForeignOp& op) {
    const Json& document = op.graph->document;
    std::map<std::string, std::string> renamed;
    for (const auto& [port, spec] : document.at("inputs").items()) renamed[port] = input_for(op, port, spec);
    for (Json node : document.at("nodes")) {
      const std::string stem = fmt::format("{}_{}", node["op"].get<std::string>(), document_["nodes"].size());
      for (Json& input : node["inputs"]) input = input.is_string() ? Json(renamed.at(input)) : input;
      int place = 0;
      for (Json& output : node["outputs"]) {
        const std::string name = place++ == 0 ? stem : fmt::format("{}.{}", stem, place);
        if (output.is_string()) output = renamed[output] = name;
      }
      if (node.contains("shape")) node["shape"] = symbols_->shape(node["shape"], node["op"] == "reshape" ? 1 : 0);
      document_["nodes"].push_back(std::move(node));
    }
    // The graph rounds wherever the model does.
    const Json rounded = document.value("intermediates", Json::object());
    for (const auto& [name, spec] : rounded.items()) document_["intermediates"][renamed.at(name)] = spec;
    for (const auto& [port, spec] : document.at("outputs").items()) {
      const std::string& name = names_[op.ports.at(port)] = renamed.at(port);
      const DType dtype = graph_.tensors[op.ports.at(port)].dtype;
      if (op.kind != OpKind::view && dtype != precision_ && dtype != DType::boolean)
        document_["intermediates"][name] = {{"dtype", name_of(dtype)}};
    }
  }

  const ForeignGraph& graph_;
  const Island& island_;
  DType precision_ = DType::float32;
  /// In the model's symbols.
  std::map<TensorId, Json> shapes_;
  std::optional<IslandSymbols> symbols_;
  Json document_;
  std::map<std::string, TensorId> ports_;
  std::map<TensorId, std::string> names_;
  std::map<TensorId, std::string> scalar_names_;
  int constants_ = 0;
};

}  // namespace

IslandGraph graph_of(const ForeignGraph& graph, const Island& island) {
  if (island.inputs.empty()) refuse("", "it reads no tensor");
  return IslandWriter(graph, island).write();
}

}  // namespace normrun::partition
