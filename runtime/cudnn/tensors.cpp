#include "cudnn/tensors.hpp"

#include <charconv>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"

namespace normrun::cudnn {
namespace {

bool is_set(const Field& owner, const std::string& key) { return owner.find(key) && owner.at(key).boolean(); }

Extents read_sizes(const Field& owner, const std::string& key) {
  const auto sizes = owner.find(key);
  if (sizes && count_of(sizes->json()) > highest_rank)
    sizes->refuse("rank {} is over the limit of {}", sizes->json().size(), highest_rank);
  return sizes ? map_to_vector(sizes->elements(), [](const Field& size) { return size.integer_from(0); }) : Extents();
}

std::string dtype_named(const Field& tensor, const std::string& type) {
  const std::map<std::string, std::string> names{{"FLOAT", "float32"},
                                                 {"DOUBLE", "float64"},
                                                 {"HALF", "float16"},
                                                 {"BFLOAT16", "bfloat16"},
                                                 {"FP8_E4M3", "float8_e4m3fn"},
                                                 {"FP8_E5M2", "float8_e5m2"},
                                                 {"FP8_E8M0", "float8_e8m0fnu"},
                                                 {"FP4_E2M1", "float4_e2m1fn"},
                                                 {"INT8", "int8"},
                                                 {"INT32", "int32"},
                                                 {"INT64", "int64"},
                                                 {"BOOLEAN", "bit"},
                                                 {"BYTE_BOOLEAN", "bool"}};
  if (type.empty()) tensor.refuse("it has no data_type, and the context gives none");
  if (!names.contains(type)) tensor.refuse("{}", unknown("data_type", type, keys_of(names)));
  return names.at(type);
}

bool has_strides(const Field& tensor, Shape (*layout)(const Shape&)) {
  const Extents dims = read_sizes(tensor, "dim");
  const Extents strides = read_sizes(tensor, "stride");
  if (dims.empty() || strides.size() != dims.size()) return false;
  const Shape usual = layout(Shape(dims.begin(), dims.end()));
  return std::ranges::all_of(indices(0, count_of(dims)),
                             [&](int axis) { return dims[axis] == 1 || usual[axis] == strides[axis]; });
}

bool has_blocked_order(const Field& tensor) {
  const auto order = tensor.find("reordering_type");
  if (!order || order->text() == "NONE") return false;
  if (order->text() != "F8_128x4") order->refuse("{} is not supported", quote(order->text()));
  return true;
}

/// The bits of one element, in hexadecimal digits.
double read_bits(const Field& field, DType dtype) {
  const std::string& digits = field.text();
  std::uint64_t bits = 0;
  if (count_of(digits) != 2 * bytes_of(dtype) ||
      *std::from_chars(digits.data(), digits.data() + digits.size(), bits, 16).ptr != '\0')
    field.expected(fmt::format("{} hexadecimal digits", 2 * bytes_of(dtype)));
  const double value = load_element(dtype, &bits, 0);
  if (std::isnan(value)) field.refuse("NaN is not supported as a scalar");
  // JSON has no infinity, and this becomes one in float32.
  return std::isinf(value) ? std::copysign(std::numeric_limits<double>::max(), value) : value;
}

/// Version 1 keys its tensors by name or uid, and version 2 lists them.
std::vector<std::pair<std::string, Field>> keyed_tensors(const Field& tensors) {
  if (!tensors.json().is_array()) return tensors.members();
  auto keyed = map_to_vector(tensors.elements(), [](const Field& tensor) {
    return std::pair(std::to_string(tensor.at("uid").integer()), tensor);
  });
  // Of tensors that share a name, one that the caller binds keeps it.
  std::stable_partition(keyed.begin(), keyed.end(),
                        [](const auto& entry) { return !is_set(entry.second, "is_virtual"); });
  return keyed;
}

}  // namespace

double read_number(const Field& field) {
  return field.json().is_string() ? read_bits(field, DType::float32) : field.number();
}

Tensors::Tensors(const Field& root)
    : context_(root.find("context")), all_have_uids_(root.at("tensors").json().is_array()) {
  std::set<std::string> taken;
  for (const auto& [key, field] : keyed_tensors(root.at("tensors"))) {
    std::string name = field.find("name") ? field.at("name").text() : "";
    if (name.empty()) name = key.empty() ? "scalar" : key;
    while (!taken.insert(name).second) name += "#" + key;
    if (!entries_.emplace(key, Entry{field, name, read_sizes(field, "dim")}).second)
      field.refuse("an earlier tensor has the uid {} too", key);
    if (field.find("ragged_offset_uid")) field.refuse("a ragged_offset is not supported");
  }
}

std::set<std::string> Tensors::names() const {
  std::set<std::string> all;
  for (const auto& entry : entries_) all.insert(entry.second.name);
  return all;
}

std::string Tensors::key_of(const Field& reference) {
  return reference.json().is_number() ? std::to_string(reference.integer()) : reference.text();
}

const Tensors::Entry& Tensors::find(const Field& reference) const {
  const auto entry = entries_.find(key_of(reference));
  if (entry == entries_.end()) reference.refuse("{}", unknown("tensor", key_of(reference), keys_of(entries_)));
  return entry->second;
}

Json Tensors::operand(const Field& reference) const {
  const Entry& entry = find(reference);
  if (const auto constant = entry.field.find("compile_time_constant_value")) {
    const DType dtype = find_dtype(dtype_named(*constant, constant->at("type").text())).value();
    return read_bits(constant->at("raw"), dtype);
  }
  const auto value = entry.field.find("pass_by_value");
  return value ? Json(read_number(value->json().is_object() ? value->at("value") : *value)) : Json(entry.name);
}

void Tensors::infer(const Field& reference, const Extents& dims) {
  if (find(reference).dims.empty()) entries_.at(key_of(reference)).dims = dims;
}

std::string Tensors::type_of(const Entry& entry) const {
  const char* const fallback = is_set(entry.field, "is_virtual") ? "intermediate_data_type" : "io_data_type";
  for (const auto& type : {entry.field.find("data_type"), context_ ? context_->find(fallback) : std::nullopt}) {
    if (type && type->text() != "NOT_SET") return type->text();
  }
  return {};
}

const Extents& Tensors::known_dims(const Field& reference) const {
  if (dims(reference).empty())
    reference.refuse("it has no dim, which its node needs; write the graph after validate()");
  return dims(reference);
}

std::string Tensors::dtype(const Field& reference) const {
  return dtype_named(find(reference).field, type_of(find(reference)));
}

bool Tensors::is_contiguous(const Field& reference) const {
  return has_strides(find(reference).field, contiguous_strides);
}

bool Tensors::is_reordered(const Field& reference) const {
  const Field& field = find(reference).field;
  return !is_set(field, "is_virtual") && has_blocked_order(field);
}

Json Tensors::bound_spec(const Entry& entry) const {
  const Field& field = entry.field;
  Json spec = {{"dtype", dtype_named(field, type_of(entry))}};
  if (all_have_uids_ || is_set(field, "uid_assigned")) spec["uid"] = field.at("uid").integer();
  const Extents dims = read_sizes(field, "dim");
  const Extents strides = read_sizes(field, "stride");
  if (!dims.empty()) spec["shape"] = dims;
  if (has_blocked_order(field)) {
    spec["layout"] = "blocked_128x4";
  } else if (has_strides(field, contiguous_strides)) {
    spec["layout"] = "contiguous";
  } else if (has_strides(field, channels_last_strides)) {
    spec["layout"] = "channels_last";
  } else if (!strides.empty() && !dims.empty()) {
    spec["strides"] = strides;
  }
  return spec;
}

void Tensors::declare_input(const Field& reference, Json& document) const {
  const Entry& entry = find(reference);
  if (!operand(reference).is_string()) return;
  Json& spec = document["inputs"][entry.name] = bound_spec(entry);
  spec["shape"] = entry.dims;
  if (is_set(entry.field, "is_pass_by_value")) spec["host"] = true;
}

void Tensors::declare_produced(const Field& reference, Json& document) const {
  const Entry& entry = find(reference);
  if (!operand(reference).is_string()) reference.refuse("a node cannot produce a scalar that is passed by value");
  if (!is_set(entry.field, "is_virtual")) {
    document["outputs"][entry.name] = bound_spec(entry);
    return;
  }
  // Left undeclared, a tensor is carried in float32 or better.
  const std::string type = type_of(entry);
  if (!type.empty() && type != "FLOAT" && type != "INT32" && type != "INT64")
    document["intermediates"][entry.name] = {{"dtype", type == "BOOLEAN" ? "bool" : dtype_named(entry.field, type)}};
}

}  // namespace normrun::cudnn
