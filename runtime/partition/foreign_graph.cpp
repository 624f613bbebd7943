#include "partition/foreign_graph.hpp"

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "compiler/fusion/locator.hpp"
#include "graph/reader.hpp"
#include "ops/lower.hpp"
#include "ops/op.hpp"

namespace normrun::partition {
namespace {

std::int64_t elements_of(const Program& program, ValueId value) {
  return element_count(program[value].shape).value(program.largest_sizes());
}

/// Sets the kind and the facts that follow from the primitives of an op's graph.
void classify(const Program& program, OpGraph& graph) {
  const auto is_tensor = [](const Binding& binding) { return binding.role == Binding::Role::input && !binding.host; };
  graph.kind = std::ranges::any_of(program.bindings, is_tensor) ? OpKind::pointwise : OpKind::constant;
  for (const Binding& binding : program.bindings) {
    const auto is_product = [](const Size& size) { return size.symbols().size() > 1; };
    graph.hides_symbols |= is_tensor(binding) && std::ranges::any_of(binding.shape, is_product);
  }
  for (ValueId value = 0; value < count_of(program.instructions); ++value) {
    const Instruction& instruction = program[value];
    const Primitive primitive = instruction.primitive;
    if (primitive == Primitive::matmul) {
      graph.kind = OpKind::product;
      graph.rows = elements_of(program, value) / instruction.shape.back().value(program.largest_sizes());
    } else if (instruction.is_library_call() || primitive == Primitive::scatter)
      refuse("", "it takes a kernel of its own");
    if (primitive == Primitive::scatter_add) graph.kind = OpKind::standalone;
    graph.is_random |= primitive == Primitive::random;
    if (primitive == Primitive::concat && count_of(instruction.operands) > max_concat_parts)
      refuse("", "it joins more than {} parts", max_concat_parts);
    graph.is_slice |= primitive == Primitive::slice;
    if (primitive == Primitive::concat && graph.kind == OpKind::pointwise) {
      graph.kind = OpKind::join;
      graph.joined_axis = instruction.axes[0];
    }
    if (primitive != Primitive::reduce) continue;
    if (elements_of(program, instruction.operands[0]) > std::max(graph.reduced_elements, elements_of(program, value))) {
      graph.kind = OpKind::reduction;
      graph.reduced_elements = elements_of(program, instruction.operands[0]);
      graph.reduced_axes = instruction.axes;
    }
  }
}

OpGraph read_op_graph(const Json& document) {
  OpGraph graph{document};
  try {
    const Model model = read_model(document, "its graph", all_ops());
    const Program program = lower_in_general(model);
    if (!std::ranges::all_of(program.symbols, &Symbol::is_free))
      refuse("", "its dynamic sizes depend on each other, so each would need a plan of its own");
    classify(program, graph);
    graph.needs_float64 = graph_precision(model) == DType::float64;
    const auto ops = map_to_vector(model.nodes, [](const Node& node) { return node.op->name; });
    graph.is_reshape = ops == std::vector<std::string>{"reshape"};
    // With given statistics it reduces nothing, and is a norm all the same.
    if (contains(ops, "batchnorm_inference")) {
      graph.kind = OpKind::reduction;
      graph.reduced_elements = elements_of(program, program.bindings.back().value);
    }
  } catch (const Error& error) {
    graph.kind = OpKind::opaque;
    graph.refusal = error.what();
  }
  return graph;
}

ForeignTensor read_foreign_tensor(const Json& entry) {
  ForeignTensor tensor;
  if (entry.is_null()) return tensor;
  tensor.shape = entry.at("shape").get<Extents>();
  tensor.strides = entry.value("strides", contiguous_strides(*tensor.shape));
  // A dtype that graphs lack is only ever counted, among the tensors of opaque ops.
  tensor.dtype = find_dtype(entry.at("dtype").get<std::string>()).value_or(DType::float32);
  tensor.order = entry.value("order", indices(0, count_of(*tensor.shape)));
  tensor.is_image = entry.value("is_image", false);
  tensor.is_matrix = entry.value("is_matrix", false);
  return tensor;
}

ForeignOp read_foreign_op(const Json& entry, const std::vector<std::shared_ptr<const OpGraph>>& graphs) {
  ForeignOp op;
  op.name = entry.at("name");
  op.reads = entry.at("reads").get<std::vector<TensorId>>();
  op.results = entry.at("results").get<std::vector<TensorId>>();
  op.device = entry.value("device", "");
  op.is_view = entry.value("is_view", false) && !op.reads.empty();
  op.mutates = entry.value("mutates", false);
  op.is_inlined = entry.value("is_inlined", false);
  op.refusal = entry.value("refusal", "");
  if (!entry.contains("graph")) return op;

  op.graph = graphs.at(entry.at("graph"));
  op.ports = entry.at("ports");
  op.refusal = op.graph->refusal;
  op.kind = op.is_view && op.graph->kind == OpKind::pointwise ? OpKind::view : op.graph->kind;
  if (op.kind != OpKind::opaque && entry.value("is_standalone", false)) op.kind = OpKind::standalone;
  for (const TensorId read : op.reads) {
    for (const auto& [name, spec] : op.graph->document.at("inputs").items()) {
      if (!spec.value("host", false) && op.ports.contains(name) && op.ports.at(name) == read)
        append_once(op.operands, read);
    }
  }
  return op;
}

}  // namespace

std::int64_t ForeignTensor::bytes() const {
  if (!shape) return 0;
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < shape->size(); ++axis) count *= strides[axis] != 0 ? (*shape)[axis] : 1;
  return bytes_of(dtype, count);
}

TensorId ForeignGraph::base_of(TensorId tensor) const {
  while (producer_of(tensor).is_view) tensor = producer_of(tensor).reads[0];
  return tensor;
}

Ops ForeignGraph::readers_through_views(TensorId tensor) const {
  Ops readers;
  for (const OpId reader : tensors[tensor].readers) {
    if (!ops[reader].is_view) readers.insert(reader);
    if (!ops[reader].is_view || ops[reader].reads[0] != tensor) continue;
    for (const TensorId view : ops[reader].results) readers.merge(readers_through_views(view));
  }
  return readers;
}

std::int64_t ForeignGraph::stored_bytes(TensorId tensor) const {
  return producer_of(base_of(tensor)).kind == OpKind::constant ? 0 : tensors[tensor].bytes();
}

std::vector<TensorId> ForeignGraph::inputs_of(const Ops& part) const {
  std::vector<TensorId> inputs;
  for (const OpId op : part) {
    for (const TensorId operand : ops[op].operands) {
      if (!part.contains(tensors[operand].producer)) append_once(inputs, operand);
    }
  }
  return inputs;
}

ForeignGraph read_foreign_graph(const Json& document) {
  const auto graphs = map_to_vector(
      document.at("graphs"), [](const Json& graph) { return std::make_shared<const OpGraph>(read_op_graph(graph)); });
  ForeignGraph graph{map_to_vector(document.at("tensors"), read_foreign_tensor),
                     map_to_vector(document.at("ops"), [&](const Json& op) { return read_foreign_op(op, graphs); })};
  for (OpId op = 0; op < count_of(graph.ops); ++op) {
    graph.ops[op].epoch = (op == 0 ? 0 : graph.ops[op - 1].epoch) + (graph.ops[op].mutates ? 1 : 0);
    for (const TensorId read : graph.ops[op].reads) {
      ensure(graph.tensors.at(read).producer >= 0, "a front end lists producers before their readers");
      graph.tensors[read].readers.insert(op);
    }
    for (const TensorId result : graph.ops[op].results) graph.tensors.at(result).producer = op;
  }
  return graph;
}

}  // namespace normrun::partition
