#include "graph/called_files.hpp"

#include "base/field.hpp"
#include "base/text.hpp"
#include "graph/model.hpp"

namespace normrun {
namespace {

constexpr int most_files = 1000;
constexpr int deepest_nesting = 16;

class Embedder {
 public:
  explicit Embedder(const Path& file) : open_files_{file} {}

  const std::vector<Path>& files() const { return files_; }

  void embed_in(Json& document, const std::string& place, int depth) {
    if (!document.is_object() || !Field(document, place).find("graphs")) return;
    if (depth == deepest_nesting) refuse(place, "graphs are nested over {} deep", deepest_nesting);
    for (const auto& [name, entry] : Field(document, place).at("graphs").members()) {
      Json& graph = document["graphs"][name];
      if (graph.is_object()) {
        embed_in(graph, entry.place(), depth + 1);
      } else {
        graph = read(entry, depth + 1);
      }
    }
  }

 private:
  Json read(const Field& entry, int depth) {
    if (!entry.json().is_string()) entry.expected("a graph, or the path of a graph file");
    const Path file = open_files_.back().parent_path() / entry.text();
    const std::string source = printable(file.string());
    if (std::ranges::any_of(open_files_, [&](const Path& open) { return is_same_file(open, file); }))
      entry.refuse("{} calls itself, directly or through other graphs", source);
    files_.push_back(file);
    if (count_of(files_) > most_files) entry.refuse("the graph names more than {} graph files", most_files);
    // A pipe or a device could keep the reader waiting for ever.
    if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored))
      entry.refuse("there is no file {}", source);
    const std::string text = read_file(file, largest_graph_bytes);
    if ((bytes_ += std::ssize(text)) > largest_graph_bytes)
      entry.refuse("the called files together are over the limit of {} MiB", largest_graph_bytes >> 20);

    Json graph = parse_json(text, source, most_nodes);
    if (!graph.is_object()) Field(graph, source).expected("an object");
    open_files_.push_back(file);
    embed_in(graph, source, depth);
    open_files_.pop_back();
    graph["origin"] = entry.text();
    return graph;
  }

  std::vector<Path> open_files_;
  std::vector<Path> files_;
  std::int64_t bytes_ = 0;
};

}  // namespace

std::vector<Path> embed_called_files(Json& document, const Path& file) {
  Embedder embedder(file);
  embedder.embed_in(document, printable(file.string()), 0);
  return embedder.files();
}

}  // namespace normrun
