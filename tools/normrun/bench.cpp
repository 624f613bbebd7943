#include <charconv>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "harness/timing.hpp"
#include "table.hpp"

namespace normrun::tool {
namespace {

const PlanSummary& summary_of(const Plan& plan) { return Internals::state_of(plan).prepared->executable->summary(); }

int largest_kernel(const Plan& plan) {
  const std::vector<PlanSummary::Kernel>& kernels = summary_of(plan).kernels;
  const auto bytes = [](const PlanSummary::Kernel& kernel) { return kernel.candidates != 0 ? kernel.bytes : -1; };
  return static_cast<int>(std::ranges::max_element(kernels, {}, bytes) - kernels.begin());
}

/// Each of `texts` is a schedule for the largest kernel, or "K:schedule" for kernel K.
Source with_schedules(Source source, const std::vector<std::string>& texts) {
  if (texts.empty()) return source;
  Source dry = source;
  dry.overrides.is_dry_run = true;
  const Plan plan = dry.compile();
  std::map<int, std::string> chosen;
  for (const std::string& text : texts) {
    int kernel = largest_kernel(plan);
    const std::size_t colon = text.find(':');
    if (colon != std::string::npos) {
      const auto [stop, error] = std::from_chars(text.data(), &text[colon], kernel);
      if (error != std::errc() || stop != &text[colon])
        refuse("--schedule " + quote(text), "expected a kernel's number before the colon");
    }
    if (kernel < 0 || kernel >= count_of(summary_of(plan).kernels) || summary_of(plan).kernels[kernel].candidates == 0)
      refuse("--schedule " + quote(text), "the plan on {} has no kernel {} that takes a schedule", plan.device(),
             kernel);
    chosen[kernel] = colon == std::string::npos ? text : text.substr(colon + 1);
  }
  source.overrides.choose_schedule = [chosen](int kernel, const std::vector<std::string>& candidates) {
    return chosen.contains(kernel) ? chosen.at(kernel) : candidates.front();
  };
  return source;
}

/// Times the whole graph with each candidate schedule of its largest kernel. It changes no plan and no choice.
Json sweep(const Job& job, const ColdTimer& timer, int limit) {
  const std::vector<PlanSummary::Kernel>& kernels = summary_of(job.plan()).kernels;
  if (kernels.empty()) return Json::array();
  const int largest = largest_kernel(job.plan());
  std::vector<std::optional<Plan>> plans(std::min(limit, kernels[largest].candidates));
  parallel_for(count_of(plans), 1, [&](std::int64_t rank, std::int64_t /*end*/) {
    Source source = job.source();
    source.overrides.choose_schedule = [&](int kernel, const std::vector<std::string>& candidates) {
      return kernel == largest ? candidates.at(std::min<std::size_t>(rank, candidates.size() - 1)) : candidates.front();
    };
    plans[rank] = source.compile();
  });
  return map_to_vector(plans, [&](const std::optional<Plan>& plan) {
    const PlanSummary::Kernel& kernel = summary_of(*plan).kernels[largest];
    return Json{{"schedule", kernel.schedules.front()},
                {"tiling", kernel.schedules.front()},
                {"expected_us", kernel.expected_microseconds},
                {"median_us", timer.microseconds(*plan)}};
  });
}

Json measure(const Path& path, const Arguments& arguments) {
  const Job job(with_schedules(open_graph(arguments, path), arguments.schedules));
  const ColdTimer timer = timer_for(job);
  Json result = {{"graph", path.string()},
                 {"device", Internals::state_of(job.plan()).prepared->device->description()},
                 {"bytes", timer.bytes()},
                 {"median_us", timer.microseconds(job.plan())},
                 {"copy_us", copy_microseconds(timer.bytes(), job.source().options)}};
  if (arguments.sweep != 0) result["sweep"] = sweep(job, timer, arguments.sweep);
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
               candidate["schedule"].get<std::string>(), candidate["expected_us"].get<double>());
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
