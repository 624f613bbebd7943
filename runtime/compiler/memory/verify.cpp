#include "compiler/memory/verify.hpp"

#include <map>

#include "base/algorithms.hpp"
#include "base/error.hpp"

namespace normrun {
namespace {

/// For each stream, a step on it or -1.
using Clock = std::vector<int>;

void advance(Clock& clock, const Clock& other) {
  std::ranges::transform(clock, other, clock.begin(), [](int left, int right) { return std::max(left, right); });
}

class Replay {
 public:
  Replay(const StreamAssignment& assignment, const MemoryMap& memory)
      : memory_(memory),
        never_(assignment.streams, -1),
        uses_(memory.offsets.size(), {never_, never_}),
        stream_clocks_(assignment.streams, never_) {
    pieces_[0] = -1;
  }

  void run(const Task& task, const Step& step) {
    Clock& now = stream_clocks_[step.stream];
    for (const int waited : step.waits) advance(now, step_clocks_.at(waited));
    const int index = count_of(step_clocks_);
    for (const int buffer : task.writes) {
      ensure(is_past(uses_[buffer].any, now), "a buffer is overwritten while it may be in use");
      if (memory_.offsets[buffer] >= 0) claim(buffer, now);
    }
    for (const int buffer : task.reads)
      ensure(is_past(uses_[buffer].write, now), "a buffer is read while it may be written");
    for (const auto* buffers : {&task.reads, &task.writes}) {
      for (const int buffer : *buffers) {
        ensure(memory_.bytes[buffer] == 0 || uses_[buffer].intact, "a buffer in use has no bytes of its own");
        uses_[buffer].any[step.stream] = index;
      }
    }
    for (const int buffer : task.writes) uses_[buffer].write[step.stream] = index;
    now[step.stream] = index;
    step_clocks_.push_back(now);
  }

 private:
  struct Uses {
    Clock any;
    Clock write;
    bool intact = false;
  };

  static bool is_past(const Clock& uses, const Clock& now) { return std::ranges::equal(uses, now, std::less_equal{}); }

  std::map<std::int64_t, int>::iterator cut_at(std::int64_t offset) {
    return pieces_.emplace(offset, std::prev(pieces_.upper_bound(offset))->second).first;
  }

  void claim(int buffer, const Clock& now) {
    const std::int64_t end = memory_.offsets[buffer] + memory_.bytes[buffer];
    ensure(end <= memory_.total, "a buffer lies outside the workspace");
    const auto last = cut_at(end);
    const auto first = cut_at(memory_.offsets[buffer]);
    for (auto piece = first; piece != last; ++piece) {
      if (piece->second < 0) continue;
      ensure(is_past(uses_[piece->second].any, now), "bytes are reused while they may be in use");
      uses_[piece->second].intact = false;
    }
    pieces_.erase(std::next(first), last);
    first->second = buffer;
    uses_[buffer].intact = true;
  }

  const MemoryMap& memory_;
  Clock never_;
  std::vector<Uses> uses_;
  std::vector<Clock> stream_clocks_;
  std::vector<Clock> step_clocks_;
  /// From each offset to the next: the buffer written there last, or -1.
  std::map<std::int64_t, int> pieces_;
};

}  // namespace

void verify(const std::vector<Task>& tasks, const StreamAssignment& assignment, const MemoryMap& memory) {
  Replay replay(assignment, memory);
  for (std::size_t index = 0; index < tasks.size(); ++index) replay.run(tasks[index], assignment.steps[index]);
}

}  // namespace normrun
