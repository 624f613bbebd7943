#pragma once

#include "api/plan_file.hpp"
#include "io/tensor_file.hpp"

namespace normrun {

using Sizes = std::map<std::string, std::int64_t>;

/// Where a run's inputs come from: files, or draws.
class Inputs {
 public:
  /// Each of `specs` is FILE, NAME=FILE or NAME=FILE:KEY. Only headers are read.
  Inputs(const Model& model, const std::vector<std::string>& specs, std::uint64_t seed);

  /// The size of each symbol for this run, from the files' shapes, the options and the defaults.
  /// Symbols that the options leave open are entered there.
  Sizes settle_sizes(Source& source) const;

  /// The input in the graph's dtype. `shape` is what the graph expects.
  HostTensor get(const Binding& input, const Extents& shape) const;

 private:
  void add_file(const std::string& path);
  void add_named(const std::string& name, const std::string& location);

  const Model& model_;
  std::uint64_t seed_;
  std::map<std::string, StoredTensor> stored_;
};

}  // namespace normrun
