// The commands that write one graph file from another.
#include "api/plan_file.hpp"
#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "table.hpp"

namespace normrun::tool {
namespace {

ExitStatus save(const Graph& graph, const Arguments& arguments) {
  check_not_overwritten(arguments.paths[0], arguments.output);
  graph.validate();
  graph.save(arguments.output);
  const auto model = Internals::model_of(graph);
  if (arguments.json) {
    print_json({{"hash", graph.hash()}, {"inputs", keys_of(model->inputs)}, {"outputs", keys_of(model->outputs)}});
  } else {
    fmt::print("wrote {}, with the outputs {}\n", printable(arguments.output.string()),
               printable(join(keys_of(model->outputs))));
  }
  return done;
}

/// Splits at commas, except in a word that is a tensor's whole name.
std::vector<std::string> names_in(const std::vector<std::string>& words, const TensorSpecs& tensors) {
  std::vector<std::string> names;
  for (const std::string& word : words) {
    for (std::size_t start = 0, end = 0; start <= word.size(); start = end + 1) {
      end = tensors.contains(word) ? word.size() : std::min(word.find(',', start), word.size());
      names.push_back(word.substr(start, end - start));
    }
  }
  return names;
}

/// The graph with the sizes of `--dim` as its defaults. Its gradients may hold for some symbols' defaults alone.
Graph with_default_sizes(const Graph& graph, const Arguments& arguments) {
  if (arguments.options.dims.empty()) return graph;
  lower(*Internals::model_of(graph), arguments.options);
  Json document = Json::parse(graph.expanded().to_json());
  for (const auto& [symbol, range] : arguments.options.dims) document["symbols"][symbol] = range.most;
  return Graph::parse(to_text(document), arguments.paths[0]);
}

}  // namespace

Source open_graph(const Arguments& arguments, const Path& file) {
  Source source = open_source(file, arguments.options);
  for (const Path& called : Internals::called_files_of(source.graph)) {
    for (const Path& written : {arguments.output, arguments.trace, arguments.dot})
      check_not_overwritten(called, written);
  }
  for (const std::string& define : arguments.defines) {
    const std::size_t equals = define.find('=');
    if (equals == std::string::npos) refuse("--define " + printable(define), "expected NAME=VALUE");
    source.graph.define(define.substr(0, equals), define.substr(equals + 1));
  }
  return source;
}

void check_not_overwritten(const Path& input, const Path& output) {
  if (is_same_file(input, output))
    refuse(printable(output.string()), "it is the file being read, and is not overwritten");
}

ExitStatus grad(const Arguments& arguments) {
  const Graph graph = with_default_sizes(open_graph(arguments).graph, arguments);
  const auto model = Internals::model_of(graph);
  return save(
      graph.grad(names_in(arguments.of, model->outputs), names_in(arguments.wrt, model->inputs), arguments.grad),
      arguments);
}

ExitStatus import_graph(const Arguments& arguments) { return save(open_graph(arguments).graph, arguments); }

}  // namespace normrun::tool
