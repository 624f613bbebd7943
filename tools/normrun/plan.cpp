#include "api/plan_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "cuda/driver/toolchain.hpp"
#include "dot.hpp"
#include "table.hpp"
#include "world.hpp"

namespace normrun::tool {
namespace {

/// The nodes of each call stand on a line of their own, which names the call once.
std::string list_nodes(const std::vector<int>& nodes, const Model& model) {
  constexpr std::string_view mark = ", node ";
  std::string text;
  std::string last_call;
  for (const int node : nodes) {
    const std::string& title = model.nodes[node].title;
    const std::size_t cut = title.rfind(mark);
    const std::string call = cut == std::string::npos ? "" : title.substr(0, cut + mark.size());
    if (!text.empty()) text += call == last_call ? ", " : "\n            ";
    text += title.substr(call == last_call ? call.size() : 0);
    last_call = call;
  }
  return text;
}

void print_kernel(int index, const PlanSummary::Kernel& kernel, const Model& model) {
  std::vector<int> nodes = kernel.nodes;
  std::ranges::sort(nodes);
  fmt::print("\nkernel {}: {}, on stream {}{}\n", index, kernel.name, kernel.stream,
             kernel.needs.empty() ? "" : fmt::format(", after {}", fmt::join(kernel.needs, ", ")));
  const auto line = [](const char* label, const std::string& text) { fmt::print("  {:10}{}\n", label, text); };
  if (!nodes.empty()) line("nodes", list_nodes(nodes, model));
  if (index > 0)
    line("cut", kernel.cut_reason.empty() ? "it shares no large tensor with an earlier kernel" : kernel.cut_reason);
  line("moves", format_bytes(kernel.bytes));
  for (const std::string& schedule : kernel.schedules) line("schedule", schedule);
  if (kernel.threads == 0) return;
  line("launch", fmt::format("{} blocks of {} threads, {} of shared memory", kernel.blocks, kernel.threads,
                             format_bytes(kernel.shared_bytes)));
  line("model", fmt::format("expects {:.1f} us", kernel.expected_microseconds) +
                    (kernel.candidates != 0 ? fmt::format("; there were {} candidates", kernel.candidates) : ""));
}

void print_plan(const Plan& plan) {
  const Internals::PlanState& state = Internals::state_of(plan);
  const PlanSummary& summary = state.prepared->executable->summary();
  print_table({{"hash", state.hash},
               {"device", plan.device()},
               {"cache", fmt::format("{}; {} kernels compiled", state.cache_hit ? "hit" : "miss", state.compiled)},
               {"kernels", std::to_string(summary.kernels.size())},
               {"streams", std::to_string(summary.streams)},
               {"workspace", format_bytes(summary.workspace_bytes)}});
  if (plan.device() == "reference")
    fmt::print("\nThe reference device has no kernels. Add --arch sm_90 to see the plan for a GPU.\n");
  for (int index = 0; index < count_of(summary.kernels); ++index)
    print_kernel(index, summary.kernels[index], *state.model);
  if (summary.buffers.empty()) return;
  std::vector<Row> rows{{}, {"workspace", "offset", "size", "kernels"}};
  for (const PlanSummary::Buffer& buffer : summary.buffers) {
    rows.push_back({buffer.name, std::to_string(buffer.offset), format_bytes(buffer.bytes),
                    fmt::format("{} to {}", buffer.first_kernel, buffer.last_kernel)});
  }
  print_table(rows);
}

void write_sources(const PlanSummary& summary, const Path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  for (const cuda::Header& header : cuda::kernel_headers()) write_file(folder / header.name, header.text);
  for (int index = 0; index < count_of(summary.kernels); ++index) {
    const PlanSummary::Kernel& kernel = summary.kernels[index];
    for (int variant = 0; variant < count_of(kernel.sources); ++variant) {
      write_file(
          folder / fmt::format("{}_{}{}.cu", index, kernel.name, variant == 0 ? "" : fmt::format("_{}", variant + 1)),
          kernel.sources[variant]);
    }
  }
}

}  // namespace

ExitStatus plan(const Arguments& arguments) {
  check_not_overwritten(arguments.paths[0], arguments.dot);
  Source source = open_graph(arguments);
  source.overrides.ranks = arguments.ranks != 0 ? arguments.ranks : launched_ranks();
  const Plan compiled = source.compile();
  const Internals::PlanState& state = Internals::state_of(compiled);
  const PlanSummary& summary = state.prepared->executable->summary();
  if (!arguments.source_folder.empty()) write_sources(summary, arguments.source_folder);
  if (!arguments.dot.empty()) write_file(arguments.dot, draw_plan(*state.model, summary));
  if (arguments.json) {
    fmt::print("{}\n", compiled.describe());
  } else {
    print_plan(compiled);
  }
  return done;
}

}  // namespace normrun::tool
