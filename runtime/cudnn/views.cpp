#include "cudnn/views.hpp"

#include "base/algorithms.hpp"

namespace normrun::cudnn {

Json write_slice(const Field& node, const Tensors& tensors, NodeWriter& writer) {
  const std::vector<Field> slices = node.at("slices").elements();
  const auto steps = node.find("slice_strides") ? node.at("slice_strides").elements() : std::vector<Field>();
  Json y = tensors.operand(node.at("inputs").at("X"));
  for (std::size_t axis = 0; axis < slices.size(); ++axis) {
    const std::vector<Field> bounds = slices[axis].elements();
    if (bounds.size() != 2) slices[axis].expected("[start, stop]");
    y = writer.apply("slice", {y},
                     {{"axis", axis},
                      {"start", bounds[0].integer_from(0)},
                      {"stop", bounds[1].integer_from(0)},
                      {"step", axis < steps.size() ? steps[axis].integer_from(1) : 1}});
  }
  return y;
}

Json write_concatenate(const Field& node, const Tensors& tensors, NodeWriter& writer) {
  if (const auto index = node.find("in_place_index")) index->refuse("it is not supported");
  const Field inputs = node.at("inputs");
  const auto parts = map_to_vector(indices(0, count_of(inputs.json())),
                                   [&](int index) { return tensors.operand(inputs.at(std::to_string(index))); });
  return writer.apply("concat", parts, {{"axis", node.at("axis").integer()}});
}

Json write_transpose(const Field& node, const Tensors& tensors, NodeWriter& writer) {
  return writer.apply("transpose", {tensors.operand(node.at("inputs").at("X"))},
                      {{"perm", node.at("permutation").json()}});
}

Json write_reshape(const Field& node, const Tensors& tensors, NodeWriter& writer) {
  const Field x = node.at("inputs").at("X");
  const Field y = node.at("outputs").at("Y");
  const Extents& dims = tensors.known_dims(y);
  // The other mode reads the same memory with other strides.
  const bool is_logical = node.find("reshape_mode") && node.at("reshape_mode").text() == "LOGICAL";
  if (!is_logical && !(tensors.is_contiguous(x) && tensors.is_contiguous(y)))
    node.refuse("a VIEW_ONLY RESHAPE is supported only where the strides of X and Y are contiguous");
  return writer.apply("reshape", {tensors.operand(x)}, {{"shape", dims}});
}

}  // namespace normrun::cudnn
