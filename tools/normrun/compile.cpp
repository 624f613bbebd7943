#include "base/error.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "table.hpp"

namespace normrun::tool {

ExitStatus compile(const Arguments& arguments) {
  check_not_overwritten(arguments.paths[0], arguments.output);
  const Plan plan = open_graph(arguments).compile();
  plan.save(arguments.output);
  if (arguments.json) {
    fmt::print("{}\n", plan.describe());
  } else {
    fmt::print("wrote {} for {}\n", printable(arguments.output.string()), plan.device());
  }
  return done;
}

}  // namespace normrun::tool
