#include "cuda/codegen/declarations.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"

namespace normrun::cuda {

std::string type_name(DType dtype) { return dtype == DType::boolean ? "boolean" : name_of(dtype); }

std::string Declarations::fresh_name(const std::string& word) {
  const std::string stem = word.empty() ? "value" : word;
  const int count = ++name_counts_[stem];
  return count == 1 ? stem : fmt::format("{}_{}", stem, count);
}

std::string Declarations::pointer(int buffer, DType dtype, bool writable, const std::string& word, int alignment) {
  return add({KernelArgument::Kind::buffer, buffer, {}, alignment}, (writable ? "" : "const ") + type_name(dtype) + "*",
             word);
}

std::string Declarations::host_scalar(int binding, const std::string& word) {
  return add({KernelArgument::Kind::host_scalar, binding}, "double", word);
}

std::string Declarations::size_argument(const Size& size) {
  std::string& expression = sizes_[size];
  if (expression.empty()) expression = add({KernelArgument::Kind::size, -1, size}, "long long", "size");
  return expression;
}

std::string Declarations::index(const Size& size) {
  return size.is_static() ? std::to_string(size.factor()) : "Index(" + size_argument(size) + ")";
}

std::string Declarations::offset(const Access& access) {
  std::vector<std::string> summands;
  for (const auto& [coordinate, axes] : coordinates()) {
    for (int first = 0, end = 1; first < count_of(axes); first = end++) {
      while (end < count_of(axes) &&
             access.strides[axes[end - 1]] == access.strides[axes[end]] * region_.extents[axes[end]])
        ++end;
      const Size& stride = access.strides[axes[end - 1]];
      if (stride != 0)
        summands.push_back(digit(coordinate, axes, first, end) + (stride == 1 ? "" : " * " + index(stride)));
    }
  }
  return summands.empty() ? "0" : join(summands, " + ");
}

std::string Declarations::is_first(AxisSet axes, bool along_walk) {
  std::vector<std::string> conditions;
  for (const auto& [coordinate, own_axes] : coordinates()) {
    for (int axis = 0; axis < count_of(own_axes) && (along_walk || coordinate != "at.walk"); ++axis) {
      if (!has_axis(axes, own_axes[axis])) conditions.push_back(digit(coordinate, own_axes, axis, axis + 1) + " == 0");
    }
  }
  return join(conditions, " && ");
}

std::string Declarations::span(const Access& access) {
  std::string sum = "1";
  for (int axis = 0; axis < count_of(region_.extents); ++axis) {
    if (access.strides[axis] != 0)
      sum += fmt::format(" + Index({} - 1) * {}", index(region_.extents[axis]), index(access.strides[axis]));
  }
  return sum;
}

std::string Declarations::add(const KernelArgument& argument, const std::string& type, const std::string& name) {
  const std::string stem = name.empty() ? "value" : name;
  std::string field = stem;
  for (int count = 2; !field_names_.insert(field).second; ++count) field = fmt::format("{}_{}", stem, count);
  arguments_.push_back(argument);
  fields_.push_back(type + " " + field + ";");
  return "args." + field;
}

std::string Declarations::digit(const std::string& coordinate, const std::vector<int>& axes, int first, int end) {
  const Size place = extent_along(region_, axis_set({axes.begin() + end, axes.end()}));
  const Size extent = extent_along(region_, axis_set({axes.begin() + first, axes.begin() + end}));
  const std::string shifted = place == 1 ? coordinate : fmt::format("quotient({}, {})", coordinate, index(place));
  return first == 0 ? shifted : fmt::format("modulo({}, {})", shifted, index(extent));
}

std::vector<std::pair<std::string, std::vector<int>>> Declarations::coordinates() const {
  return {{"at.batch", region_.nest.batch}, {"at.walk", region_.nest.loop}, {"at.column", region_.nest.columns}};
}

}  // namespace normrun::cuda
