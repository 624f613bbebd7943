#include "cuda/codegen/source.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "cuda/codegen/region_source.hpp"

namespace normrun::cuda {
namespace {

KernelSource bare_source(const ScheduledRegion& scheduled, SymbolValues largest) {
  KernelSource source;
  write_region(scheduled, "", "", largest, Naming::by_role, source);
  return source;
}

}  // namespace

int most_argument_bytes(const ScheduledRegion& scheduled, SymbolValues largest) {
  // A schedule that copies unaligned rows also takes the extents and strides that vary.
  const Shape& extents = scheduled.region.extents;
  const int spans = element_count(extents).is_static() ? 0 : 2 * count_of(extents) - 1;
  const int words = count_of(bare_source(scheduled, largest).arguments) + spans;
  return static_cast<int>(sizeof(LaunchParams) + words * sizeof(std::uint64_t));
}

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
  const auto bare = map_to_vector(regions, [&](const ScheduledRegion& part) { return bare_source(part, largest); });
  for (int first = 0, end = 1; first < count_of(regions); first = end++) {
    const std::string scope = fmt::format("part_{}", first);
    if (first != 0) source.arguments.push_back({KernelArgument::Kind::launch_params, first});
    source.text += fmt::format("namespace {} {{\n", scope);
    add(regions[first], "NORMRUN_INLINE inline void run(const Arguments& args)", scope);
    source.text += fmt::format("}}  // namespace {}\n\n", scope);
    for (; end < count_of(regions) && bare[end].text == bare[first].text; ++end) {
      source.arguments.push_back({KernelArgument::Kind::launch_params, end});
      append_all(source.arguments, bare[end].arguments);
    }
    fields.push_back(fmt::format("{0}::Arguments {0}[{1}];", scope, end - first));
    calls.insert(calls.begin(),
                 fmt::format("if (has_begun(args.{0}[0])) return {0}::run(part_of_block(args.{0}));", scope));
    blocks_per_sm = std::min(blocks_per_sm, regions[first].schedule.blocks_per_sm);
  }
  source.text +=
      fmt::format("struct Arguments {{\n{}}};\n\nNORMRUN_KERNEL({}, {}, {})(const Arguments args) {{\n{}}}\n",
                  indented(fields, 1), name, regions[0].schedule.threads(), blocks_per_sm, indented(calls, 1));
  return source;
}

}  // namespace normrun::cuda
