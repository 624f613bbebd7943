#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <type_traits>
#include <utility>
#include <vector>

namespace normrun {

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr std::int64_t round_up(std::int64_t value, std::int64_t unit) { return divide_up(value, unit) * unit; }

/// A container's length as the index type used throughout.
template <class Range>
int count_of(const Range& range) {
  return static_cast<int>(std::size(range));
}

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

template <class Value>
void append_once(std::vector<Value>& values, const Value& value) {
  if (!contains(values, value)) values.push_back(value);
}

template <class Value, class Range>
void append_all(std::vector<Value>& values, const Range& more) {
  values.insert(values.end(), std::begin(more), std::end(more));
}

template <class Range, class Function>
auto map_to_vector(const Range& range, Function function) {
  std::vector<std::decay_t<decltype(function(*std::begin(range)))>> result;
  result.reserve(std::size(range));
  for (const auto& element : range) result.push_back(function(element));
  return result;
}

/// A copy in reverse order. Clang 14 cannot compile `std::views::reverse` with GCC's library.
template <class Range>
auto reversed(const Range& range) {
  return std::vector(std::rbegin(range), std::rend(range));
}

template <class Map>
auto keys_of(const Map& map) {
  return map_to_vector(map, [](const auto& entry) { return entry.first; });
}

/// first, first + 1, ..., end - 1.
inline std::vector<int> indices(int first, int end) {
  std::vector<int> result;
  for (int index = first; index < end; ++index) result.push_back(index);
  return result;
}

}  // namespace normrun
