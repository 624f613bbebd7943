#include "compiler/streams/assign_streams.hpp"

#include <unordered_map>

#include "base/algorithms.hpp"

namespace normrun {
namespace {

/// The extra cost of waiting for a kernel on another stream, over following one on the same stream.
constexpr double crossing_microseconds = 1.5;

struct Estimate {
  StreamAssignment assignment;
  double microseconds = 0;
};

Step step_on(int stream, const std::vector<int>& needs, const std::vector<int>& tails,
             const StreamAssignment& assignment) {
  Step step{stream, {}, std::vector<int>(tails.size(), -1)};
  const auto follow = [&](int earlier) {
    const Step& before = assignment.steps[earlier];
    for (std::size_t index = 0; index < tails.size(); ++index)
      step.after[index] = std::max(step.after[index], before.after[index]);
    step.after[before.stream] = std::max(step.after[before.stream], earlier);
  };
  if (tails[stream] >= 0) follow(tails[stream]);
  for (auto needed = needs.rbegin(); needed != needs.rend(); ++needed) {
    if (step.after[assignment.steps[*needed].stream] >= *needed) continue;
    step.waits.push_back(*needed);
    follow(*needed);
  }
  return step;
}

/// Puts each task on the stream where it can start first.
Estimate list_schedule(const std::vector<Task>& tasks, const std::vector<std::vector<int>>& dependencies, int streams) {
  Estimate result;
  StreamAssignment& assignment = result.assignment;
  std::vector<int> tails(streams, -1);
  std::vector<double> ends;
  for (const Task& task : tasks) {
    const std::vector<int>& needs = dependencies[ends.size()];
    const auto start_on = [&](int stream) {
      double start = tails[stream] >= 0 ? ends[tails[stream]] : 0;
      for (const int needed : needs) {
        start = std::max(start, ends[needed] + (assignment.steps[needed].stream != stream ? crossing_microseconds : 0));
      }
      return start;
    };
    // Tasks that fill the device gain nothing from running side by side.
    const int stream =
        task.small ? std::ranges::min(indices(0, std::min(streams, assignment.streams + 1)), {}, start_on) : 0;
    const double end = start_on(stream) + task.microseconds;
    assignment.steps.push_back(step_on(stream, needs, tails, assignment));
    assignment.streams = std::max(assignment.streams, stream + 1);
    tails[stream] = count_of(ends);
    ends.push_back(end);
    result.microseconds = std::max(result.microseconds, end);
  }
  return result;
}

}  // namespace

std::vector<std::vector<int>> find_dependencies(const std::vector<Task>& tasks) {
  struct Uses {
    std::vector<int> writer;
    std::vector<int> readers;
  };
  std::unordered_map<int, Uses> uses;
  std::vector<std::vector<int>> dependencies;
  for (const Task& task : tasks) {
    std::vector<int> needs;
    for (const int buffer : task.reads) append_all(needs, uses[buffer].writer);
    for (const int buffer : task.writes) {
      append_all(needs, uses[buffer].writer);
      append_all(needs, uses[buffer].readers);
    }
    for (const int buffer : task.reads) uses[buffer].readers.push_back(count_of(dependencies));
    for (const int buffer : task.writes) uses[buffer] = {{count_of(dependencies)}, {}};
    std::ranges::sort(needs);
    needs.erase(std::unique(needs.begin(), needs.end()), needs.end());
    dependencies.push_back(std::move(needs));
  }
  return dependencies;
}

StreamAssignment assign_streams(const std::vector<Task>& tasks, int max_streams) {
  const auto dependencies = find_dependencies(tasks);
  Estimate serial = list_schedule(tasks, dependencies, 1);
  Estimate spread = list_schedule(tasks, dependencies, max_streams);
  const bool pays = spread.microseconds + 2 * crossing_microseconds < 0.9 * serial.microseconds;
  return std::move(pays ? spread.assignment : serial.assignment);
}

}  // namespace normrun
