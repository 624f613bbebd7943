#include "cuda/codegen/source.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "cuda/codegen/region_source.hpp"

namespace normrun::cuda {

KernelSource generate_source(const std::vector<ScheduledRegion>& regions, const std::string& name, SymbolValues largest,
                             Naming naming) {
  Lines includes;
  for (const auto& part : regions)
    append_once(includes, fmt::format(R"(#include "{}.cuh")", part.region.nest.has_columns() ? "channels" : "rows"));
  KernelSource source{name, indented(includes, 0) + "\nusing namespace normrun;\n\n", {}};
  const auto add = [&](const ScheduledRegion& part, const std::string& head, const std::string& scope) {
    write_region(part, head, scope, largest, naming, source);
  };
  if (regions.size() == 1) {
    add(regions[0],
        fmt::format("NORMRUN_KERNEL({}, Config::threads, Config::blocks_per_sm)(const Arguments args)", name), "");
    return source;
  }

  Lines fields;
  Lines calls;
  int blocks_per_sm = regions[0].schedule.blocks_per_sm;
  for (const ScheduledRegion& part : regions) {
    const std::string scope = fmt::format("part_{}", fields.size());
    if (!fields.empty()) source.arguments.push_back({KernelArgument::Kind::launch_params, count_of(fields)});
    source.text += fmt::format("namespace {} {{\n", scope);
    add(part, "NORMRUN_INLINE inline void run(const Arguments& args)", scope);
    source.text += fmt::format("}}  // namespace {}\n\n", scope);
    fields.push_back(fmt::format("{0}::Arguments {0};", scope));
    calls.insert(calls.begin(),
                 fmt::format("if (block_index() >= args.{0}.params.first_block) return {0}::run(args.{0});", scope));
    blocks_per_sm = std::min(blocks_per_sm, part.schedule.blocks_per_sm);
  }
  source.text +=
      fmt::format("struct Arguments {{\n{}}};\n\nNORMRUN_KERNEL({}, {}, {})(const Arguments args) {{\n{}}}\n",
                  indented(fields, 1), name, regions[0].schedule.threads(), blocks_per_sm, indented(calls, 1));
  return source;
}

}  // namespace normrun::cuda
