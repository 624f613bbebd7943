// Values that follow from an element's position alone. `Pattern` says how the position's function varies in a vector.
#pragma once

#include "thread_map.cuh"
// After the hardware, which says how functions are inlined.
#include "indexing.cuh"

namespace normrun {

/// `function` of each element's coordinates. It may read memory, so it is not asked about those past the loop's end.
template <class Config, AccessPattern Pattern, class T, class Function>
NORMRUN_INLINE inline auto at_each_element(const Position<typename Config::Index>& at, Function function) {
  if constexpr (Pattern == AccessPattern::uniform) {
    return at.inside ? T(function(at)) : T(0);
  } else {
    Pack<T, Config::vector> values;
#pragma unroll
    for (int lane = 0; lane < Config::vector; ++lane)
      values.lane[lane] = at.inside && lane < at.count ? T(function(ThreadMap<Config>::place_of(at, lane))) : T(0);
    return values;
  }
}

/// 1 for each element whose coordinate by `function` is `index`. It compares in the width of the kernel's indices.
template <class Config, class Function>
NORMRUN_INLINE inline auto one_hot(const Position<typename Config::Index>& at, long long index, Function function) {
  using Index = typename Config::Index;
  constexpr Index nowhere = Index{1} << (8 * sizeof(Index) - 1);
  const Index first = function(at);
  const Index distance = index >= 0 && index == static_cast<Index>(index) ? static_cast<Index>(index) - first : nowhere;
  Pack<long long, Config::vector> values;
  // A lane's distance from the first lane is mostly a constant, which the comparison takes for free.
#pragma unroll
  for (int lane = 0; lane < Config::vector; ++lane)
    values.lane[lane] = function(ThreadMap<Config>::place_of(at, lane)) - first == distance;
  return values;
}

/// Of at most 32 indices: a bit for each that no later one equals. All lanes of a warp must call it together.
template <class T>
NORMRUN_INLINE inline Word last_mentions(const T* indices, int count) {
  const int lane = thread_index() % 32;
  return ballot(match_any(lane < count ? indices[lane] : -1) >> lane == 1);
}

/// Makes dropout's mask from random words.
struct KeptFrom {
  Word threshold;

  NORMRUN_INLINE float operator()(Word word) const { return word >= threshold; }
};

struct Fraction {
  NORMRUN_INLINE float operator()(Word word) const { return fraction_of(word); }
};

/// A value for each element, which `Make` makes from that element's word.
template <class Make>
struct RandomValues {
  long long seed;
  long long offset;
  Make make;

  NORMRUN_INLINE PhiloxWords words_around(unsigned long long index) const { return philox(index / 4, offset, seed); }

  NORMRUN_INLINE float operator[](unsigned long long index) const {
    const PhiloxWords words = words_around(index);
    const bool is_odd = (index & 1) != 0;
    // Registers cannot be indexed by a variable.
    return make(select((index & 2) != 0, select(is_odd, words.word[3], words.word[2]),
                       select(is_odd, words.word[1], words.word[0])));
  }

  /// For a run that starts at a multiple of 4, which uses all words of each draw.
  template <int Count>
  NORMRUN_INLINE Pack<float, Count> run(unsigned long long first) const {
    Pack<float, Count> values;
#pragma unroll
    for (int group = 0; group < Count; group += 4) {
      const PhiloxWords words = words_around(first + group);
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) values.lane[group + lane] = make(words.word[lane]);
    }
    return values;
  }
};

}  // namespace normrun
