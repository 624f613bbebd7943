// What each opcode does to a group of elements. Highway includes this once for each instruction set.
#if defined(NORMRUN_CPU_OPCODES) == defined(HWY_TARGET_TOGGLE)
#ifdef NORMRUN_CPU_OPCODES
#undef NORMRUN_CPU_OPCODES
#else
#define NORMRUN_CPU_OPCODES
#endif

#include "cpu/math-inl.hpp"
#include "cpu/phrase.hpp"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

/// What a load or a store has in memory.
template <class T, Opcode Op>
using ElementOf = std::conditional_t<
    Op == Opcode::load || Op == Opcode::store, T,
    std::conditional_t<Op == Opcode::load_boolean || Op >= Opcode::store_boolean, std::uint8_t, std::uint16_t>>;

template <class T, Opcode Op>
HWY_INLINE Vector<T> load_vector(const ElementOf<T, Op>* from) {
  if constexpr (Op == Opcode::load) return hn::LoadU(tag<T>, from);
  if constexpr (Op == Opcode::load_float16) return widen_float16(hn::LoadU(halves, from));
  if constexpr (Op == Opcode::load_bfloat16) return load_bfloat16(from);
  if constexpr (Op == Opcode::load_boolean)
    return hn::ConvertTo(floats, hn::Min(hn::PromoteTo(integers, hn::LoadU(bytes, from)), code(1)));
}

template <class T, Opcode Op>
HWY_INLINE Pair<T> load(const ElementOf<T, Op>* from) {
  return {load_vector<T, Op>(from), load_vector<T, Op>(from + group<T> / 2)};
}

template <Opcode Op>
HWY_INLINE auto narrow_to_byte(Floats x) {
  if constexpr (Op == Opcode::store_boolean) return hn::DemoteTo(bytes, hn::Min(bits_of(hn::Abs(x)), code(1)));
  if constexpr (Op == Opcode::store_float8_e4m3) return hn::DemoteTo(bytes, narrow_float<8, 3, 0x7e>(x));
  if constexpr (Op == Opcode::store_float8_e5m2) return hn::DemoteTo(bytes, narrow_float<8, 2, 0x7b>(x));
}

template <class T, Opcode Op>
HWY_INLINE void store(Pair<T> x, ElementOf<T, Op>* to, bool bypasses_cache) {
  if constexpr (Op == Opcode::store) {
    store_pair(x, to, bypasses_cache);
  } else if constexpr (Op == Opcode::store_bfloat16) {
    store_bfloat16(x, to, bypasses_cache);
  } else if constexpr (Op == Opcode::store_float16) {
    store_both(halves, narrow_float16(x.first), narrow_float16(x.second), to, bypasses_cache);
  } else {
    store_both(bytes, narrow_to_byte<Op>(x.first), narrow_to_byte<Op>(x.second), to, bypasses_cache);
  }
}

template <class T, Opcode Op>
HWY_INLINE Vector<T> compute_vector(Vector<T> a, [[maybe_unused]] Vector<T> b, [[maybe_unused]] Vector<T> c) {
  [[maybe_unused]] const Vector<T> one = hn::Set(tag<T>, 1);
  if constexpr (Op == Opcode::copy || (Op == Opcode::round_float32 && sizeof(T) == 4)) return a;
  if constexpr (Op == Opcode::negate) return hn::Neg(a);
  if constexpr (Op == Opcode::magnitude) return hn::Abs(a);
  if constexpr (Op == Opcode::root) return hn::Sqrt(a);
  if constexpr (Op == Opcode::reciprocal) return hn::Div(one, a);
  if constexpr (Op == Opcode::round_float32 && sizeof(T) == 8)
    return hn::PromoteTo(tag<T>, hn::DemoteTo(hn::Rebind<float, hn::ScalableTag<T>>(), a));
  if constexpr (Op == Opcode::round_float16) return widen_float16(narrow_float16(a));
  if constexpr (Op == Opcode::quiet) return with_plain_nans(a);
  if constexpr (Op == Opcode::exponential) return exponential(a);
  if constexpr (Op == Opcode::sigmoid) return sigmoid(a);
  if constexpr (Op == Opcode::hyperbolic_tangent) return hyperbolic_tangent(a);
  if constexpr (Op == Opcode::error_function) return error_function(a);
  if constexpr (Op == Opcode::add) return hn::Add(a, b);
  if constexpr (Op == Opcode::multiply) return hn::Mul(a, b);
  if constexpr (Op == Opcode::minimum) return min_or_nan(a, b);
  if constexpr (Op == Opcode::maximum) return max_or_nan(a, b);
  if constexpr (Op == Opcode::equal) return hn::IfThenElseZero(hn::Eq(a, b), one);
  if constexpr (Op == Opcode::subtract) return hn::Sub(a, b);
  if constexpr (Op == Opcode::divide) return hn::Div(a, b);
  if constexpr (Op == Opcode::greater) return hn::IfThenElseZero(hn::Gt(a, b), one);
  if constexpr (Op == Opcode::greater_equal) return hn::IfThenElseZero(hn::Ge(a, b), one);
  if constexpr (Op == Opcode::at_most) return at_most(a, b);
  if constexpr (Op == Opcode::at_least) return at_least(a, b);
  if constexpr (Op == Opcode::product_plus || Op == Opcode::product_plus_float32) return hn::MulAdd(a, b, c);
  if constexpr (Op == Opcode::product_minus) return hn::MulSub(a, b, c);
  if constexpr (Op == Opcode::minus_product) return hn::NegMulAdd(a, b, c);
  if constexpr (Op == Opcode::select) return hn::IfThenElse(hn::Eq(a, hn::Zero(tag<T>)), c, b);
}

template <class To, class From>
HWY_INLINE Pair<To> converted(Pair<From> x) {
  std::array<From, group<float>> from{};
  std::array<To, group<float>> to{};
  store_pair(x, from.data(), false);
  for (int lane = 0; lane < group<double>; ++lane) to[lane] = static_cast<To>(from[lane]);
  return load_pair(to.data());
}

template <class T, Opcode Op>
HWY_INLINE Pair<T> compute(Pair<T> a, Pair<T> b, Pair<T> c) {
  if constexpr (Op == Opcode::round_bfloat16) {
    return round_bfloat16(a);
  } else if constexpr (sizeof(T) == 8 && computes_in_float32(Op)) {
    return converted<double>(compute<float, Op>(converted<float>(a), converted<float>(b), converted<float>(c)));
  } else {
    return {compute_vector<T, Op>(a.first, b.first, c.first), compute_vector<T, Op>(a.second, b.second, c.second)};
  }
}

/// One step of a sum, a maximum or a minimum.
template <class T, Opcode Op>
HWY_INLINE Pair<T> fold(Pair<T> totals, Pair<T> a, [[maybe_unused]] Pair<T> b) {
  if constexpr (sums_products(Op)) return compute<T, Opcode::product_plus>(a, b, totals);
  if constexpr (Op == Opcode::sum_along || Op == Opcode::sum_into) return compute<T, Opcode::add>(totals, a, a);
  if constexpr (Op == Opcode::maximum_along || Op == Opcode::maximum_into)
    return compute<T, Opcode::maximum>(totals, a, a);
  if constexpr (Op == Opcode::minimum_along || Op == Opcode::minimum_into)
    return compute<T, Opcode::minimum>(totals, a, a);
}

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#endif
