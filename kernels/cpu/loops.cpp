// Compiles each microkernel of the catalog for each instruction set, and dispatches on the processor.
#include "cpu/loops.hpp"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "cpu/catalog.hpp"
#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/stages-inl.hpp"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

template <class T, Iteration Kind, class... Stages>
HWY_INLINE void iterate(std::int64_t position, Stages&... stages) {
  Pair<T> results[sizeof...(Stages)];  // NOLINT(*-avoid-c-arrays)
  int step = 0;
  (stages.template iterate<Kind>(position, results, results[step++]), ...);
}

template <class T, class... Stages>
HWY_INLINE void run_line(std::int64_t length, Stages&... stages) {
  const std::int64_t last = HWY_MAX(length - group<T>, 0);
  std::int64_t position = 0;
  if constexpr ((Stages::reduces || ...)) {
    for (; position + group<T> <= length; position += group<T>) iterate<T, Iteration::full>(position, stages...);
    if (position < length) iterate<T, Iteration::tail>(last, stages...);
  } else {
    // Without a reduction, computing an element twice is harmless, so the tail reuses the loop body.
    for (; position < length; position = position < length ? last : length) {
      do {
        iterate<T, Iteration::full>(position, stages...);
        position += group<T>;
      } while (position <= last);
    }
  }
}

template <class T, class... Stages>
HWY_INLINE void run_lines(const Strip& strip, Stages... stages) {
  const std::int64_t length = strip.length;
  for (std::int64_t line = strip.lines; line > 0; --line) {
    (stages.begin_line(), ...);
    if constexpr ((Stages::needs_probe || ...)) iterate<T, Iteration::probe>(0, stages...);
    do {
      run_line<T>(length, stages...);
    } while (!(stages.end_line() && ...));
    (stages.next_line(), ...);
  }
}

template <class T, Step... Steps>
void run_microkernel(const StepArguments* arguments, const Strip& strip) {
  [&]<std::size_t... Index>(std::index_sequence<Index...>) HWY_ATTR __attribute__((always_inline)) {
    run_lines<T>(strip, StageOf<T, Steps>(arguments[Index], strip)...);
  }
  (std::make_index_sequence<sizeof...(Steps)>());
}

template <class T, std::size_t Number, std::size_t... Index>
constexpr MicrokernelFunction function_of(std::index_sequence<Index...> /*steps*/) {
  if constexpr (sizeof(T) == 8 && needs_float32(catalog.microkernels[Number].steps[0].opcode)) {
    return nullptr;
  } else {
    return run_microkernel<T, catalog.microkernels[Number].steps[Index]...>;
  }
}

template <class T, std::size_t... Number>
CompiledMicrokernels compile_all(std::index_sequence<Number...> /*microkernels*/) {
  static constexpr std::array<MicrokernelFunction, sizeof...(Number)> functions{
      function_of<T, Number>(std::make_index_sequence<catalog.microkernels[Number].length>())...};
  return {functions, group<T>, sizeof(T)};
}

CompiledMicrokernels compiled(bool is_float64) {
  // Fused microkernels are slow to compile, so float64 and x86 before AVX2 get only the single steps.
  constexpr bool is_common = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX2;
  return is_float64
             ? compile_all<double>(std::make_index_sequence<catalog.single_steps>())
             : compile_all<float>(std::make_index_sequence<(is_common ? catalog.count : catalog.single_steps)>());
}

std::int64_t target() { return HWY_TARGET; }

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace normrun::cpu {

HWY_EXPORT(compiled);
HWY_EXPORT(target);

CompiledMicrokernels microkernels_for(bool is_float64) { return HWY_DYNAMIC_DISPATCH(compiled)(is_float64); }

std::span<const Microkernel> all_microkernels() { return std::span(catalog.microkernels).first(catalog.count); }

void store_fence() { hwy::FlushStream(); }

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
