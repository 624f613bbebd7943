#pragma once

#include "harness/job.hpp"

namespace normrun {

/// Times a job with cold caches: one pass goes over enough separate sets of tensors to total 256 MiB (2 to 64 sets),
/// and the figure is the median pass divided by the number of sets.
class Benchmark {
 public:
  explicit Benchmark(const Job& job);

  /// Of all inputs and outputs.
  std::int64_t bytes() const { return bytes_; }
  double median_microseconds();
  /// For another plan of the same graph and sizes.
  double median_microseconds(const Plan& plan) const;
  /// The faster of a memory copy and an elementwise kernel that read half of the bytes and write half.
  double copy_microseconds() const;

 private:
  const Job& job_;
  std::int64_t bytes_ = 0;
  std::vector<Session> sets_;
};

}  // namespace normrun
