#include <spdlog/fmt/fmt.h>

#include "commands.hpp"
#include "ops/manual.hpp"

namespace normrun::tool {

ExitStatus ops(const Arguments& arguments) {
  fmt::print("{}", arguments.signatures                 ? op_signatures()
                   : arguments.schema || arguments.json ? graph_schema()
                                                        : op_reference());
  return done;
}

}  // namespace normrun::tool
