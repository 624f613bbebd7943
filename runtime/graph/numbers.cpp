#include "graph/numbers.hpp"

#include <cmath>

#include "base/text.hpp"

namespace normrun {

Json number_to_json(double number) {
  if (std::isfinite(number)) return number;
  return {{"number", std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf"}};
}

double read_number(const Field& field) {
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
