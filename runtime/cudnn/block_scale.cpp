#include "cudnn/block_scale.hpp"

#include "base/algorithms.hpp"
#include "base/blocked_layout.hpp"
#include "base/text.hpp"

namespace normrun::cudnn {
namespace {

/// The permutation that moves one axis to another place.
std::vector<int> moving_axis(int rank, int from, int to) {
  std::vector<int> order = indices(0, rank);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

Extents with_axis_last(const Extents& dims, int axis) {
  return map_to_vector(moving_axis(count_of(dims), axis, count_of(dims) - 1), [&](int from) { return dims[from]; });
}

/// The block's size along each axis of x. A list is for the last axes; a lone size is for the axis that it fits.
Extents block_extents(const Field& sizes, const Extents& x, const Extents& scale) {
  Extents block = sizes.json().is_array()
                      ? map_to_vector(sizes.elements(), [](const Field& size) { return size.integer_from(1); })
                      : Extents{sizes.integer_from(1)};
  if (block.empty() || block.size() > x.size()) sizes.expected(fmt::format("1 to {} sizes", x.size()));
  const bool is_lone = block.size() == 1;
  block.insert(block.begin(), x.size() - block.size(), 1);
  for (int axis = count_of(x) - 1; is_lone && axis >= 0; --axis) {
    if (scale[axis] >= x[axis] || scale[axis] * block.back() < x[axis]) continue;
    std::swap(block[axis], block.back());
    break;
  }
  return block;
}

/// Whether `declared` is `shape` with the padding of blocked_128x4 counted in, and so lies in memory as `shape` does.
bool counts_padding(const Extents& declared, const Extents& shape) {
  const int rows = count_of(shape) - 2;
  if (rows < 0 || declared.size() != shape.size()) return false;
  Extents padded = shape;
  padded.back() = round_up(shape.back(), blocked_columns);
  if (element_count(Extents(shape.begin(), shape.begin() + rows)) == 1)
    padded[rows] = round_up(shape[rows], blocked_rows);
  return declared == padded;
}

}  // namespace

void write_block_quantize(const Field& node, const Tensors& tensors, NodeWriter& writer) {
  const Field x = node.at("inputs").at("X");
  const Field y = node.at("outputs").at("Y");
  const Field scale = node.at("outputs").at("scale");
  const std::int64_t block = node.at("block_size").integer_from(1);
  const std::int64_t given_axis = node.find("axis") ? node.at("axis").integer() : -1;
  Json written = {{"op", "quantize"},
                  {"inputs", Json::array({tensors.operand(x)})},
                  {"outputs", Json::array({tensors.operand(y), tensors.operand(scale)})},
                  {"dtype", tensors.dtype(y)},
                  {"scale_dtype", tensors.dtype(scale)},
                  {"block", block},
                  {"axis", given_axis}};
  if (!tensors.is_reordered(scale)) return writer.add_node(std::move(written));

  Extents counts = tensors.known_dims(x);
  const int rank = count_of(counts);
  if (given_axis < -rank || given_axis >= rank) node.at("axis").expected(fmt::format("one of X's {} axes", rank));
  const int axis = static_cast<int>((given_axis + rank) % rank);
  counts[axis] /= block;
  const std::string name = tensors.operand(scale);
  if (const Extents& dims = tensors.dims(scale); count_of(dims) == rank) {
    const Extents declared = with_axis_last(dims, axis);
    const Extents shape = with_axis_last(counts, axis);
    writer.document()["outputs"][name]["shape"] = counts_padding(declared, shape) ? shape : declared;
  }
  if (axis == rank - 1) return writer.add_node(std::move(written));
  const Json unmoved = written["outputs"][1] = writer.fresh_name(name);
  writer.add_node(std::move(written));
  writer.set_stem(name);
  writer.name_as(writer.apply("transpose", {unmoved}, {{"perm", moving_axis(rank, axis, rank - 1)}}), name);
}

Json write_block_dequantize(const Field& node, const Tensors& tensors, NodeWriter& writer) {
  if (const auto flag = node.find("is_negative_scale"); flag && flag->boolean()) flag->refuse("it is not supported");
  const Field x = node.at("inputs").at("X");
  const Field port = node.at("inputs").at("scale");
  const Extents& dims = tensors.known_dims(x);
  Extents counts = tensors.known_dims(port);
  if (counts.size() != dims.size())
    port.refuse("its dim {} must have the rank of X's, {}", format_list(counts), format_list(dims));
  const int rank = count_of(dims);
  const Extents block = block_extents(node.at("block_size"), dims, counts);
  int axis = rank - 1;
  while (axis > 0 && block[axis] == 1) --axis;

  Json scale = tensors.operand(port);
  const bool is_reordered = tensors.is_reordered(port);
  Json& inputs = writer.document()["inputs"];
  const bool is_input = scale.is_string() && inputs.contains(scale);
  if (is_reordered && axis != rank - 1) {
    if (is_input) inputs[scale.get<std::string>()]["shape"] = with_axis_last(counts, axis);
    scale = writer.apply("transpose", {scale}, {{"perm", moving_axis(rank, rank - 1, axis)}});
  }
  for (int other = 0; other < rank; ++other) {
    const std::int64_t needed = dims[other] / block[other];
    // A reordered scale's dim may count its padding.
    const bool fits = counts[other] == needed || (is_reordered && counts[other] > needed) ||
                      (counts[other] == 1 && block[other] == 1);
    if (dims[other] % block[other] != 0 || !fits) {
      port.refuse("its dim {} does not give one scale to each whole block {} of X's dim {}",
                  format_list(tensors.dims(port)), format_list(block), format_list(dims));
    }
    if (counts[other] > needed) scale = writer.apply("slice", {scale}, {{"axis", other}, {"stop", needed}});
    counts[other] = std::min(counts[other], needed);
  }
  // The op has blocks along one axis, so the scales are repeated along any other.
  for (int other = 0; other < axis; ++other) {
    if (block[other] == 1) continue;
    counts[other] = dims[other];
    scale = writer.apply("dequantize", {writer.apply("expand", {1}, {{"shape", counts}}), scale}, {{"axis", other}});
  }
  return writer.apply("dequantize", {tensors.operand(x), scale}, {{"axis", axis}});
}

}  // namespace normrun::cudnn
