#include "graph/tensor_reader.hpp"

#include <sstream>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/size.hpp"
#include "base/text.hpp"
#include "graph/numbers.hpp"

namespace normrun {
namespace {

DType read_dtype(const Field& field) {
  const std::optional<DType> dtype = find_dtype(field.text());
  if (!dtype) field.refuse("{}", unknown("dtype", field.text(), dtype_names()));
  return *dtype;
}

Layout read_layout(const Field& field) {
  const std::vector<std::string> names = layout_names();
  const std::string name = lowercase(field.text());
  if (!contains(names, name)) field.refuse("{}", unknown("layout", field.text(), names));
  return static_cast<Layout>(std::ranges::find(names, name) - names.begin());
}

Draw read_draw(const Field& field) {
  field.allow_only({"normal", "uniform", "constant", "sequence"}, "distribution");
  if (field.json().size() != 1) field.expected("one of normal, uniform, constant and sequence");
  const auto [name, parameters] = field.members().front();
  if (name == "constant") {
    const bool is_flag = parameters.json().is_boolean();
    if (parameters.json().is_number()) return {Draw::Kind::constant, number_from_json(parameters.json()), 0};
    return {Draw::Kind::constant, is_flag ? static_cast<double>(parameters.boolean()) : parameters.number(), 0};
  }
  const std::vector<Field> pair = parameters.elements();
  if (name == "sequence") {
    if (pair.size() != 2) parameters.expected("[start, step]");
    return {Draw::Kind::sequence, pair[0].number(), pair[1].number()};
  }
  const bool normal = name == "normal";
  if (pair.size() != 2) parameters.expected(normal ? "[mean, deviation]" : "[low, high]");
  const Draw draw{normal ? Draw::Kind::normal : Draw::Kind::uniform, pair[0].number(), pair[1].number()};
  if (draw.second < (normal ? 0 : draw.first.real()))
    parameters.expected(normal ? "a deviation of 0 or more" : "low <= high");
  return draw;
}

void flatten(const Json& value, std::size_t depth, const Field& whole, TensorSpec& spec) {
  if (depth == spec.value_shape.size()) {
    spec.value->push_back(value.is_boolean()  ? Number(static_cast<double>(value.get<bool>()))
                          : value.is_number() ? number_from_json(value)
                                              : read_number(Field(value, whole.place())));
    return;
  }
  if (!value.is_array() || std::ssize(value) != spec.value_shape[depth]) {
    Field(value, whole.place()).expected(fmt::format("an array of {}, like the first", spec.value_shape[depth]));
  }
  for (const Json& element : value) flatten(element, depth + 1, whole, spec);
}

void read_value(const Field& field, TensorSpec& spec) {
  for (const Json* level = &field.json(); level->is_array(); level = &level->front()) {
    spec.value_shape.push_back(std::ssize(*level));
    if (level->empty()) break;
  }
  spec.value.emplace();
  flatten(field.json(), 0, field, spec);
}

std::vector<Field> factors_in(const Field& field) {
  if (!field.json().is_array()) return {field};
  if (count_of(field.json()) > highest_rank)
    field.refuse("{} factors are over the limit of {}", field.json().size(), highest_rank);
  return field.elements();
}

Stride read_stride(const Field& field, const Model& model) {
  Stride stride;
  for (const Field& factor : factors_in(field)) {
    if (!factor.json().is_object()) {
      stride.factors.push_back(read_dim(factor, model, 0));
      continue;
    }
    if (stride.multiple != 0) factor.refuse("only one factor of a stride can be rounded up");
    factor.allow_only({"round_up", "multiple"});
    stride.rounded =
        map_to_vector(factors_in(factor.at("round_up")), [&](const Field& size) { return read_dim(size, model, 0); });
    stride.multiple = factor.at("multiple").integer_from(1);
  }
  return stride;
}

bool is_product(const Field& size, const Model& model) {
  if (!size.json().is_string()) return false;
  const std::vector<Dim> factors = factors_of_product(size.text(), model);
  return count_of(factors) > 1 && count_of(factors) <= highest_rank &&
         std::ranges::all_of(factors, [&](const Dim& factor) {
           return std::holds_alternative<std::int64_t>(factor) || model.symbols.contains(std::get<std::string>(factor));
         });
}

void refuse_both(const Field& field, const char* first, const char* second) {
  if (field.find(first) && field.find(second)) field.refuse(R"("{}" and "{}" exclude each other)", first, second);
}

}  // namespace

std::vector<std::string> tensor_keys(TensorRole role) {
  std::vector<std::string> keys{"shape", "dtype", "layout", "doc", "origin"};
  if (role != TensorRole::intermediate) keys.insert(keys.end(), {"strides", "uid"});
  if (role == TensorRole::input) keys.insert(keys.end(), {"host", "value", "init"});
  if (role == TensorRole::output) keys.emplace_back("updates");
  return keys;
}

TensorSpec read_tensor(const Field& field, TensorRole role, const Model& model) {
  field.allow_only(tensor_keys(role));
  refuse_both(field, "layout", "strides");
  refuse_both(field, "value", "init");

  TensorSpec spec;
  const auto origin = field.find("origin");
  spec.place = origin ? model.source + ", node " + printable(origin->text()) : field.place();
  spec.comes_from_call = origin.has_value();
  if (role == TensorRole::input || field.find("shape")) spec.shape = read_shape(field.at("shape"), model);
  if (role != TensorRole::intermediate || field.find("dtype")) spec.dtype = read_dtype(field.at("dtype"));
  if (const auto layout = field.find("layout")) spec.layout = read_layout(*layout);
  if (const auto strides = field.find("strides")) {
    spec.strides = map_to_vector(strides->elements(), [&](const Field& stride) { return read_stride(stride, model); });
  }
  if (const auto uid = field.find("uid")) spec.uid = uid->integer();
  if (const auto host = field.find("host")) spec.host = host->boolean();
  if (const auto value = field.find("value")) read_value(*value, spec);
  if (const auto init = field.find("init")) spec.init = read_draw(*init);
  if (const auto updates = field.find("updates")) spec.updates = updates->text();
  return spec;
}

std::vector<std::string> layout_names() { return {"contiguous", "channels_last", "blocked_128x4"}; }

std::vector<Dim> factors_of_product(const std::string& text, const Model& model) {
  if (model.symbols.contains(text)) return {text};
  std::vector<Dim> factors;
  std::istringstream words(text + '*');
  for (std::string word; std::getline(words, word, '*');) {
    const std::int64_t number = std::strtoll(word.c_str(), nullptr, 10);
    factors.push_back(number > 0 && std::to_string(number) == word ? Dim(number) : Dim(word));
  }
  return factors;
}

Dim read_dim(const Field& field, const Model& model, std::int64_t least) {
  if (!field.json().is_string()) return field.integer_from(least);
  if (!model.symbols.contains(field.text()))
    field.refuse("{}", unknown("symbol", field.text(), keys_of(model.symbols)));
  return field.text();
}

std::vector<Dim> read_shape(const Field& field, const Model& model, std::int64_t least) {
  if (field.json().is_array() && count_of(field.json()) > highest_rank) {
    field.refuse("rank {} is over the limit of {}", field.json().size(), highest_rank);
  }
  return map_to_vector(field.elements(), [&](const Field& size) -> Dim {
    return is_product(size, model) ? size.text() : read_dim(size, model, least);
  });
}

std::optional<DType> read_compute_dtype(const Field& owner) {
  const auto field = owner.find("compute_dtype");
  if (!field) return std::nullopt;
  const DType dtype = read_dtype(*field);
  if (dtype != DType::float32 && dtype != DType::float64) field->expected("float32 or float64");
  return dtype;
}

}  // namespace normrun
