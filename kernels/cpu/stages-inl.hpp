// A stage is one step of a microkernel with its loop state: pointers, broadcast values and partial results. Highway
// includes this once for each instruction set.
#if defined(NORMRUN_CPU_STAGES) == defined(HWY_TARGET_TOGGLE)
#ifdef NORMRUN_CPU_STAGES
#undef NORMRUN_CPU_STAGES
#else
#define NORMRUN_CPU_STAGES
#endif

#include "cpu/loops.hpp"
#include "cpu/opcodes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

enum class Iteration {
  full,
  tail,   ///< A line's last group. It overlaps the one before, so reductions mask it.
  probe,  ///< Computes a line's first group and writes nothing, to find a pivot for the moments.
};

/// One operand or target of a step. It holds nothing unless it lies in memory.
template <class T, Source From>
class Port {
 public:
  HWY_INLINE explicit Port(const Cursor& /*cursor*/) {}
  HWY_INLINE void begin_line() {}
  HWY_INLINE void next_line() {}
  HWY_INLINE Pair<T> get(std::int64_t /*position*/, const Pair<T>* results) const {
    if constexpr (From == Source::none) {
      return splat_pair<T>(0);
    } else {
      return results[static_cast<int>(From)];
    }
  }
};

template <class T>
class Port<T, Source::vector> {
 public:
  HWY_INLINE explicit Port(const Cursor& cursor, std::int64_t offset = 0)
      : line_(cursor.start + offset), line_stride_(cursor.line_stride) {}
  HWY_INLINE void begin_line() {}
  HWY_INLINE void next_line() { line_ += line_stride_; }

  template <class Element = T>
  HWY_INLINE Element* at(std::int64_t position) const {
    return reinterpret_cast<Element*>(line_) + position;
  }
  HWY_INLINE Pair<T> get(std::int64_t position, const Pair<T>* /*results*/ = nullptr) const {
    return load_pair(at(position));
  }
  HWY_INLINE void put(std::int64_t position, Pair<T> values) const { store_pair(values, at(position), false); }

 private:
  std::byte* line_;
  std::int64_t line_stride_;
};

template <class T>
class Port<T, Source::uniform> : public Port<T, Source::vector> {
 public:
  HWY_INLINE explicit Port(const Cursor& cursor) : Port<T, Source::vector>(cursor), value_(hn::Zero(tag<T>)) {}
  HWY_INLINE void begin_line() { value_ = hn::Set(tag<T>, *this->at(0)); }
  HWY_INLINE Pair<T> get(std::int64_t /*position*/, const Pair<T>* /*results*/) const { return {value_, value_}; }

 private:
  Vector<T> value_;
};

/// The base of all stages: holds the ports, and advances them from line to line.
template <class T, Step S>
class Stage {
 public:
  static constexpr bool reduces = role_of(S.opcode) == Role::horizontal || role_of(S.opcode) == Role::vertical;
  static constexpr bool needs_probe = S.opcode == Opcode::horizontal_moments;

  HWY_INLINE Stage(const StepArguments& arguments, const Strip& strip)
      : a_(strip.cursors[arguments.operands[0]]),
        b_(strip.cursors[arguments.operands[1]]),
        c_(strip.cursors[arguments.operands[2]]),
        target_(strip.cursors[arguments.target]) {}

  HWY_INLINE void begin_line() {
    a_.begin_line();
    b_.begin_line();
    c_.begin_line();
  }

  /// Returning false repeats the line.
  HWY_INLINE bool end_line() { return true; }

  HWY_INLINE void next_line() {
    a_.next_line();
    b_.next_line();
    c_.next_line();
    target_.next_line();
  }

 protected:
  template <Iteration Kind>
  HWY_INLINE void set_result(std::int64_t position, Pair<T> values, Pair<T>& result) const {
    result = values;
    if constexpr (S.has_target && Kind != Iteration::probe) target_.put(position, values);
  }

  Port<T, S.a> a_;
  Port<T, S.b> b_;
  Port<T, S.c> c_;
  Port<T, S.has_target ? Source::vector : Source::none> target_;
};

template <class T, Step S>
class Load : public Stage<T, S> {
 public:
  HWY_INLINE Load(const StepArguments& arguments, const Strip& strip)
      : Stage<T, S>(arguments, strip),
        prefetch_(strip.cursors[arguments.operands[0]], strip.cursors[arguments.operands[0]].prefetch_offset) {}

  template <Iteration Kind>
  HWY_INLINE void iterate(std::int64_t position, const Pair<T>* /*results*/, Pair<T>& result) const {
    using Element = ElementOf<T, S.opcode>;
    for (int first = 0; Kind == Iteration::full && first < group<T>; first += cache_line / sizeof(Element))
      __builtin_prefetch(prefetch_.template at<Element>(position) + first, 0, 2);
    this->template set_result<Kind>(position, load<T, S.opcode>(this->a_.template at<Element>(position)), result);
  }

  HWY_INLINE void next_line() {
    Stage<T, S>::next_line();
    prefetch_.next_line();
  }

 private:
  Port<T, Source::vector> prefetch_;
};

template <class T, Step S>
class Store : public Stage<T, S> {
 public:
  HWY_INLINE Store(const StepArguments& arguments, const Strip& strip)
      : Stage<T, S>(arguments, strip), non_temporal_(strip.cursors[arguments.target].non_temporal) {}

  template <Iteration Kind>
  HWY_INLINE void iterate(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) const {
    if constexpr (Kind != Iteration::probe)
      store<T, S.opcode>(this->a_.get(position, results), this->target_.template at<ElementOf<T, S.opcode>>(position),
                         Kind == Iteration::full && non_temporal_);
  }

 private:
  bool non_temporal_;
};

template <class T, Step S>
class Arithmetic : public Stage<T, S> {
 public:
  HWY_INLINE Arithmetic(const StepArguments& arguments, const Strip& strip) : Stage<T, S>(arguments, strip) {}

  template <Iteration Kind>
  HWY_INLINE void iterate(std::int64_t position, const Pair<T>* results, Pair<T>& result) const {
    this->template set_result<Kind>(
        position,
        compute<T, S.opcode>(this->a_.get(position, results), this->b_.get(position, results),
                             this->c_.get(position, results)),
        result);
  }
};

/// Hands each whole line to a `LineFunction`. It is never fused with other steps, so all its ports are in memory.
template <class T, Step S>
class LineCall : public Stage<T, S> {
 public:
  HWY_INLINE LineCall(const StepArguments& arguments, const Strip& strip)
      : Stage<T, S>(arguments, strip), function_(arguments.function), length_(strip.length) {}

  template <Iteration Kind>
  HWY_INLINE void iterate(std::int64_t /*position*/, const Pair<T>* /*results*/, Pair<T>& /*result*/) const {}

  HWY_INLINE bool end_line() const {
    const T* const a = this->a_.at(0);
    T* const target = this->target_.at(0);
    if constexpr (S.opcode == Opcode::call) function_({a, this->b_.at(0), this->c_.at(0), target, length_});
    if constexpr (S.opcode == Opcode::vertical_call) function_({target, a, a, target, length_});
    if constexpr (S.opcode == Opcode::horizontal_call)
      function_({a, a, a, &this->target_.template at<Accumulator>(0)->value, length_});
    return true;
  }

 private:
  LineFunction function_;
  std::int64_t length_;
};

/// The base of reductions: masks the tail, so that no element counts twice.
template <class T, Step S>
class Reduction : public Stage<T, S> {
 public:
  HWY_INLINE Reduction(const StepArguments& arguments, const Strip& strip)
      : Stage<T, S>(arguments, strip), tail_mask_(tail_mask(strip.length)) {}

 protected:
  /// `next` in the lanes that this iteration is the first to cover, and `old` in the others.
  template <Iteration Kind>
  HWY_INLINE Pair<T> masked(Pair<T> next, Pair<T> old) const {
    if constexpr (Kind != Iteration::tail) return next;

    return compute<T, Opcode::select>(load_pair(tail_mask_), next, old);
  }

 private:
  /// A group of zeros, one of ones, and one of zeros.
  static constexpr auto masks = [] {
    std::array<T, 3 * group<T>> all{};
    std::fill_n(all.begin() + group<T>, group<T>, 1);
    return all;
  }();

  /// The mask is on for the first lanes of a line shorter than a group, and for the last lanes of any other tail.
  static HWY_INLINE const T* tail_mask(std::int64_t length) {
    return masks.data() + (length < group<T> ? 2 * group<T> - length : length % group<T>);
  }

  const T* tail_mask_;
};

template <class T, Step S>
class HorizontalReduction : public Reduction<T, S> {
 public:
  HWY_INLINE HorizontalReduction(const StepArguments& arguments, const Strip& strip)
      : Reduction<T, S>(arguments, strip), partials_(empty()) {}

  template <Iteration Kind>
  HWY_INLINE void iterate(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) {
    static_assert(Kind != Iteration::probe, "a line with moments may be gone over twice");
    partials_ = this->template masked<Kind>(
        accumulate<T, S.opcode>(partials_, this->a_.get(position, results), this->b_.get(position, results)),
        partials_);
  }

  HWY_INLINE bool end_line() {
    double& total = this->target_.template at<Accumulator>(0)->value;
    if constexpr (sign == 0) {
      total += sum_of(partials_);
    } else {
      const Vector<T> both = accumulate<T, S.opcode>(partials_, {partials_.second, partials_.first}, partials_).first;
      const T extreme = hn::GetLane(sign > 0 ? hn::MaxOfLanes(tag<T>, both) : hn::MinOfLanes(tag<T>, both));
      if (sign * extreme > sign * total) total = extreme;
      if (HWY_UNLIKELY(!hn::AllFalse(tag<T>, hn::IsNaN(both)))) total = NAN;
    }
    partials_ = empty();
    return true;
  }

 private:
  static constexpr int sign = S.opcode == Opcode::horizontal_max ? 1 : S.opcode == Opcode::horizontal_min ? -1 : 0;
  static HWY_INLINE Pair<T> empty() { return splat_pair<T>(sign == 0 ? 0 : -sign * INFINITY); }

  Pair<T> partials_;
};

/// The shifted-data algorithm: sums deviations from a pivot, the line's first value, so a constant line has a variance
/// of exactly 0. If the pivot is an outlier and the sums would cancel, it repeats the line around the mean.
template <class T, Step S>
class HorizontalMoments : public Reduction<T, S> {
 public:
  HWY_INLINE HorizontalMoments(const StepArguments& arguments, const Strip& strip)
      : Reduction<T, S>(arguments, strip),
        count_(static_cast<double>(strip.length)),
        sums_(splat_pair<T>(0)),
        squares_(splat_pair<T>(0)),
        pivot_(splat_pair<T>(0)) {}

  template <Iteration Kind>
  HWY_INLINE void iterate(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) {
    const Pair<T> values = this->a_.get(position, results);
    if constexpr (Kind == Iteration::probe) {
      pivot_ = splat_pair<T>(hn::GetLane(values.first));
      is_centered_ = false;
    } else {
      const Pair<T> deviations =
          this->template masked<Kind>(compute<T, Opcode::sub>(values, pivot_, pivot_), splat_pair<T>(0));
      sums_ = accumulate<T, Opcode::horizontal_sum>(sums_, deviations, deviations);
      squares_ = accumulate<T, Opcode::horizontal_dot>(squares_, deviations, deviations);
    }
  }

  HWY_INLINE bool end_line() {
    constexpr double max_cancellation = 15.0 / 16;
    const double sum = sum_of(sums_);
    const double squares = sum_of(squares_);
    const double shift = sum * share_;
    const double mean = hn::GetLane(pivot_.first) + shift;
    sums_ = squares_ = splat_pair<T>(0);
    if (HWY_UNLIKELY(sum * shift > max_cancellation * squares && !is_centered_)) {
      pivot_ = splat_pair<T>(static_cast<T>(mean));
      is_centered_ = true;
      return false;
    }
    this->target_.template at<Accumulator>(0)->merge_moments({count_, mean, squares - sum * shift});
    return true;
  }

 private:
  double count_;
  double share_ = 1 / count_;
  bool is_centered_ = false;
  Pair<T> sums_;
  Pair<T> squares_;
  Pair<T> pivot_;
};

template <class T, Step S>
class VerticalReduction : public Reduction<T, S> {
 public:
  HWY_INLINE VerticalReduction(const StepArguments& arguments, const Strip& strip)
      : Reduction<T, S>(arguments, strip) {}

  template <Iteration Kind>
  HWY_INLINE void iterate(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) const {
    static_assert(Kind != Iteration::probe, "a line with moments may be gone over twice");
    const Pair<T> accumulators = this->target_.get(position);
    this->target_.put(position,
                      this->template masked<Kind>(accumulate<T, S.opcode>(accumulators, this->a_.get(position, results),
                                                                          this->b_.get(position, results)),
                                                  accumulators));
  }
};

/// Welford's step in each column.
template <class T, Step S>
class VerticalMoments : public Reduction<T, S> {
 public:
  HWY_INLINE VerticalMoments(const StepArguments& arguments, const Strip& strip)
      : Reduction<T, S>(arguments, strip), count_(static_cast<T>(strip.earlier_lines)), share_(splat_pair<T>(0)) {}

  HWY_INLINE void begin_line() {
    Stage<T, S>::begin_line();
    share_ = splat_pair<T>(1 / ++count_);
  }

  template <Iteration Kind>
  HWY_INLINE void iterate(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) const {
    const Pair<T> before = this->target_.get(position);
    const Pair<T> values = this->a_.get(position, results);
    const Pair<T> deviations = compute<T, Opcode::sub>(values, before, before);
    const Pair<T> means = compute<T, Opcode::fmadd>(deviations, share_, before);
    const Pair<T> squares = this->b_.get(position);
    this->target_.put(position, this->template masked<Kind>(means, before));
    this->b_.put(
        position,
        this->template masked<Kind>(
            compute<T, Opcode::fmadd>(deviations, compute<T, Opcode::sub>(values, means, means), squares), squares));
  }

 private:
  T count_;
  Pair<T> share_;
};

template <class T, Step S>
auto* pointer_to_stage() {
  constexpr Role role = role_of(S.opcode);
  if constexpr (role == Role::load) return static_cast<Load<T, S>*>(nullptr);
  if constexpr (role == Role::store) return static_cast<Store<T, S>*>(nullptr);
  if constexpr (role == Role::arithmetic) return static_cast<Arithmetic<T, S>*>(nullptr);
  if constexpr (role == Role::call || S.opcode == Opcode::horizontal_call || S.opcode == Opcode::vertical_call) {
    return static_cast<LineCall<T, S>*>(nullptr);
  } else if constexpr (role == Role::horizontal) {
    return static_cast<std::conditional_t<S.opcode == Opcode::horizontal_moments, HorizontalMoments<T, S>,
                                          HorizontalReduction<T, S>>*>(nullptr);
  } else if constexpr (role == Role::vertical) {
    return static_cast<
        std::conditional_t<S.opcode == Opcode::vertical_moments, VerticalMoments<T, S>, VerticalReduction<T, S>>*>(
        nullptr);
  }
}

template <class T, Step S>
using StageOf = std::remove_pointer_t<decltype(pointer_to_stage<T, S>())>;

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#endif
