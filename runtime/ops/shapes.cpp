// The ops that change a tensor's shape or follow from one: reductions, views, sizes and coordinates.
#include "base/algorithms.hpp"
#include "ops/classes.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

std::vector<int> reduced_axes(const NodeContext& node, Value x) {
  return node.axes("axes", x.rank()).value_or(indices(0, x.rank()));
}

/// A reduction along the last axis may be part of a written-out row norm, so its bits must not depend on the batch.
Value reduce_along(Reduction kind, Value x, const std::vector<int>& axes) {
  return reduce(kind, x, axes, axes == std::vector{x.rank() - 1});
}

/// Drops the reduced axes unless the node has `keepdims`.
Value apply_keepdims(const NodeContext& node, Value reduced, const std::vector<int>& axes) {
  if (node.attribute<bool>("keepdims")) return reduced;
  std::vector<int> kept = indices(0, reduced.rank());
  std::erase_if(kept, [&](int axis) { return contains(axes, axis); });
  return reshape(reduced, map_to_vector(kept, [&](int axis) { return reduced.shape()[axis]; }));
}

Op reduction(const char* name, const std::string& what, Reduction kind, bool averages = false) {
  const auto lower = [=](NodeContext& node) {
    const Value x = node.input("x");
    const std::vector<int> axes = reduced_axes(node, x);
    const Value y = [&] {
      const InPrecision precision(node.builder(), node.precision_of({"x"}));
      return reduce_along(kind, x, axes).named(averages ? "sum" : what);
    }();
    node.output("y", apply_keepdims(node, averages ? y / count_along(x, axes) : y, axes));
  };
  return {{.name = name,
           .summary = "The " + what + " over `axes` (default: all).",
           .inputs = {{"x"}},
           .outputs = {"y"},
           .attributes = {{"axes", AttributeType::axes}, {"keepdims", AttributeType::flag, true}}},
          lower};
}

void lower_moments(NodeContext& node) {
  const Value x = node.input("x");
  const std::vector<int> axes = reduced_axes(node, x);
  const auto correction = node.attribute<double>("correction");
  if (correction < 0) node.refuse("correction", "{} is negative; it must be 0 or more", correction);
  node.output("mean", apply_keepdims(node, reduce_along(Reduction::mean, x, axes), axes));
  Value variance = reduce_along(Reduction::variance, x, axes);
  if (correction != 0) {
    // An empty batch keeps its variance of 0.
    const Value count = count_along(x, axes);
    variance = variance * where(count > 0, count / maximum(count - correction, 0), 1);
  }
  node.output("variance", apply_keepdims(node, variance, axes));
}

void lower_size(NodeContext& node) {
  const Value x = node.input("x");
  const InPrecision whole(node.builder(), DType::int64);
  node.output("y", count_along(x, reduced_axes(node, x)));
}

void lower_iota(NodeContext& node) {
  const Shape shape = node.full_shape();
  const int axis = node.axis(count_of(shape));
  node.output_moved("y", node.builder().broadcast_to(coordinates_along(node.builder(), shape, axis), shape), true);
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
      {{.name = "moments",
        .summary = "The mean and variance over `axes` (default: all). The variance divides by count - `correction`.",
        .inputs = {{"x"}},
        .outputs = {"mean", "variance"},
        .attributes = {{"axes", AttributeType::axes},
                       {"keepdims", AttributeType::flag, true},
                       {"correction", AttributeType::number, 0.0}}},
       lower_moments},
      {{.name = "size",
        .summary = "An int64: the number of elements along `axes` (default: all). It follows the symbols at each run.",
        .inputs = {{"x"}},
        .outputs = {"y"},
        .attributes = {{"axes", AttributeType::axes}}},
       lower_size},
      {{.name = "iota",
        .summary = "An int64 tensor of `shape`, in which each element is its own coordinate along `axis`.",
        .inputs = {},
        .outputs = {"y"},
        .attributes = {{"shape", AttributeType::shape, {}, true}, {"axis", AttributeType::integer, std::int64_t{-1}}}},
       lower_iota},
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
