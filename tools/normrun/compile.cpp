#include "base/error.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "table.hpp"

namespace normrun::tool {

ExitStatus compile(const Arguments& arguments) {
  std::error_code ignored;
  if (std::filesystem::equivalent(arguments.paths[0], arguments.output, ignored))
    refuse("--output", "it is the file being compiled");
  const Plan plan = Plan::load(arguments.paths[0], arguments.options);
  plan.save(arguments.output);
  if (arguments.json) {
    fmt::print("{}\n", plan.describe());
  } else {
    fmt::print("wrote {} for {}\n", printable(arguments.output.string()), plan.device());
  }
  return done;
}

}  // namespace normrun::tool
