// The accumulators of reductions. Each starts empty, takes values, and merges with another in a fixed order.
#pragma once

#include "math.cuh"

namespace normrun {

struct Add {
  template <class T>
  NORMRUN_INLINE static T identity() {
    return 0;
  }
  template <class T>
  NORMRUN_INLINE static T apply(T a, T b) {
    return a + b;
  }
  NORMRUN_INLINE static long long apply(long long a, long long b) { return integer::add(a, b); }
};

struct Maximum {
  template <class T>
  NORMRUN_INLINE static T identity() {
    return same_type<T, long long> ? T(-0x7fffffffffffffffLL - 1) : T(-infinity());
  }
  template <class T>
  NORMRUN_INLINE static T apply(T a, T b) {
    return max_or_nan(a, b);
  }
};

struct Minimum {
  template <class T>
  NORMRUN_INLINE static T identity() {
    return same_type<T, long long> ? T(0x7fffffffffffffffLL) : T(infinity());
  }
  template <class T>
  NORMRUN_INLINE static T apply(T a, T b) {
    return min_or_nan(a, b);
  }
};

template <class T, class Operation>
struct Reducer {
  static constexpr bool commutes = true;
  T value = Operation::template identity<T>();

  NORMRUN_INLINE void merge(const Reducer& other) { value = Operation::apply(value, other.value); }

  template <class Values>
  NORMRUN_INLINE void take(const Values& values, int lane) {
    merge({lane_of(values, lane)});
  }

  template <class A, class B>
  NORMRUN_INLINE void take(const LazyProduct<A, B>& values, int lane) {
    static_assert(same_type<Operation, Add>);
    value = ::fma(lane_of(values.first, lane), lane_of(values.second, lane), value);
  }

  /// Adds the first `count` lanes. Two independent chains halve the latency of the additions.
  template <int Lanes, class Values>
  NORMRUN_INLINE void add_along(const Values& values, int count) {
    Reducer odd{Lanes > 1 && count > 1 ? lane_of(values, 1 % Lanes) : Operation::template identity<T>()};
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      if (lane != 1 && lane < count) (lane % 2 == 0 ? *this : odd).take(values, lane);
    }
    if (Lanes > 1) merge(odd);
  }

  template <int Lanes, class Values>
  NORMRUN_INLINE static void add_across(Reducer (&reducers)[Lanes], const Values& values) {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) reducers[lane].take(values, lane);
  }
};

template <class T>
using Sum = Reducer<T, Add>;
template <class T>
using Max = Reducer<T, Maximum>;
template <class T>
using Min = Reducer<T, Minimum>;

/// Welford's count, mean and sum of squared deviations, merged by Chan's formula. Nothing is ever a difference of two
/// large sums, and equal values give exactly their value and 0.
template <class T>
struct Welford {
  static constexpr bool commutes = false;
  T count = 0;
  T mean = 0;
  T squares = 0;

  NORMRUN_INLINE T variance() const { return squares / count; }

  NORMRUN_INLINE void merge(const Welford& other) {
    const T total = count + other.count;
    const T share = count == 0 ? T{1} : other.count * fast_reciprocal(total);
    const T gap = other.mean - mean;
    mean = ::fma(gap, share, mean);
    squares = ::fma(gap * (count * share), gap, squares + other.squares);
    count = total;
  }

  /// Adds a whole vector: sums its deviations from the mean so far, then corrects for the change in the mean.
  template <int Lanes, class Values>
  NORMRUN_INLINE void add_along(const Values& values, int taken) {
    const T pivot = count == 0 ? lane_of(values, 0) : mean;
    T sum = 0;
    T sum_of_squares = 0;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const T deviation = lane < taken ? lane_of(values, lane) - pivot : 0;
      sum += deviation;
      sum_of_squares = ::fma(deviation, deviation, sum_of_squares);
    }
    count += taken;
    const T shift = sum * fast_reciprocal(count);
    mean = pivot + shift;
    squares += ::fma(-sum, shift, sum_of_squares);
  }

  /// Welford's step in each lane. All lanes have the same count.
  template <int Lanes, class Values>
  NORMRUN_INLINE static void add_across(Welford (&moments)[Lanes], const Values& values) {
    const T count = moments[0].count + 1;
    const T share = fast_reciprocal(count);
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      Welford& own = moments[lane];
      const T deviation = lane_of(values, lane) - own.mean;
      own.count = count;
      own.mean = ::fma(deviation, share, own.mean);
      own.squares = ::fma(deviation, lane_of(values, lane) - own.mean, own.squares);
    }
  }
};

/// The accumulators of one pass, which are merged across warps and blocks together, behind the same barriers.
template <class First, class... Rest>
struct AccumulatorTuple {
  static constexpr bool commutes = First::commutes && AccumulatorTuple<Rest...>::commutes;
  First first;
  AccumulatorTuple<Rest...> rest;

  NORMRUN_INLINE void merge(const AccumulatorTuple& other) {
    first.merge(other.first);
    rest.merge(other.rest);
  }
  NORMRUN_INLINE void set(const First& one, const Rest&... others) {
    first = one;
    rest.set(others...);
  }
  NORMRUN_INLINE void get(First& one, Rest&... others) const {
    one = first;
    rest.get(others...);
  }
};

template <class Only>
struct AccumulatorTuple<Only> {
  static constexpr bool commutes = Only::commutes;
  Only only;

  NORMRUN_INLINE void merge(const AccumulatorTuple& other) { only.merge(other.only); }
  NORMRUN_INLINE void set(const Only& one) { only = one; }
  NORMRUN_INLINE void get(Only& one) const { one = only; }
};

template <class T>
struct WordsOf {
  static constexpr int count = sizeof(T) / 4;
  Word word[count];
};

/// `value` as another lane holds it. `move` shuffles one word.
template <class T, class Move>
NORMRUN_INLINE inline T from_lane(const T& value, Move move) {
  auto words = bit_cast<WordsOf<T>>(value);
#pragma unroll
  for (int index = 0; index < WordsOf<T>::count; ++index) words.word[index] = move(words.word[index]);
  return bit_cast<T>(words);
}

/// Selects word by word, which needs no branch.
template <class T>
NORMRUN_INLINE inline T either(bool condition, const T& first, const T& second) {
  auto words = bit_cast<WordsOf<T>>(first);
#pragma unroll
  for (int index = 0; index < WordsOf<T>::count; ++index)
    words.word[index] = condition ? words.word[index] : bit_cast<WordsOf<T>>(second).word[index];
  return bit_cast<T>(words);
}

/// Merges each aligned group of `Lanes` lanes, a power of two. All of them get the same bits.
template <int Lanes, class Accumulator>
NORMRUN_INLINE inline Accumulator merge_lanes(Accumulator own) {
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    own.merge(from_lane(own, [=](Word word) { return shuffle_xor(word, distance); }));
  }
  if constexpr (Accumulator::commutes || Lanes == 1) {
    return own;
  } else {
    return from_lane(own, [](Word word) { return shuffle(word, thread_index() & -Lanes); });
  }
}

/// Merges `Count` accumulators that lie `Stride` apart, as a tree, which has a lower latency than a chain.
template <int Count, int Stride, class Accumulator>
NORMRUN_INLINE inline Accumulator merge_strided(const Accumulator* first) {
  if constexpr (Count >= 4 && Count <= 16) {
    Accumulator total = merge_strided<Count / 2, Stride>(first);
    total.merge(merge_strided<Count - Count / 2, Stride>(first + Count / 2 * Stride));
    return total;
  } else {
    Accumulator total = *first;
#pragma unroll 8
    for (int index = 1; index < Count; ++index) total.merge(first[index * Stride]);
    return total;
  }
}

constexpr int next_power_of_two(int least) { return least <= 1 ? 1 : 2 * next_power_of_two((least + 1) / 2); }

/// Merges `Count` accumulators in shared memory, 32 at most, for every lane of a warp.
template <int Count, class Accumulator>
NORMRUN_INLINE inline Accumulator merge_list(const Accumulator* list) {
  if constexpr (Count <= 4 && Accumulator::commutes) {
    Accumulator total = list[0];
#pragma unroll
    for (int index = 1; index < Count; ++index) total.merge(list[index]);
    return total;
  } else {
    constexpr int lanes = next_power_of_two(Count);
    const int index = thread_index() % lanes;
    return merge_lanes<lanes>(index < Count ? list[index] : Accumulator{});
  }
}

}  // namespace normrun
