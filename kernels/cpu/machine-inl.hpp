// The instructions. Highway includes this once for each instruction set.
#if defined(NORMRUN_CPU_MACHINE) == defined(HWY_TARGET_TOGGLE)
#ifdef NORMRUN_CPU_MACHINE
#undef NORMRUN_CPU_MACHINE
#else
#define NORMRUN_CPU_MACHINE
#endif

#include <hwy/cache_control.h>

#include <cmath>

#include "cpu/math-inl.hpp"
#include "cpu/routine.hpp"

/// Unrolled, so that the vectors stay in registers.
#define NORMRUN_EACH(...) _Pragma("GCC unroll 8") for (int i = 0; i < vectors; ++i) __VA_ARGS__

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

template <class T>
class Machine {
 public:
  static constexpr hn::ScalableTag<T> tag{};
  static constexpr int vectors = 8;
  static constexpr int lanes = hn::MaxLanes(tag);
  static constexpr int chunk = vectors * lanes;

  /// Runs the chunks from `first` to `end` of a line of `length`, which is the routine's `line`th.
  static HWY_NOINLINE void run(const Routine& routine, std::int64_t line, std::int64_t first, std::int64_t end,
                               std::int64_t length) {
    Machine machine(routine.streams.data(), line, length);
    const std::span<const Instruction> code = routine.code;
    for (machine.position_ = first; machine.position_ < end; machine.position_ += chunk) {
      for (const Instruction& instruction : code) machine.execute(instruction);
    }
  }

 private:
  using V = hn::Vec<hn::ScalableTag<T>>;
  static constexpr bool is_float = sizeof(T) == 4;
  /// After this many elements, sums along a line move on to float64.
  static constexpr int piece = 2048;

  HWY_INLINE Machine(const Stream* streams, std::int64_t line, std::int64_t length)
      : streams_(streams), line_(line), length_(length) {
    NORMRUN_EACH(x_[i] = hn::Zero(tag));
  }

  template <class Element = T>
  HWY_INLINE Element* at(int stream) const {
    return reinterpret_cast<Element*>(streams_[stream].cursor + position_ * streams_[stream].step);
  }

  static HWY_INLINE V get(const T* from, int vector) { return hn::LoadU(tag, from + vector * lanes); }
  static HWY_INLINE void put(T* to, int vector, V value) { hn::StoreU(value, tag, to + vector * lanes); }
  static HWY_INLINE V one_where(hn::Mask<hn::ScalableTag<T>> mask) { return hn::IfThenElseZero(mask, hn::Set(tag, 1)); }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define NORMRUN_UNARY(name, formula) \
  case Opcode::name:                 \
    NORMRUN_EACH({                   \
      const V x = x_[i];             \
      x_[i] = formula;               \
    })                               \
    return
#define NORMRUN_BINARY(name, formula)      \
  case Opcode::name: {                     \
    const T* const as = at(instruction.a); \
    NORMRUN_EACH({                         \
      const V x = x_[i], a = get(as, i);   \
      x_[i] = formula;                     \
    })                                     \
  }                                        \
    return
#define NORMRUN_TERNARY(name, formula)                                    \
  case Opcode::name: {                                                    \
    const T *const as = at(instruction.a), *const bs = at(instruction.b); \
    NORMRUN_EACH({                                                        \
      const V x = x_[i], a = get(as, i), b = get(bs, i);                  \
      x_[i] = formula;                                                    \
    })                                                                    \
  }                                                                       \
    return
#define NORMRUN_FLOAT_ONLY(name, ...) \
  case Opcode::name:                  \
    if constexpr (is_float) {         \
      __VA_ARGS__;                    \
    }                                 \
    return
#define NORMRUN_LOAD(lanes_tag, formula)                                          \
  const auto* const from = fetch<hn::TFromD<decltype(lanes_tag)>>(instruction.a); \
  NORMRUN_EACH({                                                                  \
    const auto codes = hn::LoadU(lanes_tag, from + i * lanes);                    \
    x_[i] = formula;                                                              \
  })
#define NORMRUN_STORE(lanes_tag, formula) store(instruction.a, lanes_tag, [](V x) HWY_ATTR { return formula; })
#define NORMRUN_OPERATION(function) [](V a, V b) HWY_ATTR { return function(a, b); }
  // NOLINTEND(bugprone-macro-parentheses)

  HWY_INLINE void execute(const Instruction& instruction) {  // NOLINT(readability-function-size)
    switch (instruction.opcode) {
      case Opcode::recall: return recall(at(instruction.a));
      case Opcode::save: return save(at(instruction.a));
      case Opcode::load:
        return recall(fetch<T>(instruction.a));
        NORMRUN_FLOAT_ONLY(load_float16, NORMRUN_LOAD(halves, widen_float16(codes)));
        NORMRUN_FLOAT_ONLY(load_bfloat16, const auto* const from = fetch<std::uint16_t>(instruction.a);
                           NORMRUN_EACH(x_[i] = load_bfloat16(from + i * lanes)));
        NORMRUN_FLOAT_ONLY(
            load_boolean, NORMRUN_LOAD(bytes, hn::ConvertTo(floats, hn::Min(hn::PromoteTo(integers, codes), code(1)))));
      case Opcode::store:
        return NORMRUN_STORE(tag, x);
        NORMRUN_FLOAT_ONLY(store_float16, NORMRUN_STORE(halves, narrow_float16(x)));
        NORMRUN_FLOAT_ONLY(store_bfloat16, store_bfloat16(instruction.a));
        NORMRUN_FLOAT_ONLY(store_boolean,
                           NORMRUN_STORE(bytes, hn::DemoteTo(bytes, hn::Min(bits_of(hn::Abs(x)), code(1)))));
        NORMRUN_FLOAT_ONLY(store_float8_e4m3, NORMRUN_STORE(bytes, hn::DemoteTo(bytes, (narrow_float<8, 3, 0x7e>(x)))));
        NORMRUN_FLOAT_ONLY(store_float8_e5m2, NORMRUN_STORE(bytes, hn::DemoteTo(bytes, (narrow_float<8, 2, 0x7b>(x)))));
        NORMRUN_UNARY(round_float32, to_float32(x));
        NORMRUN_FLOAT_ONLY(round_float16, NORMRUN_EACH(x_[i] = widen_float16(narrow_float16(x_[i]))));
        NORMRUN_FLOAT_ONLY(round_bfloat16, make_nans_plain();
                           NORMRUN_EACH(x_[i] = from_bits(hn::And(near_bfloat16(x_[i]), code(-0x10000)))));
        NORMRUN_BINARY(add, hn::Add(x, a));
        NORMRUN_BINARY(subtract, hn::Sub(x, a));
        NORMRUN_BINARY(subtract_from, hn::Sub(a, x));
        NORMRUN_BINARY(multiply, hn::Mul(x, a));
        NORMRUN_BINARY(divide, hn::Div(x, a));
        NORMRUN_BINARY(divide_into, hn::Div(a, x));
        NORMRUN_BINARY(minimum, min_or_nan(x, a));
        NORMRUN_BINARY(maximum, max_or_nan(x, a));
        NORMRUN_BINARY(at_most, at_most(x, a));
        NORMRUN_BINARY(at_least, at_least(x, a));
        NORMRUN_BINARY(greater, one_where(hn::Gt(x, a)));
        NORMRUN_BINARY(less, one_where(hn::Lt(x, a)));
        NORMRUN_BINARY(greater_equal, one_where(hn::Ge(x, a)));
        NORMRUN_BINARY(less_equal, one_where(hn::Le(x, a)));
        NORMRUN_BINARY(equal, one_where(hn::Eq(x, a)));
        NORMRUN_TERNARY(product_plus, hn::MulAdd(x, a, b));
        NORMRUN_TERNARY(product_minus, hn::MulSub(x, a, b));
        NORMRUN_TERNARY(minus_product, hn::NegMulAdd(x, a, b));
        NORMRUN_TERNARY(select, hn::IfThenElse(hn::Eq(x, hn::Zero(tag)), b, a));
        NORMRUN_UNARY(square, hn::Mul(x, x));
        NORMRUN_UNARY(negate, hn::Neg(x));
        NORMRUN_UNARY(magnitude, hn::Abs(x));
        NORMRUN_UNARY(root, hn::Sqrt(x));
        NORMRUN_UNARY(reciprocal, hn::Div(hn::Set(tag, 1), x));
        NORMRUN_FLOAT_ONLY(exponential, NORMRUN_EACH(x_[i] = exponential(x_[i])));
        NORMRUN_FLOAT_ONLY(sigmoid, NORMRUN_EACH(x_[i] = sigmoid(x_[i])));
        NORMRUN_FLOAT_ONLY(hyperbolic_tangent, NORMRUN_EACH(x_[i] = hyperbolic_tangent(x_[i])));
        NORMRUN_FLOAT_ONLY(error_function, NORMRUN_EACH(x_[i] = error_function(x_[i])));
      case Opcode::call: return call(instruction);
      case Opcode::sum_along: return sum_along(instruction);
      case Opcode::square_sum_along:
        return product_sum_along(instruction, [](V x, int /*vector*/) HWY_ATTR { return x; });
      case Opcode::product_sum_along:
        return product_sum_along(
            instruction, [others = at(instruction.c)](V /*x*/, int vector) HWY_ATTR { return get(others, vector); });
      case Opcode::product_sum_into: return product_sum_into(at(instruction.a), at(instruction.c));
      case Opcode::maximum_along: return extreme_along(instruction, -1, NORMRUN_OPERATION(max_or_nan));
      case Opcode::minimum_along: return extreme_along(instruction, 1, NORMRUN_OPERATION(min_or_nan));
      case Opcode::moments_along: return moments_along(instruction);
      case Opcode::sum_into: return fold_into(at(instruction.a), NORMRUN_OPERATION(hn::Add));
      case Opcode::maximum_into: return fold_into(at(instruction.a), NORMRUN_OPERATION(max_or_nan));
      case Opcode::minimum_into: return fold_into(at(instruction.a), NORMRUN_OPERATION(min_or_nan));
      case Opcode::moments_into: return moments_into(at(instruction.a), at(instruction.b));
    }
    __builtin_unreachable();
  }

  HWY_INLINE void recall(const T* from) { NORMRUN_EACH(x_[i] = get(from, i)); }
  HWY_INLINE void save(T* to) const { NORMRUN_EACH(put(to, i, x_[i])); }

  template <class Element>
  HWY_INLINE const Element* fetch(int stream) const {
    constexpr int cache_line = 64;
    const Element* const from = at<Element>(stream);
    const auto* const later = reinterpret_cast<const char*>(from) + streams_[stream].ahead;
    _Pragma("GCC unroll 8") for (std::size_t byte = 0; byte < chunk * sizeof(Element); byte += cache_line)
        __builtin_prefetch(later + byte, 0, 2);
    return from;
  }

  HWY_INLINE bool bypasses_cache(int stream, const void* to) const {
    return streams_[stream].bypasses_cache && reinterpret_cast<std::uintptr_t>(to) % 64 == 0 &&
           streams_[stream].step != 0;
  }

  /// One test for the whole chunk costs less than a select for each vector.
  HWY_INLINE void make_nans_plain() {
    const V low = hn::MulAdd(x_[0], x_[1], x_[2]);
    const V high = hn::MulAdd(x_[3], x_[4], x_[5]);
    if (HWY_UNLIKELY(!hn::AllFalse(tag, hn::IsNaN(hn::MulAdd(low, high, hn::Add(x_[6], x_[7]))))))
      NORMRUN_EACH(x_[i] = with_plain_nans(x_[i]));
  }

  HWY_INLINE void store_bfloat16(int stream) {
    make_nans_plain();
#if HWY_TARGET == HWY_SCALAR
    store(stream, halves, [](V x) HWY_ATTR { return hn::DemoteTo(halves, shifted_down<16>(near_bfloat16(x))); });
#else
    constexpr hn::ScalableTag<std::uint16_t> codes;
    auto* const to = at<std::uint16_t>(stream);
    const auto pair = [&](int first) HWY_ATTR {
      return hn::ConcatOdd(codes, hn::BitCast(codes, near_bfloat16(x_[first + 1])),
                           hn::BitCast(codes, near_bfloat16(x_[first])));
    };
    if (bypasses_cache(stream, to)) {
      NORMRUN_EACH(if (i % 2 == 0) hn::Stream(pair(i), codes, to + i * lanes));
    } else {
      NORMRUN_EACH(if (i % 2 == 0) hn::StoreU(pair(i), codes, to + i * lanes));
    }
#endif
  }

  template <class Tag, class Narrow>
  HWY_INLINE void store(int stream, Tag narrow_tag, Narrow narrow) const {
    auto* const to = at<hn::TFromD<Tag>>(stream);
    if constexpr (lanes * sizeof(*to) >= 16) {
      if (bypasses_cache(stream, to)) {
        NORMRUN_EACH(hn::Stream(narrow(x_[i]), narrow_tag, to + i * lanes));
        return;
      }
    }
    NORMRUN_EACH(hn::StoreU(narrow(x_[i]), narrow_tag, to + i * lanes));
  }

  static HWY_INLINE V to_float32(V x) {
    if constexpr (is_float) {
      return x;
    } else {
      return hn::PromoteTo(tag, hn::DemoteTo(hn::Rebind<float, hn::ScalableTag<T>>(), x));
    }
  }

  HWY_INLINE int valid() const { return static_cast<int>(HWY_MIN(length_ - position_, chunk)); }
  HWY_INLINE hn::Mask<hn::ScalableTag<T>> is_valid(int vector) const {
    return hn::Lt(hn::Iota(tag, vector * lanes), hn::Set(tag, static_cast<T>(valid())));
  }
  HWY_INLINE bool opens_piece() const { return (position_ & (piece - 1)) == 0; }
  HWY_INLINE bool closes_piece() const {
    return position_ + chunk >= length_ || ((position_ + chunk) & (piece - 1)) == 0;
  }

  HWY_INLINE void call(const Instruction& instruction) {
    T* const values = at(instruction.a);
    const T* const others = at(instruction.b);
    save(values);
    for (int index = 0; index < valid(); ++index)
      values[index] = static_cast<T>(instruction.function(values[index], others[index]));
    recall(values);
  }

  /// Calls `take` with each vector, in which lanes past the line's end hold `filler`.
  template <class Take>
  HWY_INLINE void for_each_valid(V filler, Take take) const {
    if (HWY_LIKELY(position_ + chunk <= length_)) {
      NORMRUN_EACH(take(i % 2, x_[i]));
    } else {
      NORMRUN_EACH(take(i % 2, hn::IfThenElse(is_valid(i), x_[i], filler)));
    }
  }

  /// Two chains halve the wait for each step.
  template <class Operation>
  HWY_INLINE V fold_chunk(T* state, V identity, Operation operation) const {
    V chains[2] = {identity, identity};  // NOLINT(*-avoid-c-arrays)
    for_each_valid(identity, [&](int chain, V x) HWY_ATTR { chains[chain] = operation(chains[chain], x); });
    V folded = operation(chains[0], chains[1]);
    if (!opens_piece()) folded = operation(folded, get(state, 0));
    put(state, 0, folded);
    return folded;
  }

  static HWY_INLINE T sum_of_lanes(V x) { return hn::GetLane(hn::SumOfLanes(tag, x)); }

  HWY_INLINE void sum_along(const Instruction& instruction) const {
    const V sums = fold_chunk(at(instruction.a), hn::Zero(tag), NORMRUN_OPERATION(hn::Add));
    if (closes_piece()) at<Total>(instruction.b)->value += sum_of_lanes(sums);
  }

  template <class Other>
  HWY_INLINE void product_sum_along(const Instruction& instruction, Other other) const {
    T* const state = at(instruction.a);
    V chains[2] = {hn::Zero(tag), hn::Zero(tag)};  // NOLINT(*-avoid-c-arrays)
    if (HWY_LIKELY(position_ + chunk <= length_)) {
      NORMRUN_EACH(chains[i % 2] = hn::MulAdd(x_[i], other(x_[i], i), chains[i % 2]));
    } else {
      NORMRUN_EACH(chains[i % 2] =
                       hn::IfThenElse(is_valid(i), hn::MulAdd(x_[i], other(x_[i], i), chains[i % 2]), chains[i % 2]));
    }
    V sums = hn::Add(chains[0], chains[1]);
    if (!opens_piece()) sums = hn::Add(sums, get(state, 0));
    put(state, 0, sums);
    if (closes_piece()) at<Total>(instruction.b)->value += sum_of_lanes(sums);
  }

  HWY_INLINE void product_sum_into(T* totals, const T* others) const {
    NORMRUN_EACH(put(totals, i, hn::MulAdd(x_[i], get(others, i), get(totals, i))));
  }

  template <class Operation>
  HWY_INLINE void extreme_along(const Instruction& instruction, T identity_sign, Operation operation) const {
    T* const state = at(instruction.a);
    fold_chunk(state, hn::Set(tag, identity_sign * INFINITY), operation);
    if (!closes_piece()) return;
    double& total = at<Total>(instruction.b)->value;
    V extreme = hn::Set(tag, static_cast<T>(total));
    for (int lane = 0; lane < lanes; ++lane) extreme = operation(extreme, hn::Set(tag, state[lane]));
    total = hn::GetLane(extreme);
  }

  /// The mean of this chunk, taken around its first element so that equal values give exactly their own.
  HWY_INLINE V chunk_mean() const {
    const V first = hn::Set(tag, hn::GetLane(x_[0]));
    V sums = hn::Zero(tag);
    for_each_valid(first, [&](int /*chain*/, V x) HWY_ATTR { sums = hn::Add(sums, hn::Sub(x, first)); });
    return hn::Add(first, hn::Set(tag, sum_of_lanes(sums) / static_cast<T>(valid())));
  }

  /// Sums deviations from the mean so far, which lies so near the final one that nothing cancels.
  HWY_INLINE void moments_along(const Instruction& instruction) const {
    T* const state = at(instruction.a);
    Total& total = *at<Total>(instruction.b);
    if (opens_piece()) {
      put(state, 0, hn::Zero(tag));
      put(state, 1, hn::Zero(tag));
      put(state, 2, total.count != 0 ? hn::Set(tag, static_cast<T>(total.value)) : chunk_mean());
    }
    const V pivot = get(state, 2);
    V chains[2][2] = {{get(state, 0), get(state, 1)}, {hn::Zero(tag), hn::Zero(tag)}};  // NOLINT(*-avoid-c-arrays)
    for_each_valid(pivot, [&](int chain, V x) HWY_ATTR {
      const V deviation = hn::Sub(x, pivot);
      chains[chain][0] = hn::Add(chains[chain][0], deviation);
      chains[chain][1] = hn::MulAdd(deviation, deviation, chains[chain][1]);
    });
    const V sums = hn::Add(chains[0][0], chains[1][0]);
    const V squares = hn::Add(chains[0][1], chains[1][1]);
    put(state, 0, sums);
    put(state, 1, squares);
    if (!closes_piece()) return;
    const auto count = static_cast<double>((position_ & (piece - 1)) + valid());
    const double sum = sum_of_lanes(sums);
    const double shift = sum / count;
    total.merge_moments({count, state[2 * lanes] + shift, sum_of_lanes(squares) - sum * shift});
  }

  template <class Operation>
  HWY_INLINE void fold_into(T* totals, Operation operation) const {
    NORMRUN_EACH(put(totals, i, operation(get(totals, i), x_[i])));
  }

  /// Welford's step in each column.
  HWY_INLINE void moments_into(T* means, T* squares) const {
    const V share = hn::Set(tag, 1 / static_cast<T>(line_ + 1));
    NORMRUN_EACH({
      const V before = get(means, i);
      const V deviation = hn::Sub(x_[i], before);
      const V mean = hn::MulAdd(deviation, share, before);
      put(means, i, mean);
      put(squares, i, hn::MulAdd(deviation, hn::Sub(x_[i], mean), get(squares, i)));
    })
  }

  V x_[vectors];  // NOLINT(*-avoid-c-arrays): std::array would drop the vectors' attributes.
  const Stream* streams_;
  std::int64_t line_;
  std::int64_t length_;
  std::int64_t position_ = 0;
};

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#endif
