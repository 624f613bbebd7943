// The ops that change a tensor's shape: reductions and views.
#include "base/algorithms.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

Op reduction(const char* name, const std::string& what, Reduction kind, bool averages = false) {
  const auto lower = [=](NodeContext& node) {
    const Value x = node.input("x");
    const std::vector<int> axes = node.axes("axes", x.rank()).value_or(indices(0, x.rank()));
    // Along the last axis it may be part of a written-out row norm, and gets the same promise.
    Value y = reduce(kind, x, axes, axes == std::vector{x.rank() - 1});
    if (averages) y = y / count_along(x, axes);
    if (!node.attribute<bool>("keepdims")) {
      std::vector<int> kept = indices(0, x.rank());
      std::erase_if(kept, [&](int axis) { return contains(axes, axis); });
      y = reshape(y, map_to_vector(kept, [&](int axis) { return x.shape()[axis]; }));
    }
    node.output("y", y);
  };
  return {{.name = name,
           .summary = "The " + what + " over `axes` (default: all).",
           .inputs = {{"x"}},
           .outputs = {"y"},
           .attributes = {{"axes", AttributeType::axes}, {"keepdims", AttributeType::flag, true}}},
          lower};
}

void lower_reshape(NodeContext& node) {
  const Value x = node.input("x");
  const Shape given = node.scope().resolve(node.attribute<std::vector<Dim>>("shape"));
  if (std::ranges::count(given, Size(-1)) > 1) node.refuse("shape", "{} has more than one -1", node.describe(given));
  Shape shape = given;
  if (const auto open = std::ranges::find(shape, Size(-1)); open != shape.end()) {
    *open = 1;
    const std::optional<Size> rest = element_count(x.shape()).over(element_count(shape));
    if (!rest)
      node.refuse("shape", "no size for the -1 in {} fits x's shape {}", node.describe(given),
                  node.describe(x.shape()));
    *open = *rest;
  }
  if (element_count(shape) != element_count(x.shape())) {
    node.refuse("shape", "{} has another number of elements than x's shape {}", node.describe(given),
                node.describe(x.shape()));
  }
  node.output_view(reshape(x, shape));
}

void lower_transpose(NodeContext& node) {
  const Value x = node.input("x");
  const std::vector<int> permutation = node.axes("perm", x.rank()).value();
  if (count_of(permutation) != x.rank())
    node.refuse("perm", "it names {} axes, but x has {}", permutation.size(), x.rank());
  node.output_view(node.builder().transpose(x, permutation));
}

}  // namespace

std::vector<Op> shape_ops() {
  return {
      reduction("reduce_sum", "sum", Reduction::sum),
      reduction("reduce_mean", "mean", Reduction::sum, true),
      reduction("reduce_max", "maximum", Reduction::max),
      reduction("reduce_min", "minimum", Reduction::min),
      {{.name = "reshape",
        .summary = "x's elements, in logical order, in `shape`: sizes, symbols and at most one -1.",
        .inputs = {{"x"}},
        .outputs = {"y"},
        .attributes = {{"shape", AttributeType::shape, {}, true}}},
       lower_reshape},
      {{.name = "transpose",
        .summary = "Axis i of y is axis `perm[i]` of x.",
        .inputs = {{"x"}},
        .outputs = {"y"},
        .attributes = {{"perm", AttributeType::axes, {}, true}}},
       lower_transpose},
  };
}

}  // namespace normrun
