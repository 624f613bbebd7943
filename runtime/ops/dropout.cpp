#include "base/dtype.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

Value generator_state(const NodeContext& node, const char* port) {
  const Value value = node.scalar(port);
  if (node.tensor(port) == nullptr || value.dtype() != DType::int64)
    node.refuse(port, "it must be an int64 tensor, not {}",
                node.tensor(port) != nullptr ? name_of(value.dtype()) : "a number");
  return value;
}

void advance_offset(NodeContext& node) {
  const InPrecision whole(node.builder(), DType::int64);
  node.output_moved("next_offset", node.input("offset") + 1, true);
}

void lower_dropout(NodeContext& node) {
  Builder& builder = node.builder();
  const auto p = node.attribute<double>("p");
  if (p < 0 || p >= 1) node.refuse("p", "{} is no probability of dropping: it must be 0 or more, and less than 1", p);
  const Value x = node.input("x");
  const Value mask =
      builder.random(x.shape(), generator_state(node, "seed"), generator_state(node, "offset"), std::floor(p * 0x1p32));
  node.output_moved("mask", mask, true);
  node.output("y", where(mask, x * (1 / (1 - p)), 0));
  advance_offset(node);
}

void lower_uniform(NodeContext& node) {
  Builder& builder = node.builder();
  const Value y = builder.uniform(node.full_shape(), generator_state(node, "seed"), generator_state(node, "offset"));
  node.output_moved("y", y, true);
  advance_offset(node);
}

}  // namespace

std::vector<Op> dropout_ops() {
  return {
      {{.name = "dropout",
        .summary = "Zeroes each element with probability `p`, and divides the rest by 1 - p. `mask` is 1 where kept.",
        .inputs = {{"x"}, {"seed"}, {"offset"}},
        .outputs = {"y", "mask", "next_offset"},
        .attributes = {{"p", AttributeType::number, {}, true}}},
       lower_dropout},
      {{.name = "uniform",
        .summary =
            "Random float32 values in [0, 1): the top 24 bits of the word that `dropout` draws for each element.",
        .inputs = {{"seed"}, {"offset"}},
        .outputs = {"y", "next_offset"},
        .attributes = {{"shape", AttributeType::shape, {}, true}}},
       lower_uniform},
  };
}

}  // namespace normrun
