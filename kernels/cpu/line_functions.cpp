#include "cpu/line_functions.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cstring>
#include <utility>

#include "base/dtype.hpp"
#include "cpu/conversions.hpp"
#include "cpu/targets.hpp"
#include "cuda/indexing.cuh"
#include "program/evaluation.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/line_functions.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

/// The elements that wait in a buffer between two loops.
constexpr std::int64_t chunk = 256;

template <class From, class To = From, class Function>
HWY_INLINE void for_each_element(const Line& line, Function function) {
  const auto* const a = static_cast<const From*>(line.a);
  const auto* const b = static_cast<const From*>(line.b);
  const auto* const c = static_cast<const From*>(line.c);
  auto* const result = static_cast<To*>(line.result);
  const std::int64_t length = line.length;
#pragma omp simd
  for (std::int64_t index = 0; index < length; ++index)
    result[index] = static_cast<To>(function(a[index], b[index], c[index]));
}

/// A vector of results, which are right only in the lanes of `holds`.
template <class T>
struct Attempt {
  Vector<T> values;
  hn::Mask<hn::ScalableTag<T>> holds;
};

template <class T>
HWY_INLINE auto is_within(Vector<T> x, double least, double most) {
  return hn::And(hn::Ge(x, hn::Set(tag<T>, least)), hn::Le(x, hn::Set(tag<T>, most)));
}

constexpr bool is_exact(Pointwise function) { return function >= Pointwise::round && function <= Pointwise::ceil; }
/// float64 vectors make these functions of float32 exact wherever the result is, as for powers of two.
constexpr bool needs_float64(Pointwise function) {
  return function == Pointwise::pow || function == Pointwise::exp2 || function == Pointwise::log2;
}
constexpr bool has_vector_form(Pointwise function) {
  return is_exact(function) || needs_float64(function) || function == Pointwise::log || function == Pointwise::sin ||
         function == Pointwise::cos || function == Pointwise::softplus;
}

template <Pointwise Function, class T>
HWY_INLINE Attempt<T> attempt(Vector<T> a, [[maybe_unused]] Vector<T> b) {
  [[maybe_unused]] const auto is_number = hn::Eq(a, a);
  [[maybe_unused]] const auto is_positive = is_within<T>(a, FLT_MIN, FLT_MAX);
  if constexpr (Function == Pointwise::round) return {hn::CopySign(hn::Round(a), a), is_number};
  if constexpr (Function == Pointwise::floor) return {hn::CopySign(hn::Floor(a), a), is_number};
  if constexpr (Function == Pointwise::ceil) return {hn::CopySign(hn::Ceil(a), a), is_number};
  if constexpr (Function == Pointwise::log) return {hn::Log(tag<T>, a), is_positive};
  if constexpr (Function == Pointwise::log2) return {hn::Log2(tag<T>, a), is_positive};
  if constexpr (Function == Pointwise::sin) return {hn::Sin(tag<T>, a), is_within<T>(a, -39000, 39000)};
  if constexpr (Function == Pointwise::cos) return {hn::Cos(tag<T>, a), is_within<T>(a, -39000, 39000)};
  if constexpr (Function == Pointwise::softplus)
    return {hn::Add(hn::Max(a, hn::Zero(tag<T>)), hn::Log1p(tag<T>, exp(hn::Neg(hn::Abs(a))))), is_number};
  if constexpr (Function == Pointwise::exp2)
    return {hn::Exp(tag<T>, hn::Mul(a, hn::Set(tag<T>, std::numbers::ln2))), is_within<T>(a, -140, 140)};
  if constexpr (Function == Pointwise::pow) {
    const Vector<T> exponent = hn::Mul(b, hn::Log(tag<T>, a));
    return {hn::Exp(tag<T>, exponent), hn::And(is_positive, is_within<T>(exponent, -700, 700))};
  }
}

template <Pointwise Function, class T>
void by_formula(const Line& line) {
  for_each_element<T>(line, [](T a, T b, T c) HWY_ATTR { return info_of(Function).formula(a, b, c); });
}

/// Each lane that the vector form does not cover takes the formula, so that no result depends on its neighbours.
template <Pointwise Function, class T>
void by_vectors(const Line& line) {
  constexpr std::int64_t lanes = hn::MaxLanes(tag<T>);
  const auto run = [](const T* a, const T* b, T* result) HWY_ATTR {
    const auto [values, holds] = attempt<Function, T>(hn::LoadU(tag<T>, a), hn::LoadU(tag<T>, b));
    hn::StoreU(values, tag<T>, result);
    if (HWY_LIKELY(hn::AllTrue(tag<T>, holds))) return;
    std::array<T, lanes> is_done{};
    hn::StoreU(hn::IfThenElseZero(holds, hn::Set(tag<T>, 1)), tag<T>, is_done.data());
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      if (is_done[lane] == 0) result[lane] = static_cast<T>(apply(Function, a[lane], b[lane]));
    }
  };
  const auto* const a = static_cast<const T*>(line.a);
  const auto* const b = static_cast<const T*>(line.b);
  auto* const result = static_cast<T*>(line.result);
  std::array<std::array<T, lanes>, 3> rest;
  for (std::int64_t at = 0; at < line.length; at += lanes) {
    const std::int64_t count = line.length - at;
    if (count < lanes) {
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        rest[0][lane] = a[at + HWY_MIN(lane, count - 1)];
        rest[1][lane] = b[at + HWY_MIN(lane, count - 1)];
      }
    }
    const bool is_whole = count >= lanes;
    run(is_whole ? a + at : rest[0].data(), is_whole ? b + at : rest[1].data(),
        is_whole ? result + at : rest[2].data());
    if (!is_whole) std::copy_n(rest[2].data(), count, result + at);
  }
}

template <class T>
constexpr DType dtype_of = sizeof(T) == 8 ? DType::float64 : DType::float32;

/// A function of float32 values that the loop holds as `T`. Its bits are the same for either `T`.
template <Pointwise Function, class T>
void of_float32(const Line& line) {
  using Work = std::conditional_t<needs_float64(Function), double, float>;
  if constexpr (std::is_same_v<T, Work>) return by_vectors<Function, T>(line);
  std::array<std::array<Work, chunk>, 3> buffers;
  for (std::int64_t at = 0; at < line.length; at += chunk) {
    const std::int64_t count = HWY_MIN(chunk, line.length - at);
    const int b = info_of(Function).operands - 1;
    convert(dtype_of<T>, static_cast<const T*>(line.a) + at, dtype_of<Work>, buffers[0].data(), count);
    if (b != 0) convert(dtype_of<T>, static_cast<const T*>(line.b) + at, dtype_of<Work>, buffers[b].data(), count);
    by_vectors<Function, Work>({buffers[0].data(), buffers[b].data(), nullptr, buffers[2].data(), count});
    convert(dtype_of<Work>, buffers[2].data(), dtype_of<T>, static_cast<T*>(line.result) + at, count);
  }
}

template <Pointwise Function>
LineFunction real_line(DType dtype, bool in_float64) {
  if constexpr (is_exact(Function)) return in_float64 ? by_vectors<Function, double> : by_vectors<Function, float>;
  if constexpr (has_vector_form(Function) && !is_exact(Function)) {
    if (dtype != DType::float64) return in_float64 ? of_float32<Function, double> : of_float32<Function, float>;
  }
  return in_float64 ? by_formula<Function, double> : by_formula<Function, float>;
}

template <Pointwise Function>
void of_integers(const Line& line) {
  for_each_element<std::int64_t>(
      line, [](std::int64_t a, std::int64_t b, std::int64_t c) HWY_ATTR { return on_integers<Function>(a, b, c); });
}

LineFunction pointwise_line(Pointwise function, DType dtype, bool in_float64) {
#define NORMRUN_INTEGER_LINE(name, ...) \
  if (is_integer(dtype) && function == Pointwise::name) return of_integers<Pointwise::name>;
#define NORMRUN_REAL_LINE(name, ...) \
  if (!is_integer(dtype) && function == Pointwise::name) return real_line<Pointwise::name>(dtype, in_float64);
  NORMRUN_INTEGER_FUNCTIONS(NORMRUN_INTEGER_LINE)
  NORMRUN_FUNCTIONS(NORMRUN_REAL_LINE)
#undef NORMRUN_INTEGER_LINE
#undef NORMRUN_REAL_LINE
  return nullptr;
}

template <DType Narrow, class T>
void round_through(const Line& line) {
  // A packed dtype is converted in whole bytes.
  const std::int64_t whole = line.length - line.length % elements_per_byte(Narrow);
  const auto* const a = static_cast<const T*>(line.a);
  auto* const result = static_cast<T*>(line.result);
  std::array<std::uint16_t, chunk> narrowed;
  for (std::int64_t at = 0; at < whole; at += chunk) {
    convert(dtype_of<T>, a + at, Narrow, narrowed.data(), HWY_MIN(chunk, whole - at));
    convert(Narrow, narrowed.data(), dtype_of<T>, result + at, HWY_MIN(chunk, whole - at));
  }
  for (std::int64_t at = whole; at < line.length; ++at) result[at] = static_cast<T>(round_to(Narrow, a[at]));
}

template <class T>
LineFunction rounding_line_in(DType dtype) {
  switch (dtype) {
    case DType::float16: return round_through<DType::float16, T>;
    case DType::bfloat16: return round_through<DType::bfloat16, T>;
    case DType::float8_e4m3fn: return round_through<DType::float8_e4m3fn, T>;
    case DType::float8_e5m2: return round_through<DType::float8_e5m2, T>;
    case DType::float8_e8m0fnu: return round_through<DType::float8_e8m0fnu, T>;
    case DType::float4_e2m1fn: return round_through<DType::float4_e2m1fn, T>;
    case DType::int8: return round_through<DType::int8, T>;
    default: return round_through<DType::boolean, T>;
  }
}

LineFunction rounding_line(DType dtype, bool in_float64) {
  return in_float64 ? rounding_line_in<double>(dtype) : rounding_line_in<float>(dtype);
}

template <class Bits>
void swap_pairs(const Line& line) {
  const auto* const from = static_cast<const Bits*>(line.a);
  auto* const to = static_cast<Bits*>(line.result);
  const std::int64_t length = line.length;
#pragma omp simd
  for (std::int64_t first = 0; first < length; first += 2) {
    to[first] = from[first + 1];
    to[first + 1] = from[first];
  }
}

template <class Bits>
void swap_halves(const Line& line) {
  const std::int64_t half = line.length / 2;
  std::memcpy(line.result, static_cast<const Bits*>(line.a) + half, half * sizeof(Bits));
  std::memcpy(static_cast<Bits*>(line.result) + half, line.a, half * sizeof(Bits));
}

LineFunction swap_line(bool within_pairs, bool in_float64) {
  if (within_pairs) return in_float64 ? swap_pairs<std::uint64_t> : swap_pairs<std::uint32_t>;
  return in_float64 ? swap_halves<std::uint64_t> : swap_halves<std::uint32_t>;
}

template <class Real>
void integers_as(const Line& line) {
  for_each_element<std::int64_t, double>(
      line, [](std::int64_t a, std::int64_t, std::int64_t) HWY_ATTR { return static_cast<Real>(a); });
}

template <std::int64_t Least, std::int64_t Most>
void saturate(const Line& line) {
  for_each_element<std::int64_t>(
      line, [](std::int64_t a, std::int64_t, std::int64_t) HWY_ATTR { return HWY_MIN(HWY_MAX(a, Least), Most); });
}

/// The values are nearly always a comparison's 0 and 1. Adding 1.5 * 2^52 leaves such a number's integer in the low
/// bits.
void as_integers(const Line& line) {
  constexpr double magic = 0x1.8p52;
  const auto* const a = static_cast<const double*>(line.a);
  auto* const result = static_cast<std::int64_t*>(line.result);
  const std::int64_t length = line.length;
  std::int64_t large = 0;
#pragma omp simd reduction(| : large)
  for (std::int64_t index = 0; index < length; ++index) {
    result[index] = as_int64(a[index] + magic) - as_int64(magic);
    large |= (as_int64(a[index] + magic) ^ as_int64(magic)) >> 52;
  }
  for (std::int64_t index = 0; large != 0 && index < length; ++index) result[index] = nearest_int64(a[index]);
}

LineFunction integer_conversion_line(DType from, DType to) {
  if (!is_integer(from)) return as_integers;
  if (!is_integer(to)) return to == DType::float32 ? integers_as<float> : integers_as<double>;
  return to == DType::int32 ? saturate<INT32_MIN, INT32_MAX> : saturate<INT64_MIN, INT64_MAX>;
}

template <Pointwise Combiner>
void reduce_integers(const Line& line) {
  constexpr std::int64_t ways = 8;
  const auto* const a = static_cast<const std::int64_t*>(line.a);
  std::int64_t total = 0;
  std::memcpy(&total, line.result, sizeof(total));
  std::array<std::int64_t, ways> partials{};
  if (Combiner != Pointwise::add) partials.fill(total);
  std::int64_t at = 0;
  for (; at + ways <= line.length; at += ways) {
#pragma omp simd
    for (std::int64_t way = 0; way < ways; ++way) partials[way] = on_integers<Combiner>(partials[way], a[at + way], 0);
  }
  for (; at < line.length; ++at) total = on_integers<Combiner>(total, a[at], 0);
  for (const std::int64_t partial : partials) total = on_integers<Combiner>(total, partial, 0);
  std::memcpy(line.result, &total, sizeof(total));
}

LineFunction integer_reduction_line(Reduction reduction) {
  if (reduction == Reduction::sum) return reduce_integers<Pointwise::add>;
  return reduction == Reduction::max ? reduce_integers<Pointwise::max> : reduce_integers<Pointwise::min>;
}

void draw_words(std::uint64_t seed, std::uint64_t offset, std::int64_t first, std::int64_t count,
                std::uint32_t* drawn) {
  constexpr std::int64_t counters = 32;
  std::array<std::uint32_t, 4 * counters> all;
  for (std::int64_t start = first - first % 4; start < first + count; start += 4 * counters) {
    const std::int64_t end = HWY_MIN(start + 4 * counters, first + count);
    const std::int64_t needed = (end - start + 3) / 4;
#pragma omp simd
    for (std::int64_t index = 0; index < needed; ++index) {
      const PhiloxWords four = philox(start / 4 + index, offset, seed);
      all[4 * index] = four.word[0];
      all[4 * index + 1] = four.word[1];
      all[4 * index + 2] = four.word[2];
      all[4 * index + 3] = four.word[3];
    }
    const std::int64_t from = HWY_MAX(start, first);
    std::copy(&all[from - start], all.data() + (end - start), drawn + (from - first));
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace normrun::cpu {

HWY_EXPORT(pointwise_line);
HWY_EXPORT(rounding_line);
HWY_EXPORT(integer_conversion_line);
HWY_EXPORT(integer_reduction_line);
HWY_EXPORT(swap_line);
HWY_EXPORT(draw_words);

LineFunction pointwise_line(Pointwise function, DType dtype, bool in_float64) {
  return HWY_DYNAMIC_DISPATCH(pointwise_line)(function, dtype, in_float64);
}

LineFunction rounding_line(DType dtype, bool in_float64) {
  return HWY_DYNAMIC_DISPATCH(rounding_line)(dtype, in_float64);
}

LineFunction integer_conversion_line(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(integer_conversion_line)(from, to);
}

LineFunction integer_reduction_line(Reduction reduction) {
  return HWY_DYNAMIC_DISPATCH(integer_reduction_line)(reduction);
}

LineFunction swap_line(bool within_pairs, bool in_float64) {
  return HWY_DYNAMIC_DISPATCH(swap_line)(within_pairs, in_float64);
}

void draw_words(std::uint64_t seed, std::uint64_t offset, std::int64_t first, std::int64_t count,
                std::uint32_t* words) {
  HWY_DYNAMIC_DISPATCH(draw_words)(seed, offset, first, count, words);
}

}  // namespace normrun::cpu
#endif
