#include "cpu/chain.hpp"

#include <cstring>

#include "base/algorithms.hpp"
#include "base/size.hpp"
#include "cpu/moves.hpp"

namespace normrun::cpu {
namespace {

/// The prefetch distance that covers the latency of memory.
constexpr std::int64_t prefetch_bytes = 4096;

/// In a shorter line, the partial cache lines at its ends cost what non-temporal stores would save.
constexpr std::int64_t min_realigned_bytes = 1024;

bool is_aligned(const std::byte* line, std::int64_t line_stride) {
  return (reinterpret_cast<std::intptr_t>(line) | line_stride) % cache_line == 0;
}

/// The lines and columns that each microkernel gets in one call.
struct StripRange {
  std::int64_t first_line;
  std::int64_t lines;
  std::int64_t start;
  std::int64_t length;
};

class StripMiner {
 public:
  StripMiner(const Chain& chain, const ChainBuffers& buffers, std::int64_t length)
      : chain_(chain),
        buffers_(buffers),
        length_(length),
        group_(chain.compiled.group),
        strip_(groups_per_strip * group_),
        uses_slots_(chain.slots != 0 || length < group_) {
    for (const Stream& stream : buffers.streams) {
      uses_slots_ |=
          stream.kind == Stream::Kind::indirect || stream.kind == Stream::Kind::discarded || is_realigned(stream);
      transposes_ |= stream.kind == Stream::Kind::indirect && stream.gather_scatter->transposes();
      shares_memory_ |= stream.kind != Stream::Kind::uniform && stream.line_stride == 0;
    }
    transposes_ &= chain.period <= strip_ / transposed_lines;
    strip_ = transposes_ ? strip_ / transposed_lines : std::max(strip_, chain.period);
  }

  void run(std::int64_t lines) const {
    // A band of lines finishes each strip before the next, so that an operand which they share stays in L1.
    const std::int64_t band = transposes_ ? lines_in_a_slot() : is_one_strip(length_) || shares_memory_ ? lines : 1;
    const std::int64_t at_once = uses_slots_ ? lines_in_a_slot() : lines;
    for (int index = 0; index < count_of(buffers_.streams); ++index)
      buffers_.cursors[index].prefetch_offset = prefetch_offset_of(buffers_.streams[index], band);

    for (std::int64_t first = 0; first < lines; first += band) {
      const std::int64_t end = std::min(first + band, lines);
      for (std::int64_t start = 0, length = 0; start < length_; start += length) {
        length = is_one_strip(length_ - start) ? length_ - start : strip_;
        for (std::int64_t line = first; line < end; line += at_once)
          run_strip({line, std::min(at_once, end - line), start, length});
      }
    }
    for (Stream& stream : buffers_.streams) stream.line += lines * stream.line_stride;
  }

 private:
  /// A line's last strip takes what would be too short for a group.
  bool is_one_strip(std::int64_t length) const { return length < strip_ + group_; }
  std::int64_t lines_in_a_slot() const {
    return std::max<std::int64_t>(groups_per_strip * group_ / whole_groups(length_),
                                  transposes_ ? transposed_lines : 1);
  }
  std::int64_t whole_groups(std::int64_t length) const { return (length + group_ - 1) & -group_; }
  std::byte* slot(int index) const { return buffers_.slots + index * slot_bytes; }

  std::int64_t prefetch_offset_of(const Stream& stream, std::int64_t band) const {
    if (stream.prefetch_offset != 0 || stream.kind != Stream::Kind::tensor) return stream.prefetch_offset;
    // If a band's lines are not adjacent, or have several strips, the next memory to be read is in a later line.
    const bool is_one_run = stream.line_stride <= length_ * stream.element_bytes && is_one_strip(length_);
    if (band == 1 || is_one_run) return prefetch_bytes;
    return stream.line_stride * divide_up(prefetch_bytes, std::min(length_, strip_) * stream.element_bytes);
  }

  /// Non-temporal stores need whole cache lines. Long lines that start or end within one go through the slot.
  bool is_realigned(const Stream& stream) const {
    return stream.kind == Stream::Kind::tensor && stream.non_temporal && !stream.reads &&
           length_ * stream.element_bytes >= min_realigned_bytes &&
           (length_ != whole_groups(length_) || !is_aligned(stream.line, stream.line_stride));
  }

  bool is_staged(const Stream& stream, const StripRange& range) const {
    if (stream.kind != Stream::Kind::tensor)
      return stream.kind == Stream::Kind::indirect || stream.kind == Stream::Kind::discarded;
    if (length_ >= group_) return is_realigned(stream);
    return stream.writes || stream.end - (stream.line + (range.first_line + range.lines - 1) * stream.line_stride) <
                                group_ * stream.element_bytes;
  }

  void run_strip(const StripRange& range) const {
    const int streams = count_of(buffers_.streams);
    const std::int64_t slot_stride = whole_groups(range.length) * chain_.compiled.element_bytes;
    bool stages = false;
    for (int index = 0; index < streams; ++index) {
      const Stream& stream = buffers_.streams[index];
      Cursor& cursor = buffers_.cursors[index];
      if (uses_slots_ && is_staged(stream, range)) {
        cursor = {slot(index), stream.line_stride == 0 ? 0 : slot_stride, cursor.prefetch_offset, false};
        if (stream.reads) move(stream, cursor, range, false);
        stages = true;
        continue;
      }
      const std::int64_t bytes = stream.kind == Stream::Kind::uniform ? 0 : stream.element_bytes;
      cursor.start = stream.line + range.first_line * stream.line_stride + range.start * bytes;
      cursor.line_stride = stream.line_stride;
      cursor.non_temporal = stream.non_temporal && range.length == whole_groups(range.length) &&
                            is_aligned(cursor.start, stream.line_stride);
    }
    for (int index = streams; index < streams + chain_.slots; ++index)
      buffers_.cursors[index] = {slot(index), slot_stride, 0, false};

    const Strip strip{buffers_.cursors, range.first_line, range.lines, range.length};
    for (const Chain::Link& link : chain_.links) link.function(link.arguments.data(), strip);

    for (int index = 0; stages && index < streams; ++index) {
      const Stream& stream = buffers_.streams[index];
      if (stream.writes && is_staged(stream, range)) move(stream, buffers_.cursors[index], range, true);
    }
  }

  /// Copies from a stream's memory to its slot, or back if `outwards`.
  void move(const Stream& stream, const Cursor& cursor, const StripRange& range, bool outwards) const {
    if (stream.kind == Stream::Kind::discarded) return;
    const StagedLines staged{stream.line + range.first_line * stream.line_stride,
                             stream.line_stride,
                             cursor.start,
                             cursor.line_stride,
                             stream.line_stride == 0 ? 1 : range.lines,
                             range.start,
                             static_cast<int>(range.length)};
    if (stream.kind == Stream::Kind::indirect) return stream.gather_scatter->move(staged, outwards);
    const std::int64_t bytes = range.length * stream.element_bytes;
    for (std::int64_t index = 0; index < staged.lines; ++index) {
      std::byte* const line = staged.line + index * staged.line_stride + range.start * stream.element_bytes;
      std::byte* const slot = staged.slot + index * staged.slot_stride;
      if (is_realigned(stream)) {
        copy_non_temporal(slot, line, bytes);
      } else {
        std::memcpy(outwards ? line : slot, outwards ? slot : line, bytes);
      }
    }
  }

  const Chain& chain_;
  const ChainBuffers& buffers_;
  const std::int64_t length_;
  const std::int64_t group_;
  std::int64_t strip_;
  bool uses_slots_;
  bool shares_memory_ = false;
  bool transposes_ = false;
};

}  // namespace

void GatherScatter::move(const StagedLines& staged, bool outwards) const {
  for (std::int64_t index = 0; index < staged.lines; ++index) {
    std::byte* const line = staged.line + index * staged.line_stride;
    std::byte* const slot = staged.slot + index * staged.slot_stride;
    outwards ? scatter(line, staged.first, staged.count, slot) : gather(line, staged.first, staged.count, slot);
  }
}

void run_chain(const Chain& chain, const ChainBuffers& buffers, std::int64_t lines, std::int64_t length) {
  StripMiner(chain, buffers, length).run(lines);
}

}  // namespace normrun::cpu
