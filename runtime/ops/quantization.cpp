// Narrow dtypes with one scale for each block of elements.
#include <array>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"
#include "ops/padding.hpp"

namespace normrun {
namespace {

constexpr std::array quantized_dtypes{DType::float8_e4m3fn, DType::float8_e5m2, DType::int8, DType::float4_e2m1fn};
constexpr std::array scale_dtypes{DType::float32, DType::float8_e4m3fn, DType::float8_e8m0fnu};

DType dtype_attribute(const NodeContext& node, const char* name) {
  return *find_dtype(node.attribute<std::string>(name));
}

/// `shape` with `axis` split into `blocks` of `block` elements.
Shape in_blocks(Shape shape, int axis, const Size& blocks, const Size& block) {
  shape[axis] = block;
  shape.insert(shape.begin() + axis, blocks);
  return shape;
}

/// The attribute "block", or the whole axis. A longer block than a fixed axis is that axis.
Size block_along(const NodeContext& node, const Size& extent) {
  const auto* given = node.find_attribute<std::int64_t>("block");
  return given == nullptr || (extent.is_static() && extent != 0 && *given > extent.factor()) ? extent : Size(*given);
}

/// x, with zeros that fill its last block.
Value in_whole_blocks(const NodeContext& node, Value x, int axis, const Size& block) {
  const Size extent = x.shape()[axis];
  if (extent == block || block.divides(extent)) return x;
  if (!extent.is_static())
    node.refuse("block", "{} does not divide axis {} of x's shape {}, whose size varies", block.factor(), axis,
                node.describe(x.shape()));
  return padded(x, axis, 0, round_up(extent.factor(), block.factor()) - extent.factor(), 0);
}

Value block_scale(const NodeContext& node, Value largest_magnitude, bool is_power_of_two) {
  Builder& builder = node.builder();
  const auto least = node.attribute<double>("min_amax");
  if (least < 0) node.refuse("min_amax", "{} is negative; it must be 0 or more", least);
  // An empty block has a maximum of -inf.
  const Value amax = maximum(largest_magnitude, round_to(DType::float32, least));
  const double largest_value = round_to(dtype_attribute(node, "dtype"), HUGE_VAL);
  Value scale = builder.cast(exact_quotient(amax, largest_value), DType::float32);
  if (is_power_of_two) scale = builder.cast(scale, DType::float8_e8m0fnu);
  return builder.cast(scale, dtype_attribute(node, "scale_dtype")).named("block_scale");
}

void lower_quantize(NodeContext& node) {
  const int axis = node.axis(node.input("x").rank());
  const Size extent = node.input("x").shape()[axis];
  const Size block = block_along(node, extent);
  const Value x = in_whole_blocks(node, node.input("x"), axis, block);
  Shape shape = x.shape();
  const Size count = shape[axis] == block ? 1 : *shape[axis].over(block);

  const Value blocks = reshape(x * node.scalar("global_scale"), in_blocks(shape, axis, count, block));
  const DType scale_dtype = dtype_attribute(node, "scale_dtype");
  const bool is_power_of_two = node.attribute<bool>("power_of_two") || scale_dtype == DType::float8_e8m0fnu;
  const Value amax = reduce(Reduction::max, call(Pointwise::abs, {blocks}), {axis + 1}).named("amax");
  const Value scale = block_scale(node, amax, is_power_of_two);
  // Narrow values often lie on ties, so a reciprocal must not round them the other way. That of a power of two is
  // exact.
  const Value y = is_power_of_two && scale_dtype != DType::float8_e4m3fn
                      ? blocks * (1 / scale)
                      : exact_quotient(blocks, where(call(Pointwise::eq, {scale, 0}), HUGE_VAL, scale));
  const Value own = node.builder().slice(reshape(y, shape), axis, 0, extent);
  node.output_moved("y", node.builder().cast(own, dtype_attribute(node, "dtype")), true);
  shape[axis] = count;
  node.output_moved("scale", reshape(scale, shape), true);
}

void lower_dequantize(NodeContext& node) {
  Value x = node.input("x");
  const Value scale = node.input("scale");
  const int axis = node.axis(x.rank());
  const Size extent = x.shape()[axis];
  const bool names_block = node.find_attribute<std::int64_t>("block") != nullptr;
  if (names_block) x = in_whole_blocks(node, x, axis, block_along(node, extent));
  const Shape shape = x.shape();
  const bool has_rank = scale.rank() == x.rank();
  const Size count = has_rank ? scale.shape()[axis] : 1;
  const std::optional<Size> block = count == shape[axis] ? 1 : shape[axis].over(count);
  const Shape others = reduced_shape(shape, {axis});
  if (names_block && has_rank && extent != 0 && block != block_along(node, extent)) {
    node.refuse("scale", "shape {} needs one entry along axis {} for each block of {} in x's {}",
                node.describe(scale.shape()), axis, node.attribute<std::int64_t>("block"), node.describe({extent}));
  }
  if (!has_rank || !block || broadcast(reduced_shape(scale.shape(), {axis}), others) != others) {
    node.refuse("scale",
                "shape {} does not fit x's shape {}: it needs x's rank, and a size along axis {} that divides x's",
                node.describe(scale.shape()), node.describe(shape), axis);
  }
  const Value y =
      reshape(x, in_blocks(shape, axis, count, *block)) * reshape(scale, in_blocks(scale.shape(), axis, count, 1));
  node.output("y", node.builder().slice(reshape(y, shape), axis, 0, extent) / node.scalar("global_scale"));
}

}  // namespace

std::vector<Op> quantization_ops() {
  const PortSpec global_scale{"global_scale", false, 1.0};
  const AttributeSpec axis{"axis", AttributeType::integer, std::int64_t{-1}};
  const auto names = [](const auto& dtypes) {
    return map_to_vector(dtypes, [](DType dtype) { return name_of(dtype); });
  };
  return {
      {{.name = "quantize",
        .summary = "x * global_scale in `dtype`, with one scale for each `block` elements (default: all) along `axis`.",
        .inputs = {{"x"}, global_scale},
        .outputs = {"y", "scale"},
        .attributes = {{"dtype", AttributeType::dtype, {}, true, names(quantized_dtypes)},
                       {"block", AttributeType::count},
                       axis,
                       {"scale_dtype", AttributeType::dtype, std::string("float32"), false, names(scale_dtypes)},
                       {"power_of_two", AttributeType::flag, false},
                       {"min_amax", AttributeType::number, 0.0}}},
       lower_quantize},
      {{.name = "dequantize",
        .summary = "x * scale / global_scale, with each scale serving one block along `axis`.",
        .inputs = {{"x"}, {"scale"}, global_scale},
        .outputs = {"y"},
        .attributes = {axis, {.name = "block", .type = AttributeType::count, .is_addition = true}}},
       lower_dequantize},
  };
}

}  // namespace normrun
