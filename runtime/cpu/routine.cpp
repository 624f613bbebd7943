#include "cpu/routine.hpp"

#include <cstring>

#include "base/algorithms.hpp"
#include "base/size.hpp"

namespace normrun::cpu {
namespace {

/// How far ahead of a stream memory must be asked, to arrive in time.
constexpr std::int64_t prefetch_bytes = 4096;

/// The part of some lines that the loops take in one turn.
struct Patch {
  std::int64_t first_line;
  std::int64_t lines;
  std::int64_t start;
  std::int64_t length;
};

class RoutineRun {
 public:
  RoutineRun(const Routine& routine, const Bench& bench, std::int64_t length)
      : routine_(routine),
        bench_(bench),
        length_(length),
        group_(routine.loops.group),
        strip_(groups_a_strip * group_),
        uses_slots_(routine.slots != 0 || length < group_) {
    for (const Stream& stream : bench.streams) {
      uses_slots_ |= stream.kind == Stream::Kind::indirect || stream.kind == Stream::Kind::discarded;
      shares_memory_ |= stream.kind != Stream::Kind::uniform && stream.line_step == 0;
    }
  }

  void run(std::int64_t lines) const {
    // What all lines share stays in the first-level cache if they take each strip together.
    const std::int64_t band = is_one_strip(length_) || shares_memory_ ? lines : 1;
    const std::int64_t at_once =
        !uses_slots_ || lines == 1 ? lines : std::max<std::int64_t>(strip_ / whole_groups(length_), 1);
    for (int index = 0; index < count_of(bench_.streams); ++index)
      bench_.cursors[index].ahead = ahead_of(bench_.streams[index], band);

    for (std::int64_t first = 0; first < lines; first += band) {
      for (std::int64_t start = 0, length = 0; start < length_; start += length) {
        length = is_one_strip(length_ - start) ? length_ - start : strip_;
        for (std::int64_t line = first; line < first + band; line += at_once)
          run_patch({line, std::min(at_once, first + band - line), start, length});
      }
    }
    for (Stream& stream : bench_.streams) stream.line += lines * stream.line_step;
  }

 private:
  bool is_one_strip(std::int64_t length) const { return length < strip_ + group_; }
  std::int64_t whole_groups(std::int64_t length) const { return (length + group_ - 1) & -group_; }
  std::byte* slot(int index) const { return bench_.slots + index * slot_bytes; }

  std::int64_t ahead_of(const Stream& stream, std::int64_t band) const {
    if (stream.ahead != 0 || stream.kind != Stream::Kind::tensor) return stream.ahead;
    // Where a band's lines lie apart, or are cut into strips, what comes next is a later line.
    const bool is_one_run = stream.line_step <= length_ * stream.element_bytes && is_one_strip(length_);
    if (band == 1 || is_one_run) return prefetch_bytes;
    return stream.line_step * divide_up(prefetch_bytes, std::min(length_, strip_) * stream.element_bytes);
  }

  bool is_staged(const Stream& stream, const Patch& patch) const {
    if (stream.kind != Stream::Kind::tensor)
      return stream.kind == Stream::Kind::indirect || stream.kind == Stream::Kind::discarded;
    if (length_ >= group_) return false;
    return stream.writes || stream.end - (stream.line + (patch.first_line + patch.lines - 1) * stream.line_step) <
                                group_ * stream.element_bytes;
  }

  void run_patch(const Patch& patch) const {
    const int streams = count_of(bench_.streams);
    const std::int64_t slot_step = whole_groups(patch.length) * routine_.loops.element_bytes;
    bool stages = false;
    for (int index = 0; index < streams; ++index) {
      const Stream& stream = bench_.streams[index];
      Cursor& cursor = bench_.cursors[index];
      if (uses_slots_ && is_staged(stream, patch)) {
        cursor = {slot(index), stream.line_step == 0 ? 0 : slot_step, cursor.ahead, false};
        if (stream.reads) move(stream, cursor, patch, false);
        stages = true;
        continue;
      }
      const std::int64_t bytes = stream.kind == Stream::Kind::uniform ? 0 : stream.element_bytes;
      cursor.start = stream.line + patch.first_line * stream.line_step + patch.start * bytes;
      cursor.line_step = stream.line_step;
      cursor.bypasses_cache = stream.bypasses_cache && patch.length == whole_groups(patch.length) &&
                              (reinterpret_cast<std::intptr_t>(cursor.start) | stream.line_step) % cache_line == 0;
    }
    for (int index = streams; index < streams + routine_.slots; ++index)
      bench_.cursors[index] = {slot(index), slot_step, 0, false};

    const Strip strip{bench_.cursors, patch.first_line, patch.lines, patch.length};
    for (const Routine::Clause& clause : routine_.clauses) clause.loop(clause.code.data(), strip);

    for (int index = 0; stages && index < streams; ++index) {
      const Stream& stream = bench_.streams[index];
      if (stream.writes && is_staged(stream, patch)) move(stream, bench_.cursors[index], patch, true);
    }
  }

  /// Between a stream's memory and its slot.
  static void move(const Stream& stream, const Cursor& cursor, const Patch& patch, bool outwards) {
    if (stream.kind == Stream::Kind::discarded) return;
    const auto count = static_cast<int>(patch.length);
    for (std::int64_t index = 0; index < (stream.line_step == 0 ? 1 : patch.lines); ++index) {
      std::byte* const line = stream.line + (patch.first_line + index) * stream.line_step;
      std::byte* const staged = cursor.start + index * cursor.line_step;
      if (stream.kind == Stream::Kind::tensor) {
        std::memcpy(outwards ? line : staged, outwards ? staged : line, patch.length * stream.element_bytes);
      } else if (outwards) {
        stream.mover->write(line, patch.start, count, staged);
      } else {
        stream.mover->read(line, patch.start, count, staged);
      }
    }
  }

  const Routine& routine_;
  const Bench& bench_;
  const std::int64_t length_;
  const std::int64_t group_;
  const std::int64_t strip_;
  bool uses_slots_;
  bool shares_memory_ = false;
};

}  // namespace

void run_routine(const Routine& routine, const Bench& bench, std::int64_t lines, std::int64_t length) {
  RoutineRun(routine, bench, length).run(lines);
}

}  // namespace normrun::cpu
