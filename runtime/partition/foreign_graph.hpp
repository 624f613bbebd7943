// A whole model, as a front end hands it over: each op is either a small graph of ours, or opaque.
#pragma once

#include <map>
#include <memory>
#include <normrun/dtype.hpp>
#include <set>

#include "base/json.hpp"
#include "base/size.hpp"

namespace normrun::partition {

using OpId = int;
using TensorId = int;
/// In the graph's order.
using Ops = std::set<OpId>;

enum class OpKind {
  opaque,    ///< Only the host, the framework that the model comes from, can run it.
  constant,  ///< It reads no tensor.
  view,      ///< Its result shares the memory of its operand, so it is free outside an island too.
  pointwise,
  join,       ///< It puts parts of tensors side by side.
  reduction,  ///< Also a whole norm.
  /// The op takes kernels of its own: a window such as pooling's, which would repeat its neighbours' work, or a
  /// scatter.
  standalone,
  product,  ///< Of matrices.
};

/// What passes from one op to another. A size or a tuple is one too, with no shape.
struct ForeignTensor {
  /// At the sizes that the model was traced with.
  std::optional<Extents> shape;
  Extents strides;
  DType dtype = DType::float32;
  /// Its axes as they are to lie in memory where it enters or leaves an island, the outermost first.
  std::vector<int> order;
  /// It is to lie channels-last, whatever its strides were.
  bool is_image = false;
  /// A matrix product reads it, and its rows may have gaps between them.
  bool is_matrix = false;

  OpId producer = -1;
  Ops readers;

  std::int64_t elements() const { return shape ? element_count(*shape) : 0; }
  /// What reading it costs. A broadcast axis is free.
  std::int64_t bytes() const;
};

/// An op's graph, and what lowering has found in it. Equal ops share one.
struct OpGraph {
  Json document;
  OpKind kind = OpKind::opaque;
  /// Why it is opaque after all.
  std::string refusal{};
  bool needs_float64 = false;
  /// Of a reduction: the elements of the largest tensor that it reduces, and that tensor's reduced axes.
  std::int64_t reduced_elements = 0;
  std::vector<int> reduced_axes{};
  /// Of a product: the rows of its result, over all batch axes.
  std::int64_t rows = 0;
  /// Of a join.
  int joined_axis = -1;
  /// Of a view: it shows only a part of its operand, or it shows all of it in the same order.
  bool is_slice = false;
  bool is_reshape = false;
  /// An axis of an operand is a product of symbols, such as batch * tokens, which alone tells neither of them.
  bool hides_symbols = false;
  /// The op draws random numbers. The host would draw others, so only one side may ever compute it.
  bool is_random = false;
};

struct ForeignOp {
  std::string name;
  OpKind kind = OpKind::opaque;
  /// Null unless the front end could translate it.
  std::shared_ptr<const OpGraph> graph;
  /// Why normrun cannot run an op of a sort that it otherwise can.
  std::string refusal;
  /// By the names of its graph's inputs and outputs.
  std::map<std::string, TensorId> ports;
  /// All that must be there before it runs.
  std::vector<TensorId> reads;
  /// Those of `reads` that its graph takes as tensors, and not as host scalars.
  std::vector<TensorId> operands;
  std::vector<TensorId> results;
  /// Where it runs, as `Options::device` spells it.
  std::string device;
  /// Its results share the memory of what it reads first. An opaque op may be a view too.
  bool is_view = false;
  /// It writes into a tensor that it reads.
  bool mutates = false;
  /// How many ops mutate, up to this one and with it. No op may move into another epoch.
  int epoch = 0;
  /// The host computes it inside the kernels of its readers, with no trip through memory.
  bool is_inlined = false;

  /// Whether it moves elements to other places, which may keep it from sharing a norm's kernel.
  bool moves() const { return kind == OpKind::join || (kind == OpKind::view && graph->is_slice); }
};

/// Producers stand before their readers. The model's inputs are results of opaque ops, and an opaque op reads its
/// outputs.
struct ForeignGraph {
  std::vector<ForeignTensor> tensors;
  std::vector<ForeignOp> ops;

  const ForeignOp& producer_of(TensorId tensor) const { return ops[tensors[tensor].producer]; }
  /// Whether the op is the last one, which reads the model's outputs.
  bool is_end(OpId op) const { return op + 1 == std::ssize(ops); }
  /// The tensor whose memory a chain of views looks at.
  TensorId base_of(TensorId tensor) const;
  /// The ops that read the tensor or a view of it, without those views.
  Ops readers_through_views(TensorId tensor) const;
  /// The bytes that reading the tensor takes from memory.
  std::int64_t stored_bytes(TensorId tensor) const;
  /// The tensors that these ops read and do not make, in the order of their first use.
  std::vector<TensorId> inputs_of(const Ops& part) const;
};

/// Reads `{"tensors": [...], "graphs": [...], "ops": [...]}`. Entries have the keys of the structures above, and refer
/// to each other by their places. A front end marks pooling with `is_standalone`. An op whose graph cannot be part of
/// an island becomes opaque.
ForeignGraph read_foreign_graph(const Json& document);

}  // namespace normrun::partition
