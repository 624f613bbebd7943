#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/size.hpp"

namespace normrun {

/// Whether a device's name, such as "cuda:0", is a GPU's, whose runs go on after they return.
inline bool is_gpu(std::string_view device) { return device.starts_with("cuda"); }

/// Device memory, freed with its last owner.
using Allocation = std::shared_ptr<std::byte>;

/// The memory and the clock of a processor that runs plans.
class Device {
 public:
  virtual ~Device() = default;

  /// As `--device` spells it, and in words.
  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  /// The maker's name for the chip.
  virtual std::string processor() const { return description(); }

  virtual std::int64_t free_bytes() const = 0;
  virtual Allocation allocate(std::int64_t bytes) const = 0;
  virtual void upload(void* to, const void* from, std::int64_t bytes) const = 0;
  /// Waits for the device first.
  virtual void download(void* to, const void* from, std::int64_t bytes) const = 0;
  virtual void copy(void* to, const void* from, std::int64_t bytes, void* stream) const = 0;

  /// Microseconds of each of at most `repeats` runs of `work`, after a warm-up. A GPU replays it as a CUDA graph.
  virtual std::vector<double> time(const std::function<void(void* stream)>& work, int repeats) const = 0;

  /// Records `work` without running it, and returns a function that starts it again: on a GPU, as a CUDA graph on the
  /// default stream. The function is empty where that would gain nothing.
  virtual std::function<void()> record_replay(const std::function<void(void* stream)>& /*work*/) const { return {}; }

  /// Refuses work that needs more memory than is free.
  void require_memory(std::int64_t bytes) const;
};

/// This machine's processor and memory.
class Host : public Device {
 public:
  explicit Host(std::string name) : name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::string description() const override { return name_; }
  std::string processor() const override;
  std::int64_t free_bytes() const override;
  Allocation allocate(std::int64_t bytes) const override;
  void upload(void* to, const void* from, std::int64_t bytes) const override;
  void download(void* to, const void* from, std::int64_t bytes) const override { upload(to, from, bytes); }
  void copy(void* to, const void* from, std::int64_t bytes, void* /*stream*/) const override {
    upload(to, from, bytes);
  }
  std::vector<double> time(const std::function<void(void* stream)>& work, int repeats) const override;

 private:
  std::string name_;
};

}  // namespace normrun
