#pragma once

#include "base/field.hpp"
#include "graph/model.hpp"

namespace normrun {

enum class TensorRole { input, intermediate, output };

std::vector<std::string> tensor_keys(TensorRole role);
TensorSpec read_tensor(const Field& field, TensorRole role, const Model& model);

/// In the order of `Layout`.
std::vector<std::string> layout_names();

Dim read_dim(const Field& field, const Model& model, std::int64_t least);
/// The numbers and symbols of a text such as "batch*heads*2". A symbol of that very name goes first.
std::vector<Dim> factors_of_product(const std::string& text, const Model& model);
/// Sizes of `least` or more, and symbols that `model` declares.
std::vector<Dim> read_shape(const Field& field, const Model& model, std::int64_t least = 0);
std::optional<DType> read_compute_dtype(const Field& owner);

}  // namespace normrun
