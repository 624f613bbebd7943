#include "graph/writer.hpp"

#include "base/algorithms.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

using Order = std::vector<std::string>;

/// `object`'s keys: those in `first` in that order, then the rest.
Order ordered_keys(const Json& object, Order first) {
  std::erase_if(first, [&](const std::string& key) { return !object.contains(key); });
  Order keys = first;
  for (const auto& entry : object.items()) {
    if (!contains(first, entry.key())) keys.push_back(entry.key());
  }
  return keys;
}

std::string on_one_line(const Json& value) {
  if (value.is_array()) return "[" + join(map_to_vector(value, on_one_line)) + "]";
  if (!value.is_object()) return to_text(value);
  const Order keys = ordered_keys(
      value, {"op", "name", "graph", "repeat", "prefix", "inputs", "outputs", "shape", "dtype", "dy", "x", "y", "dx"});
  return "{" +
         join(map_to_vector(keys,
                            [&](const std::string& key) { return to_text(key) + ": " + on_one_line(value[key]); })) +
         "}";
}

std::string one_entry_a_line(const Json& section) {
  if (!section.is_structured() || section.empty()) return on_one_line(section);
  std::vector<std::string> lines;
  for (const auto& entry : section.items()) {
    lines.push_back((section.is_object() ? to_text(entry.key()) + ": " : "") + on_one_line(entry.value()));
  }
  return (section.is_object() ? "{\n    " : "[\n    ") + join(lines, ",\n    ") +
         (section.is_object() ? "\n  }" : "\n  ]");
}

std::string format_called_graphs(const Json& graphs) {
  std::vector<std::string> entries;
  for (const auto& entry : graphs.items()) {
    std::string text = format_graph(entry.value());
    text.pop_back();
    entries.push_back(to_text(entry.key()) + ": " + replace_all(text, "\n", "\n    "));
  }
  return "{\n    " + join(entries, ",\n    ") + "\n  }";
}

}  // namespace

std::string format_graph(const Json& document) {
  const Order keys = ordered_keys(document, {"$schema", "version", "name", "doc", "compute_dtype", "symbols", "defines",
                                             "graphs", "inputs", "intermediates", "nodes", "outputs"});
  const auto section = [&](const std::string& key) {
    if (key == "graphs" && document[key].is_object() && !document[key].empty())
      return to_text(key) + ": " + format_called_graphs(document[key]);
    const bool is_short = key == "symbols" || key == "defines";
    return to_text(key) + ": " + (is_short ? on_one_line(document[key]) : one_entry_a_line(document[key]));
  };
  return "{\n  " + join(map_to_vector(keys, section), ",\n  ") + "\n}\n";
}

}  // namespace normrun
