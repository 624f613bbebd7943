#pragma once

#include "compiler/fusion/fuse.hpp"
#include "harness/compare.hpp"
#include "session/job.hpp"

namespace testing {

using normrun::Path;

/// A temporary folder, removed with all in it.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const Path& path() const { return path_; }
  Path operator/(const std::string& name) const { return path_ / name; }

 private:
  Path path_;
};

/// A path in the source tree.
Path in_source(const std::string& relative);
/// The graph files in a folder of the source tree.
std::vector<Path> graphs_in(const std::string& relative);
/// A graph from the inside of its JSON object, without the version. Single quotes stand for double ones.
normrun::Graph graph_of(std::string text);
/// The first `count` seeds, unless NORMRUN_FIRST_SEED and NORMRUN_SEEDS ask for others.
std::vector<unsigned> seeds(int count);

/// Ends the process with the status that CTest reports as skipped.
[[noreturn]] void skip(const std::string& reason);
void require_gpu();
void require_nvrtc();
/// The first GPU. Without one, the test is skipped.
normrun::CompileOverrides gpu();

/// The message of the bad-input error that `action` throws, or nothing.
std::string refusal_of(const std::function<void()>& action);
bool mentions(const std::string& message, std::initializer_list<std::string_view> words);

/// Runs on drawn inputs.
normrun::HostTensors outputs_of(const normrun::Job& job, int misalignment = 0, int steps = 1);
/// How the outputs differ from the reference device's; empty if they do not.
std::string mismatch(const normrun::Job& job, int misalignment = 0, int steps = 1);
std::string mismatch(const normrun::Job& job, const normrun::HostTensors& outputs, int steps = 1);
/// Comparing with this makes a failed check print the mismatch.
inline constexpr const char* no_mismatch = "";
bool same_bits(const normrun::HostTensors& left, const normrun::HostTensors& right);

/// Each kernel takes the schedule of that rank, modulo the number of its candidates.
normrun::ScheduleChooser by_rank(unsigned rank);
/// The first kernel takes the best schedule whose text has all the words, but none that is given as "!word".
normrun::ScheduleChooser with_words(const std::vector<std::string>& words);
normrun::Job job_on(const normrun::CompileOverrides& overrides, const normrun::Graph& graph,
                    normrun::Options options = {}, normrun::ScheduleChooser choose = {});
const normrun::PlanSummary& summary_of(const normrun::Plan& plan);
normrun::Fusion fused_for_cuda(const normrun::Graph& graph);

}  // namespace testing
