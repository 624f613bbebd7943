#include "graph/numbers.hpp"

#include <cmath>

#include "base/text.hpp"

namespace normrun {

Json number_to_json(const Number& number) {
  const double real = number.real();
  if (std::isfinite(real)) return number.is_real() ? Json(real) : Json(number.integer());
  return {{"number", std::isnan(real) ? "nan" : real > 0 ? "inf" : "-inf"}};
}

Number number_from_json(const Json& number) {
  const bool is_past_int64 = number.is_number_unsigned() && number.get<std::uint64_t>() > INT64_MAX;
  if (number.is_number_integer() && !is_past_int64) return Number::of_integer(number.get<std::int64_t>());
  return number.get<double>();
}

Number read_number(const Field& field) {
  if (field.json().is_number()) return number_from_json(field.json());
  if (!field.json().is_object()) return field.number();
  field.allow_only({"number"});
  const Field spelling = field.at("number");
  const std::string word = lowercase(spelling.text());
  if (word == "nan") return std::nan("");
  if (word != "inf" && word != "-inf")
    spelling.refuse("{}", unknown("number", spelling.text(), {"inf", "-inf", "nan"}));
  return word == "inf" ? HUGE_VAL : -HUGE_VAL;
}

}  // namespace normrun
