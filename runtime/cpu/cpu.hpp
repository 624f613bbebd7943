#pragma once

#include "backend/backend.hpp"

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

std::shared_ptr<const Backend> make_backend();

}  // namespace normrun::cpu
