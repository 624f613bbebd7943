// Takes a routine over its lines, and picks the build of the machine for this processor.
#include "cpu/routine.hpp"

#include <array>
#include <cstring>
#include <string_view>

// The machine keeps its vectors in an array, which those of unknown size cannot be in.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/routine.cpp"
#include <hwy/foreach_target.h>
#include <algorithm>

#include "cpu/machine-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

template <class T>
HWY_INLINE void open_line(Stream& stream, bool is_first) {
  if (stream.kind == Stream::Kind::array || stream.kind == Stream::Kind::tensor) {
    stream.cursor = stream.line;
    stream.step = stream.element_bytes;
    return;
  }
  stream.cursor = stream.slot;
  stream.step = 0;
  if (stream.kind != Stream::Kind::uniform || (!is_first && stream.line_step == 0)) return;
  constexpr int vectors = Machine<T>::vectors;
  const auto value = hn::Set(Machine<T>::tag, *reinterpret_cast<const T*>(stream.line));
  NORMRUN_EACH(hn::Store(value, Machine<T>::tag, reinterpret_cast<T*>(stream.slot) + i * Machine<T>::lanes));
}

/// Runs one chunk for which some streams go through their slots.
template <class T>
void run_staged(const Routine& routine, std::int64_t line, std::int64_t position, std::int64_t length) {
  constexpr int chunk = Machine<T>::chunk;
  const auto count = static_cast<int>(HWY_MIN(length - position, chunk));
  for (Stream& stream : routine.streams) {
    if (stream.kind == Stream::Kind::indirect && stream.reads)
      stream.mover->read(stream.line, position, count, stream.slot);
    if (stream.kind != Stream::Kind::tensor || count == chunk) continue;
    const std::byte* const elements = stream.line + position * stream.element_bytes;
    if (!stream.writes && stream.end - elements >= chunk * stream.element_bytes) continue;
    if (stream.reads) std::memcpy(stream.slot, elements, static_cast<std::size_t>(count) * stream.element_bytes);
    stream.cursor = stream.slot;
    stream.step = 0;
  }
  Machine<T>::run(routine, line, position, position + count, length);
  for (const Stream& stream : routine.streams) {
    if (!stream.writes) continue;
    if (stream.kind == Stream::Kind::indirect) stream.mover->write(stream.line, position, count, stream.slot);
    if (stream.kind == Stream::Kind::tensor && count != chunk) {
      std::memcpy(stream.line + position * stream.element_bytes, stream.slot,
                  static_cast<std::size_t>(count) * stream.element_bytes);
    }
  }
}

template <class T>
void run_lines(const Routine& routine, std::int64_t lines, std::int64_t length) {
  constexpr int chunk = Machine<T>::chunk;
  std::int64_t direct = length - length % chunk;
  for (const Stream& stream : routine.streams) direct = stream.kind == Stream::Kind::indirect ? 0 : direct;
  // Going over a few elements twice is cheaper than staging the last ones.
  const bool overlaps = routine.is_repeatable && direct != 0 && direct != length;
  for (std::int64_t line = 0; line < lines; ++line) {
    for (Stream& stream : routine.streams) open_line<T>(stream, line == 0);
    if (direct != 0) Machine<T>::run(routine, line, 0, direct, length);
    if (overlaps) Machine<T>::run(routine, line, length - chunk, length, length);
    for (std::int64_t position = overlaps ? length : direct; position < length; position += chunk)
      run_staged<T>(routine, line, position, length);
    for (Stream& stream : routine.streams) stream.line += stream.line_step;
  }
}

void run_any(const Routine& routine, std::int64_t lines, std::int64_t length) {
  (routine.is_float64 ? run_lines<double> : run_lines<float>)(routine, lines, length);
}

std::int64_t target() { return HWY_TARGET; }

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace normrun::cpu {

HWY_EXPORT(run_any);
HWY_EXPORT(target);

void run_routine(const Routine& routine, std::int64_t lines, std::int64_t length) {
  HWY_DYNAMIC_DISPATCH(run_any)(routine, lines, length);
}
void finish_stores() { hwy::FlushStream(); }
const char* instruction_set() { return hwy::TargetName(HWY_DYNAMIC_DISPATCH(target)()); }

bool limit_instruction_set(const char* name) {
  // Better targets have lower bits.
  constexpr std::array<std::pair<std::string_view, std::int64_t>, 4> limits{
      {{"avx512", 1}, {"avx2", HWY_AVX2}, {"sse4", HWY_SSE4}, {"portable", HWY_STATIC_TARGET}}};
  const auto* limit = std::ranges::find(limits, name, [](const auto& entry) { return entry.first; });
  if (limit != limits.end()) hwy::DisableTargets(limit->second - 1);
  return limit != limits.end();
}

}  // namespace normrun::cpu
#endif
