#include "api/plan_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "table.hpp"

namespace normrun::tool {

ExitStatus check(const Arguments& arguments) {
  const Source source = open_graph(arguments);
  const auto model = Internals::model_of(source.graph);
  const Program program = lower(*model, source.options);
  const Extents sizes = program.largest_sizes();

  Json tensors = Json::object();
  std::vector<Row> rows{{"tensor", "role", "dtype", "shape"}};
  for (const NamedValue& tensor : program.tensors) {
    const std::string role = model->inputs.contains(tensor.name)    ? "input"
                             : model->outputs.contains(tensor.name) ? "output"
                                                                    : "intermediate";
    const std::string dtype = name_of(program[tensor.value].dtype);
    const Extents shape = evaluate(program[tensor.value].shape, sizes);
    tensors[tensor.name] = {
        {"role", role}, {"dtype", dtype}, {"shape", shape}, {"channels_last", tensor.channels_last}};
    rows.push_back({tensor.name, role, dtype, format_list(shape) + (tensor.channels_last ? " channels_last" : "")});
  }
  if (arguments.json) {
    print_json({{"hash", source.graph.hash()}, {"tensors", tensors}});
  } else {
    print_table(rows);
    fmt::print("valid; hash {}\n", source.graph.hash());
  }
  return done;
}

}  // namespace normrun::tool
