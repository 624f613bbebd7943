#pragma once

#include "api/plan_file.hpp"
#include "io/tensor_file.hpp"

namespace normrun {

using Sizes = std::map<std::string, std::int64_t>;

struct InputSources {
  /// Each is FILE, NAME=FILE or NAME=FILE:KEY.
  std::vector<std::string> specs{};
  std::uint64_t seed = 0;
  /// An earlier run's outputs, which replace the inputs that they update.
  Path resume{};
};

/// Where a run's inputs come from: files, or draws.
class Inputs {
 public:
  /// Only headers are read.
  Inputs(const Model& model, const InputSources& sources);

  std::uint64_t seed() const { return seed_; }

  /// Refuses to write an --input file, unless it `takes_outputs` and holds only state that those replace.
  void check_not_lost(const Path& file, bool takes_outputs) const;

  /// The size of each symbol for this run, from the files' shapes, the options and the defaults.
  /// Symbols that the options leave open are entered there.
  Sizes settle_sizes(Source& source) const;

  /// The input in the graph's dtype. `shape` is what the graph expects.
  HostTensor get(const Binding& input, const Extents& shape) const;
  /// The same a piece at a time, so that it is never in memory twice.
  void feed(const Binding& input, const Extents& shape, const TakePiece& take) const;

 private:
  void add_file(const std::string& path);
  void add_state(const Path& path);
  void add_named(const std::string& name, const std::string& location);
  bool is_renewed_by_a_run(const StoredTensor& tensor) const;

  const Model& model_;
  std::uint64_t seed_;
  /// By input.
  std::map<std::string, StoredTensor> stored_;
  /// All that the --input files hold.
  std::map<Path, std::vector<StoredTensor>> files_;
};

}  // namespace normrun
