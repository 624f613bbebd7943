#include <normrun/error.hpp>
#include <random>

#include "base/algorithms.hpp"
#include "compiler/memory/verify.hpp"
#include "support/catch.hpp"

using namespace normrun;

namespace {

/// Task i writes buffer i and reads a few recent ones.
std::vector<Task> random_tasks(std::mt19937& random) {
  std::vector<Task> tasks(2 + random() % 40);
  for (int index = 0; index < count_of(tasks); ++index) {
    tasks[index] = {{}, {index}, 1.0 + static_cast<double>(random() % 8), random() % 6 != 0};
    for (auto reads = random() % 3; reads > 0 && index > 0; --reads)
      append_once(tasks[index].reads, index - 1 - static_cast<int>(random() % std::min(index, 6)));
  }
  return tasks;
}

bool uses(const Task& task, int buffer) { return contains(task.reads, buffer) || contains(task.writes, buffer); }

}  // namespace

TEST_CASE("buffers share bytes only where every use of one precedes the other", "[compiler]") {
  int shared = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const std::vector<Task> tasks = random_tasks(random);
    const auto bytes =
        map_to_vector(tasks, [&](const Task&) { return static_cast<std::int64_t>(1 + random() % 3000); });
    const StreamAssignment assignment = assign_streams(tasks, 1 + static_cast<int>(seed % 5));
    const MemoryMap memory = place_buffers(bytes, tasks, assignment, true);
    CHECK_NOTHROW(verify(tasks, assignment, memory));
    for (int later = 0; later < count_of(tasks); ++later) {
      for (int earlier = 0; earlier < later; ++earlier) {
        if (memory.offsets[earlier] + bytes[earlier] <= memory.offsets[later] ||
            memory.offsets[later] + bytes[later] <= memory.offsets[earlier])
          continue;
        ++shared;
        REQUIRE(std::ranges::all_of(indices(0, count_of(tasks)), [&](int task) {
          return !uses(tasks[task], earlier) || assignment.precedes(task, later);
        }));
      }
    }
  }
  CHECK(shared > 1000);
}

TEST_CASE("the verifier catches an unsafe plan", "[compiler]") {
  const std::vector<Task> tasks{{{}, {0}, 9}, {{}, {1}, 9}, {{0, 1}, {2}, 1}};
  const StreamAssignment assignment = assign_streams(tasks, 2);
  REQUIRE(assignment.streams == 2);
  const MemoryMap memory = place_buffers({512, 512, 512}, tasks, assignment, true);
  CHECK_NOTHROW(verify(tasks, assignment, memory));

  for (const int moved : {1, 2}) {
    MemoryMap overlapping = memory;
    overlapping.offsets[moved] = memory.offsets[0] + 256;
    CHECK_THROWS_AS(verify(tasks, assignment, overlapping), Error);
  }
  StreamAssignment hasty = assignment;
  hasty.steps[2].waits.clear();
  CHECK_THROWS_AS(verify(tasks, hasty, memory), Error);
}

TEST_CASE("streams are used only where they pay", "[compiler]") {
  const auto streams_for = [](int count, bool small, int most) {
    return assign_streams(map_to_vector(indices(0, count),
                                        [&](int buffer) {
                                          return Task{{}, {buffer}, 2, small};
                                        }),
                          most)
        .streams;
  };
  CHECK(streams_for(8, true, 8) == 8);
  CHECK(streams_for(8, true, 3) == 3);
  CHECK(streams_for(8, false, 8) == 1);
  CHECK(streams_for(2, true, 8) == 1);
}
