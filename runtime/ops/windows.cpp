// The ops that change an image's size: pooling, upsampling and padding.
#include "base/algorithms.hpp"
#include "base/text.hpp"
#include "ops/classes.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"
#include "ops/padding.hpp"

namespace normrun {
namespace {

constexpr int first_spatial_axis = 2;
/// A window that overlaps its neighbour, or has padding, takes a load for each of its elements.
constexpr std::int64_t longest_sliding_window = 32;
/// A longer window that tiles its axis is a reduction.
constexpr std::int64_t longest_unrolled_tile = 4;

/// The attribute's entry for each spatial axis of x, or `fallback` where it is left out.
Extents spatial_sizes(const NodeContext& node, const char* name, std::int64_t least, const Extents& fallback = {}) {
  const int count = node.input("x").rank() - first_spatial_axis;
  if (count < 1)
    node.refuse("x", "it must be [N, C, ...], and its shape is {}", node.describe(node.input("x").shape()));
  const auto* given = node.find_attribute<std::vector<Dim>>(name);
  if (given == nullptr) return fallback;
  Extents sizes = map_to_vector(*given, [](const Dim& size) { return std::get<std::int64_t>(size); });
  if (count_of(sizes) != count)
    node.refuse(name, "{} must have an entry for each of x's {} spatial axes", format_list(sizes), count);
  if (std::ranges::min(sizes) < least || std::ranges::max(sizes) > most_elements)
    node.refuse(name, "each entry of {} must be from {} to 2^40", format_list(sizes), least);
  return sizes;
}

/// One axis of a pooling window.
struct Window {
  int axis;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t padding;

  bool tiles() const { return kernel == stride && padding == 0; }
};

/// The number of windows along the axis.
Size checked_count(const NodeContext& node, const Window& window, const Size& extent) {
  if (2 * window.padding > window.kernel)
    node.refuse("padding", "{} is more than half of the kernel's {}", window.padding, window.kernel);
  if (!window.tiles() && window.kernel > longest_sliding_window) {
    node.refuse("kernel", "{} is over the limit of {} for windows that overlap, skip or have padding", window.kernel,
                longest_sliding_window);
  }
  if (!extent.is_static())
    node.refuse("x", "its size along axis {} must be fixed, and is {}", window.axis, node.describe({extent}));
  const std::int64_t room = extent.factor() + 2 * window.padding - window.kernel;
  if (room < 0 || extent == 0) {
    node.refuse("kernel", "{} does not fit axis {}, whose size is {} with a padding of {}", window.kernel, window.axis,
                extent.factor(), window.padding);
  }
  return room / window.stride + 1;
}

/// The maximum or the sum of each window. As in PyTorch, the first of equal maxima gets the gradient.
Value pooled(Reduction kind, Value x, const Window& window, const Size& count) {
  Builder& builder = x.builder();
  const int axis = window.axis;
  if (window.tiles() && window.kernel > longest_unrolled_tile) {
    Shape shape = x.shape();
    shape[axis] = count;
    Shape tiled = shape;
    tiled.insert(tiled.begin() + axis + 1, window.kernel);
    const Value tiles = reshape(builder.slice(x, axis, 0, count * window.kernel), tiled);
    return reshape(kind == Reduction::sum ? sum(tiles, {axis + 1})
                                          : picked_at(tiles, place_of_first(kind, tiles, axis + 1), axis + 1),
                   shape);
  }
  const Value whole = padded(x, axis, window.padding, window.padding, identity_of(kind));
  Value result = builder.slice(whole, axis, 0, count, window.stride);
  for (std::int64_t place = 1; place < window.kernel; ++place) {
    const Value next = builder.slice(whole, axis, place, count, window.stride);
    // Nothing equals a NaN, so one stays once it is there.
    result = kind == Reduction::sum
                 ? result + next
                 : where(where(call(Pointwise::eq, {result, result}), result >= next, 1), result, next);
  }
  return result;
}

Op pool(const char* name, const char* summary, Reduction kind) {
  const auto lower = [=](NodeContext& node) {
    const Extents kernel = spatial_sizes(node, "kernel", 1);
    const Extents stride = spatial_sizes(node, "stride", 1, kernel);
    const Extents padding = spatial_sizes(node, "padding", 0, Extents(kernel.size(), 0));
    Value y = node.input("x");
    if (y.rank() == highest_rank) node.refuse("x", "its rank must be below {}", highest_rank);
    // The last axis comes first, so that the first maximum is the first in logical order.
    for (int index = count_of(kernel) - 1; index >= 0; --index) {
      const Window window{first_spatial_axis + index, kernel[index], stride[index], padding[index]};
      y = pooled(kind, y, window, checked_count(node, window, y.shape()[window.axis]));
    }
    node.output_in_layout_of_x(kind == Reduction::sum ? y / static_cast<double>(element_count(kernel)) : y, false);
  };
  return {{.name = name,
           .summary = summary,
           .inputs = {{"x"}},
           .outputs = {"y"},
           .attributes = {{"kernel", AttributeType::axes, {}, true},
                          {"stride", AttributeType::axes},
                          {"padding", AttributeType::axes}}},
          lower};
}

void lower_upsample(NodeContext& node) {
  const Extents scale = spatial_sizes(node, "scale", 1);
  const Value x = node.input("x");
  Shape shape = x.shape();
  Shape single(shape.begin(), shape.begin() + first_spatial_axis);
  Shape repeated = single;
  if (first_spatial_axis + 2 * count_of(scale) > highest_rank)
    node.refuse("x", "it has {} spatial axes, over the limit of 3", scale.size());
  for (int index = 0; index < count_of(scale); ++index) {
    Size& extent = shape[first_spatial_axis + index];
    append_all(single, Shape{extent, 1});
    append_all(repeated, Shape{extent, scale[index]});
    extent = extent * scale[index];
  }
  node.output_in_layout_of_x(reshape(node.builder().broadcast_to(reshape(x, single), repeated), shape), true);
}

void lower_pad(NodeContext& node) {
  const Value x = node.input("x");
  const int axis = node.axis(x.rank());
  const Size extent = x.shape()[axis];
  if (!extent.is_static()) node.refuse("axis", "its size must be fixed, and is {}", node.describe({extent}));
  const auto count_on = [&](const char* side) {
    const auto count = node.attribute<std::int64_t>(side);
    if (count < -most_elements || count > most_elements) node.refuse(side, "{} is past the limit of 2^40", count);
    return count;
  };
  const std::int64_t before = count_on("before");
  const std::int64_t after = count_on("after");
  if (before + extent.factor() + after < 0)
    node.refuse("axis", "{} and {} cut off more than its {} elements", before, after, extent.factor());
  const Value y = padded(x, axis, before, after, node.attribute<double>("value"));
  node.output_in_layout_of_x(y, y.dtype() == x.dtype());
}

}  // namespace

std::vector<Op> window_ops() {
  return {
      pool("max_pool", "The maximum of each window over the spatial axes of x as [N, C, ...].", Reduction::max),
      pool("avg_pool", "The mean of each window, in which padding counts as zeros.", Reduction::sum),
      {{.name = "upsample",
        .summary = "x as [N, C, ...], with each element repeated `scale` times along each spatial axis.",
        .inputs = {{"x"}},
        .outputs = {"y"},
        .attributes = {{"scale", AttributeType::axes, {}, true}}},
       lower_upsample},
      {{.name = "pad",
        .summary = "x with `before` and `after` elements of `value` along `axis`. A negative count cuts.",
        .inputs = {{"x"}},
        .outputs = {"y"},
        .attributes = {{"axis", AttributeType::integer, {}, true},
                       {"before", AttributeType::integer, std::int64_t{0}},
                       {"after", AttributeType::integer, std::int64_t{0}},
                       {"value", AttributeType::any_number, 0.0}}},
       lower_pad},
  };
}

}  // namespace normrun
