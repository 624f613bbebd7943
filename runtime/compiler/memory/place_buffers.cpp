#include "compiler/memory/place_buffers.hpp"

#include <map>

#include "base/algorithms.hpp"

namespace normrun {
namespace {

/// For each stream, the last step that touched some bytes, or -1.
using LastUses = std::vector<int>;

/// A best-fit allocator. It takes the smallest gap that the step may safely reuse, or else grows the workspace.
class Arena {
 public:
  std::int64_t take(std::int64_t bytes, const Step& step) {
    const auto is_usable = [&](const Gap& gap) {
      return std::ranges::equal(gap.last_uses, step.after, std::less_equal{});
    };
    std::int64_t best_start = end_;
    std::int64_t best_length = INT64_MAX;
    for (auto gap = gaps_.begin(); gap != gaps_.end();) {
      const std::int64_t start = gap->first;
      std::int64_t stop = start;
      for (; gap != gaps_.end() && gap->first == stop && is_usable(gap->second); ++gap) stop += gap->second.bytes;
      if (stop == start) ++gap;
      // A gap at the end of the workspace can be extended, but one that already fits is preferred.
      const std::int64_t length = stop - start >= bytes ? stop - start : stop == end_ ? INT64_MAX - 1 : INT64_MAX;
      if (length < best_length) std::tie(best_start, best_length) = std::pair(start, length);
    }
    occupy(best_start, best_start + bytes);
    return best_start;
  }

  void release(std::int64_t offset, std::int64_t bytes, const LastUses& last_uses) {
    gaps_[offset] = {bytes, last_uses};
  }
  std::int64_t end() const { return end_; }

 private:
  struct Gap {
    std::int64_t bytes;
    LastUses last_uses;
  };

  void occupy(std::int64_t start, std::int64_t stop) {
    for (auto gap = gaps_.lower_bound(start); gap != gaps_.end() && gap->first < stop; gap = gaps_.erase(gap)) {
      const std::int64_t left = gap->first + gap->second.bytes - stop;
      if (left > 0) gaps_[stop] = {left, gap->second.last_uses};
    }
    end_ = std::max(end_, stop);
  }

  std::map<std::int64_t, Gap> gaps_;
  std::int64_t end_ = 0;
};

std::vector<int> touched_by(const Task& task) {
  std::vector<int> buffers;
  for (const auto* list : {&task.writes, &task.reads}) {
    for (const int buffer : *list) append_once(buffers, buffer);
  }
  return buffers;
}

}  // namespace

MemoryMap place_buffers(const std::vector<std::int64_t>& bytes, const std::vector<Task>& tasks,
                        const StreamAssignment& assignment, bool reuse) {
  MemoryMap map{std::vector<std::int64_t>(bytes.size(), -1), bytes};
  std::vector<LastUses> last_uses(bytes.size());
  for (int index = 0; index < count_of(tasks); ++index) {
    const Step& step = assignment.steps[index];
    for (const int buffer : touched_by(tasks[index])) {
      last_uses[buffer].resize(step.after.size(), -1);
      last_uses[buffer][step.stream] = index;
    }
  }
  Arena arena;
  for (int index = 0; index < count_of(tasks); ++index) {
    std::vector<int> buffers = touched_by(tasks[index]);
    std::erase_if(buffers, [&](int buffer) { return bytes[buffer] == 0; });
    std::ranges::stable_sort(buffers, std::greater{}, [&](int buffer) { return bytes[buffer]; });
    for (const int buffer : buffers) {
      if (map.offsets[buffer] < 0)
        map.offsets[buffer] = arena.take(round_up(bytes[buffer], workspace_alignment), assignment.steps[index]);
    }
    for (const int buffer : buffers) {
      if (reuse && std::ranges::max(last_uses[buffer]) == index) {
        arena.release(map.offsets[buffer], round_up(bytes[buffer], workspace_alignment), last_uses[buffer]);
      }
    }
  }
  map.total = arena.end();
  return map;
}

}  // namespace normrun
