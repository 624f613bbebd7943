#pragma once

#include "api/internals.hpp"

namespace normrun {

constexpr int thorough_repeats = 31;

/// Times plans of one graph with cold caches. One pass goes over enough separate sets of tensors to total 256 MiB (2 to
/// 64 sets), and the figure is the median pass divided by the number of sets.
class ColdTimer {
 public:
  /// `sizes` are by symbol. Inputs are filled with random numbers, since zeros can move faster.
  ColdTimer(const Plan& plan, Extents sizes);

  /// Of all inputs and outputs, as far as a run touches them.
  std::int64_t bytes() const { return bytes_; }
  int sets() const { return count_of(sets_); }
  double microseconds(const Plan& plan, int repeats = thorough_repeats) const;
  /// The same for other work, which gets the number of a set and a stream.
  double microseconds(const std::function<void(int, void*)>& work, int repeats = thorough_repeats) const;
  /// Runs on the first inputs again, and returns elements from the start, the middle and the end of each output.
  std::map<Slot, std::vector<double>> sample_outputs(const Plan& plan) const;

  /// The memory of a tensor in one set.
  std::byte* memory(int set, Slot slot) const { return sets_[set].at(slot).get(); }

 private:
  void fill(Slot slot, std::byte* memory) const;
  Executor executor_for(const Plan& plan, int set) const;

  Plan plan_;
  Extents sizes_;
  const Device& device_;
  std::int64_t bytes_;
  std::vector<std::map<Slot, Allocation>> sets_;
};

}  // namespace normrun
