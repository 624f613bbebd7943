#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/json.hpp"

namespace normrun {

/// A JSON value that knows where it stands, so that every refusal names the place.
class Field {
 public:
  Field(const Json& value, std::string place) : value_(&value), place_(std::move(place)) {}

  const Json& json() const { return *value_; }
  const std::string& place() const { return place_; }

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> cause, Args&&... args) const {
    normrun::refuse(place_, cause, std::forward<Args>(args)...);
  }
  /// Refuses the value, quoting it beside what should stand there.
  [[noreturn]] void expected(std::string_view what) const;

  bool boolean() const;
  double number() const;
  /// Takes 768.0 for 768.
  std::int64_t integer() const;
  std::int64_t integer_from(std::int64_t least) const;
  const std::string& text() const;
  std::vector<Field> elements() const;
  std::vector<std::pair<std::string, Field>> members() const;

  /// Refuses any key outside `known`, calling it a `what`.
  void allow_only(const std::vector<std::string>& known, std::string_view what = "key") const;
  /// A null counts as left out.
  std::optional<Field> find(const std::string& key) const;
  Field at(const std::string& key) const;

 private:
  const Json::object_t& object() const;
  Field member(const std::string& key, const Json& value) const;

  const Json* value_;
  std::string place_;
};

}  // namespace normrun
