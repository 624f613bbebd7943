#include "support/checks.hpp"

#include <cstdlib>
#include <numeric>

#include "base/error.hpp"
#include "cuda/backend.hpp"
#include "cuda/launch_plan.hpp"
#include "cuda/make_backend.hpp"

namespace testing {

using namespace normrun;
namespace fs = std::filesystem;

Folder::Folder() {
  std::string pattern = (fs::temp_directory_path() / "normrun-test-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) fail(pattern, "cannot be made");
  path_ = pattern;
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

// Tests that are carried to another machine run from the root of a copy of the tree.
Path in_source(const std::string& relative) {
  return Path(fs::exists(NORMRUN_SOURCE_DIR) ? NORMRUN_SOURCE_DIR : ".") / relative;
}

std::vector<Path> graphs_in(const std::string& relative) {
  std::vector<Path> files;
  for (const auto& entry : fs::directory_iterator(in_source(relative))) {
    if (entry.path().extension() == ".json") files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

Graph graph_of(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return Graph::parse("{\"version\": 1, " + text + "}");
}

std::vector<unsigned> seeds(int count) {
  const auto setting = [](const char* name, int fallback) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return value != nullptr ? std::stoi(value) : fallback;
  };
  std::vector<unsigned> chosen(setting("NORMRUN_SEEDS", count));
  std::iota(chosen.begin(), chosen.end(), setting("NORMRUN_FIRST_SEED", 0));
  return chosen;
}

void skip(const std::string& reason) {
  fmt::print("skipped: {}\n", reason);
  static_cast<void>(std::fflush(stdout));
  std::_Exit(77);
}

void require_gpu() {
  // Any other failure, such as a broken driver or a card that is out of memory, fails the test.
  const bool is_required = std::getenv("NORMRUN_REQUIRE_GPU") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  try {
    cuda::open_gpu(0);
  } catch (const Error& error) {
    const auto says = [&](const char* words) { return mentions(error.what(), {words}); };
    if (is_required || !(says("driver was not found") || says("no CUDA-capable device") || says("built without")))
      throw;
    skip(error.what());
  }
}

CompileOverrides gpu() {
  require_gpu();
  return {.backend = cuda::make_backend(0)};
}

void require_nvrtc() {
  try {
    cuda::nvrtc().identity(cuda::typical_target("sm_90"));
  } catch (const Error& error) {
    if (!mentions(error.what(), {"was not found"}) && !mentions(error.what(), {"built without"})) throw;
    skip(error.what());
  }
}

std::string refusal_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_input) throw;
    return error.what();
  }
  return {};
}

bool mentions(const std::string& message, std::initializer_list<std::string_view> words) {
  return std::ranges::all_of(words, [&](std::string_view word) { return message.find(word) != std::string::npos; });
}

HostTensors outputs_of(const Job& job, int misalignment, int steps) {
  BoundExecutor bound(job.plan(), job.sizes(), misalignment);
  bound.load(job.inputs());
  for (int step = 0; step < steps; ++step) bound.executor().execute();
  return bound.outputs();
}

std::string mismatch(const Job& job, int misalignment, int steps) {
  return mismatch(job, outputs_of(job, misalignment, steps), steps);
}

std::string mismatch(const Job& job, const HostTensors& outputs, int steps) {
  std::string failures;
  for (const Comparison& comparison : compare_all(outputs, job.run_reference(steps), {})) {
    if (!comparison.failure.empty()) failures += comparison.name + ": " + comparison.failure + "\n";
  }
  for (const PlanSummary::Kernel& kernel : summary_of(job.plan()).kernels) {
    if (!failures.empty()) failures += kernel.name + ": " + kernel.schedules.front() + "\n";
  }
  return failures;
}

bool same_bits(const HostTensors& left, const HostTensors& right) {
  return std::ranges::equal(left, right,
                            [](const auto& one, const auto& other) { return one.second.bytes == other.second.bytes; });
}

ScheduleChooser by_rank(unsigned rank) {
  return
      [=](int /*kernel*/, const std::vector<std::string>& candidates) { return candidates[rank % candidates.size()]; };
}

ScheduleChooser with_words(const std::vector<std::string>& words) {
  return [=](int kernel, const std::vector<std::string>& candidates) {
    const auto found = std::ranges::find_if(candidates, [&](const std::string& text) {
      return kernel != 0 || std::ranges::all_of(words, [&](const std::string& word) {
               return word.starts_with('!') ? !mentions(text, {word.substr(1)}) : mentions(text + " ", {word});
             });
    });
    if (found == candidates.end()) fail("", "no schedule has the words {}", fmt::join(words, " "));
    return *found;
  };
}

Job job_on(const CompileOverrides& overrides, const Graph& graph, Options options, ScheduleChooser choose) {
  Source source{graph, std::move(options), overrides};
  source.overrides.choose_schedule = std::move(choose);
  return Job(source, {.seed = 1});
}

const PlanSummary& summary_of(const Plan& plan) { return Internals::state_of(plan).prepared->executable->summary(); }

Fusion fused_for_cuda(const Graph& graph) {
  return fuse(lower(*Internals::model_of(graph), Options{}), true, cuda::capabilities);
}

}  // namespace testing
