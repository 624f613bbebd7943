// What each step of a phrase does within its loop. Highway includes this once for each instruction set.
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

enum class Visit {
  whole,
  last,   ///< A line's last group, of which reductions take only the new elements.
  probe,  ///< A look at a line's first values, which changes no memory.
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
      return both<T>(0);
    } else {
      return results[static_cast<int>(From)];
    }
  }
};

template <class T>
class Port<T, Source::vector> {
 public:
  HWY_INLINE explicit Port(const Cursor& cursor, std::int64_t offset = 0)
      : line_(cursor.start + offset), line_step_(cursor.line_step) {}
  HWY_INLINE void begin_line() {}
  HWY_INLINE void next_line() { line_ += line_step_; }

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
  std::int64_t line_step_;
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

/// What all stages have: their ports, and nothing to do between lines but to move them on.
template <class T, Step S>
class Stage {
 public:
  static constexpr bool reduces = role_of(S.opcode) == Role::along || role_of(S.opcode) == Role::into;
  static constexpr bool needs_probe = S.opcode == Opcode::moments_along;

  HWY_INLINE Stage(const Instruction& code, const Strip& strip)
      : a_(strip.cursors[code.operands[0]]),
        b_(strip.cursors[code.operands[1]]),
        c_(strip.cursors[code.operands[2]]),
        target_(strip.cursors[code.target]) {}

  HWY_INLINE void begin_line() {
    a_.begin_line();
    b_.begin_line();
    c_.begin_line();
  }

  /// After a line. False asks to go over it again.
  HWY_INLINE bool settle() { return true; }

  HWY_INLINE void next_line() {
    a_.next_line();
    b_.next_line();
    c_.next_line();
    target_.next_line();
  }

 protected:
  template <Visit Kind>
  HWY_INLINE void give(std::int64_t position, Pair<T> values, Pair<T>& result) const {
    result = values;
    if constexpr (S.has_target && Kind != Visit::probe) target_.put(position, values);
  }

  Port<T, S.a> a_;
  Port<T, S.b> b_;
  Port<T, S.c> c_;
  Port<T, S.has_target ? Source::vector : Source::none> target_;
};

template <class T, Step S>
class Load : public Stage<T, S> {
 public:
  HWY_INLINE Load(const Instruction& code, const Strip& strip)
      : Stage<T, S>(code, strip), later_(strip.cursors[code.operands[0]], strip.cursors[code.operands[0]].ahead) {}

  template <Visit Kind>
  HWY_INLINE void visit(std::int64_t position, const Pair<T>* /*results*/, Pair<T>& result) const {
    using Element = ElementOf<T, S.opcode>;
    for (int first = 0; Kind == Visit::whole && first < group<T>; first += cache_line / sizeof(Element))
      __builtin_prefetch(later_.template at<Element>(position) + first, 0, 2);
    this->template give<Kind>(position, load<T, S.opcode>(this->a_.template at<Element>(position)), result);
  }

  HWY_INLINE void next_line() {
    Stage<T, S>::next_line();
    later_.next_line();
  }

 private:
  Port<T, Source::vector> later_;
};

template <class T, Step S>
class Store : public Stage<T, S> {
 public:
  HWY_INLINE Store(const Instruction& code, const Strip& strip)
      : Stage<T, S>(code, strip), bypasses_cache_(strip.cursors[code.target].bypasses_cache) {}

  template <Visit Kind>
  HWY_INLINE void visit(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) const {
    if constexpr (Kind != Visit::probe)
      store<T, S.opcode>(this->a_.get(position, results), this->target_.template at<ElementOf<T, S.opcode>>(position),
                         Kind == Visit::whole && bypasses_cache_);
  }

 private:
  bool bypasses_cache_;
};

template <class T, Step S>
class Arithmetic : public Stage<T, S> {
 public:
  HWY_INLINE Arithmetic(const Instruction& code, const Strip& strip) : Stage<T, S>(code, strip) {}

  template <Visit Kind>
  HWY_INLINE void visit(std::int64_t position, const Pair<T>* results, Pair<T>& result) const {
    this->template give<Kind>(position,
                              compute<T, S.opcode>(this->a_.get(position, results), this->b_.get(position, results),
                                                   this->c_.get(position, results)),
                              result);
  }
};

/// It stands alone, with all its ports in memory.
template <class T, Step S>
class Call : public Stage<T, S> {
 public:
  HWY_INLINE Call(const Instruction& code, const Strip& strip)
      : Stage<T, S>(code, strip), function_(code.function), count_(HWY_MIN(strip.length, group<T>)) {}

  template <Visit Kind>
  HWY_INLINE void visit(std::int64_t position, const Pair<T>* /*results*/, Pair<T>& /*result*/) const {
    for (std::int64_t index = position; index < position + count_; ++index)
      *this->target_.at(index) = static_cast<T>(function_(*this->a_.at(index), *this->b_.at(index)));
  }

 private:
  ScalarFunction function_;
  std::int64_t count_;
};

/// A reduction, which must take no element twice.
template <class T, Step S>
class Reduction : public Stage<T, S> {
 public:
  HWY_INLINE Reduction(const Instruction& code, const Strip& strip)
      : Stage<T, S>(code, strip), are_new_(marks_for(strip.length)) {}

 protected:
  /// `next` in the lanes that the visit should take, and `old` in the others.
  template <Visit Kind>
  HWY_INLINE Pair<T> where_new(Pair<T> next, Pair<T> old) const {
    if constexpr (Kind != Visit::last) return next;

    return compute<T, Opcode::select>(load_pair(are_new_), next, old);
  }

 private:
  /// A group of zeros, one of ones, and one of zeros.
  static constexpr auto marks = [] {
    std::array<T, 3 * group<T>> all{};
    std::fill_n(all.begin() + group<T>, group<T>, 1);
    return all;
  }();

  /// The new elements begin a short line's group, and end any other line's last.
  static HWY_INLINE const T* marks_for(std::int64_t length) {
    return marks.data() + (length < group<T> ? 2 * group<T> - length : length % group<T>);
  }

  const T* are_new_;
};

template <class T, Step S>
class FoldAlong : public Reduction<T, S> {
 public:
  HWY_INLINE FoldAlong(const Instruction& code, const Strip& strip) : Reduction<T, S>(code, strip), chains_(empty()) {}

  template <Visit Kind>
  HWY_INLINE void visit(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) {
    static_assert(Kind != Visit::probe, "a line with moments may be gone over twice");
    chains_ = this->template where_new<Kind>(
        fold<T, S.opcode>(chains_, this->a_.get(position, results), this->b_.get(position, results)), chains_);
  }

  HWY_INLINE bool settle() {
    double& total = this->target_.template at<Total>(0)->value;
    if constexpr (sign == 0) {
      total += sum_of(chains_);
    } else {
      T lanes[group<T>];  // NOLINT(*-avoid-c-arrays)
      store_pair(chains_, lanes, false);
      for (const T lane : lanes) total = sign * lane > sign * total || lane != lane ? lane : total;
    }
    chains_ = empty();
    return true;
  }

 private:
  static constexpr int sign = S.opcode == Opcode::maximum_along ? 1 : S.opcode == Opcode::minimum_along ? -1 : 0;
  static HWY_INLINE Pair<T> empty() { return both<T>(sign == 0 ? 0 : -sign * INFINITY); }

  Pair<T> chains_;
};

/// Sums deviations from the line's first value, so that equal values give exactly their own and 0. Where that value
/// lies so far out that much would cancel, it goes over the line again with the mean in its place.
template <class T, Step S>
class MomentsAlong : public Reduction<T, S> {
 public:
  HWY_INLINE MomentsAlong(const Instruction& code, const Strip& strip)
      : Reduction<T, S>(code, strip),
        count_(static_cast<double>(strip.length)),
        sums_(both<T>(0)),
        squares_(both<T>(0)),
        pivot_(both<T>(0)) {}

  template <Visit Kind>
  HWY_INLINE void visit(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) {
    const Pair<T> values = this->a_.get(position, results);
    if constexpr (Kind == Visit::probe) {
      pivot_ = both<T>(hn::GetLane(values.first));
      is_centered_ = false;
    } else {
      const Pair<T> deviations =
          this->template where_new<Kind>(compute<T, Opcode::subtract>(values, pivot_, pivot_), both<T>(0));
      sums_ = fold<T, Opcode::sum_along>(sums_, deviations, deviations);
      squares_ = fold<T, Opcode::product_sum_along>(squares_, deviations, deviations);
    }
  }

  HWY_INLINE bool settle() {
    constexpr double most_cancelled = 15.0 / 16;
    const double sum = sum_of(sums_);
    const double squares = sum_of(squares_);
    const double shift = sum * share_;
    const double mean = hn::GetLane(pivot_.first) + shift;
    sums_ = squares_ = both<T>(0);
    if (HWY_UNLIKELY(sum * shift > most_cancelled * squares && !is_centered_)) {
      pivot_ = both<T>(static_cast<T>(mean));
      is_centered_ = true;
      return false;
    }
    this->target_.template at<Total>(0)->merge_moments({count_, mean, squares - sum * shift});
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
class FoldInto : public Reduction<T, S> {
 public:
  HWY_INLINE FoldInto(const Instruction& code, const Strip& strip) : Reduction<T, S>(code, strip) {}

  template <Visit Kind>
  HWY_INLINE void visit(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) const {
    static_assert(Kind != Visit::probe, "a line with moments may be gone over twice");
    const Pair<T> totals = this->target_.get(position);
    this->target_.put(
        position,
        this->template where_new<Kind>(
            fold<T, S.opcode>(totals, this->a_.get(position, results), this->b_.get(position, results)), totals));
  }
};

/// Welford's step in each column.
template <class T, Step S>
class MomentsInto : public Reduction<T, S> {
 public:
  HWY_INLINE MomentsInto(const Instruction& code, const Strip& strip)
      : Reduction<T, S>(code, strip), count_(static_cast<T>(strip.earlier_lines)), share_(both<T>(0)) {}

  HWY_INLINE void begin_line() {
    Stage<T, S>::begin_line();
    share_ = both<T>(1 / ++count_);
  }

  template <Visit Kind>
  HWY_INLINE void visit(std::int64_t position, const Pair<T>* results, Pair<T>& /*result*/) const {
    const Pair<T> before = this->target_.get(position);
    const Pair<T> values = this->a_.get(position, results);
    const Pair<T> deviations = compute<T, Opcode::subtract>(values, before, before);
    const Pair<T> means = compute<T, Opcode::product_plus>(deviations, share_, before);
    const Pair<T> squares = this->b_.get(position);
    this->target_.put(position, this->template where_new<Kind>(means, before));
    this->b_.put(position, this->template where_new<Kind>(
                               compute<T, Opcode::product_plus>(
                                   deviations, compute<T, Opcode::subtract>(values, means, means), squares),
                               squares));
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
  if constexpr (role == Role::call) return static_cast<Call<T, S>*>(nullptr);
  if constexpr (role == Role::along)
    return static_cast<std::conditional_t<S.opcode == Opcode::moments_along, MomentsAlong<T, S>, FoldAlong<T, S>>*>(
        nullptr);
  if constexpr (role == Role::into)
    return static_cast<std::conditional_t<S.opcode == Opcode::moments_into, MomentsInto<T, S>, FoldInto<T, S>>*>(
        nullptr);
}

template <class T, Step S>
using StageOf = std::remove_pointer_t<decltype(pointer_to_stage<T, S>())>;

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#endif
