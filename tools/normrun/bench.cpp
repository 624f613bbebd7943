#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "harness/timing.hpp"
#include "table.hpp"

namespace normrun::tool {
namespace {

const PlanSummary& summary_of(const Plan& plan) { return Internals::state_of(plan).prepared->executable->summary(); }

/// Times the whole graph with each candidate tiling of its largest kernel. It changes no plan and no choice.
Json sweep(const Job& job, const Benchmark& benchmark, int limit) {
  const std::vector<PlanSummary::Kernel>& kernels = summary_of(job.plan()).kernels;
  if (kernels.empty()) return Json::array();
  const auto largest =
      static_cast<int>(std::ranges::max_element(kernels, {}, &PlanSummary::Kernel::bytes) - kernels.begin());
  std::vector<std::optional<Plan>> plans(std::min(limit, kernels[largest].candidates));
  parallel_for(count_of(plans), 1, [&](std::int64_t candidate, std::int64_t /*end*/) {
    Source source = job.source();
    source.overrides.choose_schedule = [=](int kernel, const std::vector<std::string>& candidates) {
      return candidates.at(kernel == largest ? candidate : 0);
    };
    plans[candidate] = source.compile();
  });
  // The hopeless ones would take most of the time.
  std::erase_if(plans, [&](const std::optional<Plan>& plan) {
    return summary_of(*plan).kernels[largest].expected_microseconds > 2.5 * kernels[largest].expected_microseconds;
  });
  return map_to_vector(plans, [&](const std::optional<Plan>& plan) {
    const PlanSummary::Kernel& kernel = summary_of(*plan).kernels[largest];
    return Json{{"tiling", kernel.tilings.front()},
                {"expected_us", kernel.expected_microseconds},
                {"median_us", benchmark.median_microseconds(*plan)}};
  });
}

Json measure(const Path& path, const Arguments& arguments) {
  const Job job(open_source(path, arguments.options));
  Benchmark benchmark(job);
  Json result = {{"graph", path.string()},
                 {"device", Internals::state_of(job.plan()).prepared->device->description()},
                 {"bytes", benchmark.bytes()},
                 {"median_us", benchmark.median_microseconds()},
                 {"copy_us", benchmark.copy_microseconds()}};
  if (arguments.sweep != 0) result["sweep"] = sweep(job, benchmark, arguments.sweep);
  return result;
}

void print_result(const Json& result) {
  const auto median = result["median_us"].get<double>();
  const auto copy = result["copy_us"].get<double>();
  const auto bytes = result["bytes"].get<std::int64_t>();
  fmt::print("{:10.2f} {:10.2f} {:6.2f} {:7.0f}  {}\n", median, copy, median / copy,
             static_cast<double>(bytes) / median / 1000, printable(result["graph"].get<std::string>()));
  for (const Json& candidate : result.value("sweep", Json::array())) {
    const auto time = candidate["median_us"].get<double>();
    fmt::print("{:10.2f} {:10} {:6.2f} {:7}    {} (expected {:.1f})\n", time, "", time / copy, "",
               candidate["tiling"].get<std::string>(), candidate["expected_us"].get<double>());
  }
}

}  // namespace

ExitStatus bench(const Arguments& arguments) {
  for (const Path& path : arguments.paths) {
    const Json result = measure(path, arguments);
    if (arguments.json) {
      print_json(result);
    } else {
      if (&path == &arguments.paths.front())
        fmt::print("device: {}\n median us    copy us  ratio    GB/s  graph\n", result["device"].get<std::string>());
      print_result(result);
    }
    static_cast<void>(std::fflush(stdout));
  }
  return done;
}

}  // namespace normrun::tool
