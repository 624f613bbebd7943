// The stages of a plan, while some of them merge into kernels.
#pragma once

#include <functional>
#include <memory>

#include "compiler/region/split.hpp"
#include "cuda/products/kernel.hpp"

namespace normrun::cuda {

/// One stage, or those of a finished kernel.
struct Unit {
  std::vector<Stage> stages{};
  std::vector<int> reads{};
  std::vector<int> writes{};
  std::optional<ProductKernel> kernel{};

  void add(Stage stage);
  const Region* region() const { return kernel ? nullptr : std::get_if<Region>(stages.data()); }
  const LibraryCall* call() const { return kernel ? nullptr : std::get_if<LibraryCall>(stages.data()); }
  const Gemm* gemm() const { return call() != nullptr ? std::get_if<Gemm>(&call()->work) : nullptr; }
};

using Units = std::vector<Unit*>;

class StageOrder {
 public:
  explicit StageOrder(std::vector<Stage> stages);

  /// In an order in which they may run.
  const std::vector<std::unique_ptr<Unit>>& units() const { return units_; }
  Units readers_of(int buffer) const { return users_of(buffer, &Unit::reads); }
  Units writers_of(int buffer) const { return users_of(buffer, &Unit::writes); }

  /// Whether `joining` can run in one kernel with `members`. Blocks do not wait for each other, so they may share only
  /// the buffers that are `handed` over on the chip.
  bool can_join(const Units& members, const Units& joining, const std::vector<int>& handed) const;
  /// Replaces the members by one unit, which it returns.
  Unit& merge(const Units& members);

  /// Makes `unit` the front of its region, and puts the rest after it. The returned function undoes that.
  std::function<void()> split(Unit& unit, const SplitRegion& parts);

 private:
  Units users_of(int buffer, std::vector<int> Unit::*use) const;
  /// The units that lie between the members and must follow them. Nothing if a member must in turn follow one of those.
  std::optional<Units> find_followers(const Units& members) const;

  std::vector<std::unique_ptr<Unit>> units_;
};

}  // namespace normrun::cuda
