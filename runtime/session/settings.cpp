#include "session/settings.hpp"

#include <charconv>
#include <cmath>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "graph/symbols.hpp"

namespace normrun {
namespace {

template <class Value>
std::optional<Value> parsed(std::string_view word) {
  Value value{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  return error == std::errc() && end == word.end() ? std::optional(value) : std::nullopt;
}

Number read_element(const std::string& word, const std::string& place, DType dtype) {
  const std::string lower = lowercase(word);
  const auto integer = lower == "true" ? 1 : lower == "false" ? 0 : parsed<std::int64_t>(word);
  const auto real = parsed<double>(word);
  if (!integer && !real) refuse(place, "expected a number, found {}", quote(word));
  const Number number = integer ? Number::of_integer(*integer) : Number(*real);
  const Number rounded = number.rounded_to(dtype);
  if (is_float(dtype) ? std::isfinite(number.real()) && !std::isfinite(rounded.real()) : rounded != number)
    refuse(place, "the input is {}, which cannot hold {}", name_of(dtype), word);
  return number;
}

bool has_shape(const Json& lists, std::span<const std::int64_t> shape) {
  if (shape.empty()) return !lists.is_array();
  return lists.is_array() && std::ssize(lists) == shape[0] &&
         std::all_of(lists.begin(), lists.end(), [&](const Json& list) { return has_shape(list, shape.subspan(1)); });
}

Extents shape_for(std::int64_t count, const std::string& place, const TensorSpec& input, const Model& model) {
  Extents shape = map_to_vector(*input.shape, [&](const Dim& dim) { return value_of(dim, model, model.symbols); });
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    if (std::holds_alternative<std::int64_t>((*input.shape)[axis])) continue;
    shape[axis] = 1;
    shape[axis] = count / std::max<std::int64_t>(element_count(shape), 1);
    break;
  }
  if (element_count(shape) != count)
    refuse(place, "{} values do not fill the input, whose shape would be {}", count, format_list(shape));
  return shape;
}

}  // namespace

HostTensor read_setting(const std::string& text, const std::string& place, const TensorSpec& input,
                        const Model& model) {
  constexpr std::string_view separators = ", \t\r\n[]";
  std::vector<Number> numbers;
  for (std::size_t start = 0, end = 0; (start = text.find_first_not_of(separators, end)) != std::string::npos;) {
    end = text.find_first_of(separators, start);
    numbers.push_back(read_element(text.substr(start, end - start), place, *input.dtype));
  }
  if (numbers.empty()) refuse(place, "expected a number, or numbers with commas between");

  Extents shape;
  if (std::ranges::count(text, '[') > 1) {
    // Nested lists say the shape themselves.
    const Json lists = parse_json(text, place);
    for (const Json* level = &lists; level->is_array() && !level->empty(); level = &level->front())
      shape.push_back(std::ssize(*level));
    if (element_count(shape) != std::ssize(numbers) || !has_shape(lists, shape))
      refuse(place, "expected nested lists of equal lengths");
  } else if (numbers.size() > 1 || contains(text, '[')) {
    shape = shape_for(std::ssize(numbers), place, input, model);
  }
  HostTensor tensor(*input.dtype, shape);
  for (std::int64_t index = 0; index < tensor.elements(); ++index) tensor.set(index, numbers[index]);
  return tensor;
}

}  // namespace normrun
