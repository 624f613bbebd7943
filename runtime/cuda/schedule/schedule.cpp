// A schedule as text: its staging kind, then a word for each field that is not at its default.
#include "cuda/schedule/schedule.hpp"

#include <charconv>
#include <map>
#include <sstream>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun::cuda {
namespace {

/// Calls `field` with each word of the text and the int or bool that it stands for.
void for_each_field(Schedule& schedule, auto&& field) {
  std::visit([&](auto& kind) { kind.fields(field); }, schedule.staging);
  field("rows", schedule.block.rows);
  field("reduce_threads", schedule.block.reduce_threads);
  field("column_threads", schedule.block.column_threads);
  for (const auto& [name, team] : {std::pair("split", Team::split), {"cluster", Team::cluster}, {"grid", Team::grid}}) {
    // A bare word, "grid", is a team whose size is decided at run time. "grid=4" fixes the size.
    const Cooperation& own = schedule.cooperation;
    int size = own.team != team ? 0 : std::max(own.size, 1);
    field(name, size, true);
    if (size != 0) schedule.cooperation = {team, size == 1 ? 0 : size};
  }
  field("transposes", schedule.transposes);
  field("persistent", schedule.persistent);
  field("blocks_per_sm", schedule.blocks_per_sm);
}

std::vector<std::pair<std::string, std::string>> words_of(Schedule schedule) {
  std::vector<std::pair<std::string, std::string>> words;
  for_each_field(schedule, [&]<class Number>(const char* name, Number value, bool may_be_flag = false) {
    const bool is_flag = (may_be_flag || std::is_same_v<Number, bool>)&&static_cast<int>(value) == 1;
    words.emplace_back(name, is_flag ? name : fmt::format("{}={}", name, static_cast<int>(value)));
  });
  return words;
}

template <class... Kinds>
std::map<std::string, Staging> stagings_by_name(const std::variant<Kinds...>& /*any*/) {
  return {{Kinds::name, Kinds{}}...};
}

}  // namespace

std::string to_string(const Schedule& schedule) {
  std::string text = std::visit([](const auto& kind) { return kind.name; }, schedule.staging);
  const auto defaults = words_of({.staging = stagings_by_name(Staging{}).at(text)});
  for (const auto& word : words_of(schedule)) {
    if (!contains(defaults, word)) text += " " + word.second;
  }
  return text;
}

Schedule parse_schedule(const std::string& text) {
  const std::string place = "schedule " + quote(text);
  std::istringstream words(text);
  std::string word;
  words >> word;
  const auto stagings = stagings_by_name(Staging{});
  if (!stagings.contains(word)) refuse(place, "{}", unknown("staging kind", word, keys_of(stagings)));
  Schedule schedule{.staging = stagings.at(word)};
  const std::vector<std::string> known = keys_of(words_of(schedule));
  while (words >> word) {
    const std::string key = word.substr(0, word.find('='));
    if (!contains(known, key)) refuse(place, "{}", unknown("field", key, known));
    int number = 1;
    const char* const end = word.data() + word.size();
    if (key != word) {
      const auto [stop, error] = std::from_chars(&word[key.size() + 1], end, number);
      if (error != std::errc() || stop != end) refuse(place, "{} needs a whole number", key);
    }
    for_each_field(schedule, [&]<class Number>(const char* name, Number& value, bool /*may_be_flag*/ = false) {
      if (name == key) value = static_cast<Number>(number);
    });
  }
  return schedule;
}

}  // namespace normrun::cuda
