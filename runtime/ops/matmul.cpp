#include "base/dtype.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

Value matrices(const NodeContext& node, const char* port) {
  const Value value = node.input(port);
  if (value.rank() < 2) node.refuse(port, "shape {} must have rank 2 or more", node.describe(value.shape()));
  return value;
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

/// The dtype that the graph gives both operands, if it gives one.
std::optional<DType> declared_dtype(const NodeContext& node) {
  const LoweredTensor& a = *node.tensor("a");
  const LoweredTensor& b = *node.tensor("b");
  if (a.declared && b.declared && a.value.dtype() != b.value.dtype()) {
    node.refuse("b", "its dtype {} differs from a's dtype {}; convert one with identity", name_of(b.value.dtype()),
                name_of(a.value.dtype()));
  }
  return a.declared ? a.value.dtype() : b.declared ? std::optional(b.value.dtype()) : std::nullopt;
}

/// The operand in a dtype that libraries multiply, with all of the batch axes or none.
Value prepared(const NodeContext& node, const char* port, const Shape& batch) {
  Builder& builder = node.builder();
  Value value = node.input(port);
  const std::optional<DType> declared = declared_dtype(node);
  if (declared && !node.tensor(port)->declared) value = builder.cast(value, *declared);

  Shape shape = value.shape();
  const Size own_batches = element_count(batch_of(shape));
  if (own_batches != 1 && own_batches != element_count(batch)) {
    shape.erase(shape.begin(), shape.end() - 2);
    shape.insert(shape.begin(), batch.begin(), batch.end());
    value = builder.expand(value, shape);
  }
  DType dtype = builder.precision();
  // bfloat16 holds every value of the one-byte dtypes.
  if (declared && dtype == DType::float32 && bytes_of(*declared) <= 2)
    dtype = bytes_of(*declared) == 2 ? *declared : DType::bfloat16;
  return value.dtype() == dtype ? value : builder.cast(value, dtype);
}

void matmul(NodeContext& node) {
  const Shape a = matrices(node, "a").shape();
  const Shape b = matrices(node, "b").shape();
  if (a.back() != b.end()[-2]) {
    node.refuse("b", "shape {} does not fit a's shape {}: it needs as many rows as a has columns", node.describe(b),
                node.describe(a));
  }
  const std::optional<Shape> batch = broadcast(batch_of(a), batch_of(b));
  if (!batch)
    node.refuse("b", "the batch axes of shape {} do not broadcast with those of a's shape {}", node.describe(b),
                node.describe(a));
  Shape shape = *batch;
  shape.insert(shape.end(), {a.end()[-2], b.back()});

  const Value left = prepared(node, "a", *batch);
  Value y = node.builder().matmul(left, prepared(node, "b", *batch), shape).named("product") * node.scalar("alpha");
  const Value beta = node.scalar("beta");
  if (const MaybeValue c = node.find("c")) {
    if (broadcast(c->shape(), shape) != shape)
      node.refuse("c", "shape {} does not broadcast to the product's shape {}", node.describe(c->shape()),
                  node.describe(shape));
    if (beta.literal() != 0.0) y = y + (beta.literal() == 1.0 ? *c : *c * beta);
  }
  node.output("y", y);
}

}  // namespace

std::vector<Op> matmul_ops() {
  return {{{.name = "matmul",
            .summary = "alpha * a @ b + beta * c, over the last two axes.",
            .inputs = {{"a"}, {"b"}, optional_port("c"), {"alpha", false, 1.0}, {"beta", false, 1.0}},
            .outputs = {"y"}},
           matmul}};
}

}  // namespace normrun
