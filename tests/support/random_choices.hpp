#pragma once

#include <random>

#include "base/algorithms.hpp"

namespace testing {

/// What the generators of random graphs choose with. The standard library's distributions differ between systems.
class RandomChoices {
 protected:
  explicit RandomChoices(unsigned seed) : random_(seed) {}

  int below(std::int64_t count) { return static_cast<int>(random_() % count); }
  bool chance(int one_in) { return below(one_in) == 0; }
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[below(normrun::count_of(values))];
  }
  std::string fresh(const char* stem) { return stem + std::to_string(names_++); }

 private:
  std::mt19937 random_;
  int names_ = 0;
};

}  // namespace testing
