#include "graph/defines.hpp"

#include "base/field.hpp"
#include "base/text.hpp"
#include "graph/model.hpp"

namespace normrun {
namespace {

class Replacer {
 public:
  Replacer(const Json& values, std::set<std::string>& used, const std::string& place)
      : values_(values), used_(used), place_(place) {}

  void replace_in(Json& value) {
    if (value.is_string()) {
      value = replaced(value.get_ref<const std::string&>());
    } else if (value.is_structured()) {
      for (Json& element : value) replace_in(element);
    }
  }

 private:
  /// A text that is only "{name}" becomes the value itself, which may be a number.
  Json replaced(const std::string& text) {
    std::string result;
    std::size_t done = 0;
    for (std::size_t open = text.find('{'); open != std::string::npos; open = text.find('{', open + 1)) {
      const std::size_t close = text.find_first_of("{}", open + 1);
      if (close == std::string::npos || text[close] != '}') continue;
      const auto value = values_.find(text.substr(open + 1, close - open - 1));
      if (value == values_.end()) continue;
      const std::string word = value->is_string() ? value->get<std::string>() : to_text(*value);
      if ((added_bytes_ += std::ssize(word)) > largest_graph_bytes)
        refuse(place_, "its defines expand past the limit of {} MiB", largest_graph_bytes >> 20);
      used_.insert(value.key());
      if (open == 0 && close + 1 == text.size()) return *value;
      result += text.substr(done, open - done) + word;
      done = close + 1;
    }
    return result + text.substr(done);
  }

  const Json& values_;
  std::set<std::string>& used_;
  const std::string& place_;
  std::int64_t added_bytes_ = 0;
};

/// The defines of a graph and of all that it calls.
void collect_defines(const Field& graph, std::map<std::string, Field>& found) {
  if (const auto defines = graph.find("defines")) {
    for (const auto& define : defines->members()) found.insert(define);
  }
  if (const auto graphs = graph.find("graphs")) {
    for (const auto& called : graphs->members()) collect_defines(called.second, found);
  }
}

}  // namespace

Defines apply_defines(Json& document, const std::string& place, Defines inherited) {
  Json own = Json::object();
  if (const auto defines = Field(document, place).find("defines")) {
    for (const auto& [name, value] : defines->members()) {
      if (name == "i") value.refuse("{{i}} is the round of a call, and cannot be defined");
      if (!value.json().is_string() && !value.json().is_number()) value.expected("a number or text");
      own[name] = *inherited.values.emplace(name, value.json()).first;
    }
  }
  document.erase("defines");
  Replacer replacer(own, *inherited.used, place);
  for (const char* key : {"compute_dtype", "inputs", "intermediates", "nodes", "outputs"}) {
    if (document.contains(key)) replacer.replace_in(document[key]);
  }
  return inherited;
}

void set_define(Json& document, const std::string& place, const std::string& name, const std::string& text) {
  std::map<std::string, Field> defines;
  collect_defines(Field(document, place), defines);
  if (!defines.contains(name)) refuse(place, "{}", unknown("define", name, keys_of(defines)));
  const Field& present = defines.at(name);
  const Json value = present.json().is_number() ? Json::parse(text, nullptr, false) : Json(text);
  if (present.json().is_number() && !value.is_number()) present.refuse("expected a number, found {}", quote(text));
  document["defines"][name] = value;
}

}  // namespace normrun
