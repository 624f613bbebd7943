#pragma once

#include <mutex>

#include "backend/device.hpp"

namespace normrun {

/// The workspaces of one function's runs on the host, where new memory costs a page fault for each page that a run
/// touches. All its plans share them, so it holds one for each of the runs that were ever under way at once.
class HostWorkspaces {
 public:
  struct Block {
    Allocation memory;
    std::int64_t bytes = 0;
  };

  /// An idle block, grown to `bytes` if it is smaller.
  Block take(const Device& host, std::int64_t bytes) {
    Block block = take_idle();
    if (block.bytes >= bytes) return block;
    block = {};  // Both blocks together may not fit in memory.
    return {host.allocate(bytes), bytes};
  }

  void give_back(Block block) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(block));
  }

 private:
  Block take_idle() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return {};
    Block block = std::move(idle_.back());
    idle_.pop_back();
    return block;
  }

  std::mutex mutex_;
  std::vector<Block> idle_;
};

}  // namespace normrun
