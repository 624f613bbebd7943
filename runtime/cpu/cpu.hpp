#pragma once

#include "device/executable.hpp"

namespace normrun::cpu {

/// This machine's processor, with at most `threads` threads; 0 for OpenMP's default.
class Processor final : public Host {
 public:
  explicit Processor(int threads);

  std::string description() const override;
  void copy(void* to, const void* from, std::int64_t bytes, void* stream) const override;
  int threads() const { return threads_; }

 private:
  int threads_;
};

/// `op_names` has the op of each node, from which kernels take their names.
std::shared_ptr<const Executable> prepare(const Program& program, const std::vector<std::string>& op_names,
                                          std::shared_ptr<const Processor> processor, bool fuses, bool reuse);

}  // namespace normrun::cpu
