#include "base/field.hpp"

#include <cmath>

#include "base/algorithms.hpp"
#include "base/text.hpp"

namespace normrun {

void Field::expected(std::string_view what) const {
  constexpr std::size_t longest = 80;
  const std::string found = value_->dump(-1, ' ', true, Json::error_handler_t::replace);
  refuse("expected {}, found {}{}", what, found.substr(0, longest), found.size() > longest ? "..." : "");
}

bool Field::boolean() const {
  if (!value_->is_boolean()) expected("true or false");
  return value_->get<bool>();
}

double Field::number() const {
  if (!value_->is_number()) expected("a number");
  return value_->get<double>();
}

std::int64_t Field::integer() const {
  const bool too_large = value_->is_number_unsigned() && value_->get<std::uint64_t>() > INT64_MAX;
  if (value_->is_number_integer() && !too_large) return value_->get<std::int64_t>();
  if (!value_->is_number() || number() != std::floor(number())) expected("a whole number");
  if (std::fabs(number()) >= 0x1p63) expected("a whole number below 2^63");
  return static_cast<std::int64_t>(number());
}

std::int64_t Field::integer_from(std::int64_t least) const {
  if (integer() < least) expected(fmt::format("{} or more", least));
  return integer();
}

const std::string& Field::text() const {
  if (!value_->is_string()) expected("text in quotes");
  return value_->get_ref<const std::string&>();
}

std::vector<Field> Field::elements() const {
  if (!value_->is_array()) expected("an array");
  std::vector<Field> result;
  for (const Json& element : *value_) result.emplace_back(element, fmt::format("{}[{}]", place_, result.size()));
  return result;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  return map_to_vector(object(),
                       [&](const auto& entry) { return std::pair(entry.first, member(entry.first, entry.second)); });
}

void Field::allow_only(const std::vector<std::string>& known, std::string_view what) const {
  for (const auto& entry : object()) {
    if (!contains(known, entry.first)) refuse("{}", unknown(what, entry.first, known));
  }
}

std::optional<Field> Field::find(const std::string& key) const {
  const auto entry = object().find(key);
  if (entry == object().end() || entry->second.is_null()) return std::nullopt;
  return member(key, entry->second);
}

Field Field::at(const std::string& key) const {
  std::optional<Field> field = find(key);
  if (!field) refuse("the key {} is missing", quote(key));
  return *std::move(field);
}

const Json::object_t& Field::object() const {
  if (!value_->is_object()) expected("an object");
  return value_->get_ref<const Json::object_t&>();
}

Field Field::member(const std::string& key, const Json& value) const { return {value, place_ + ", " + quote(key)}; }

}  // namespace normrun
