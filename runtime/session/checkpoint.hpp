#pragma once

#include "io/formats.hpp"

namespace normrun {

/// How far the runs of one training have come.
struct Position {
  /// Where the next batch begins in a tensor of `rows` rows.
  struct InBatches {
    std::int64_t next_row = 0;
    std::int64_t rows = 0;
  };

  std::int64_t steps = 0;
  /// By input.
  std::map<std::string, InBatches> batches{};
};

/// A safetensors file with a run's state under the inputs' names, and its position in the metadata.
class Checkpoint {
 public:
  /// Reads the header, if the file exists.
  explicit Checkpoint(Path path);

  const Path& path() const { return path_; }
  /// What the file held when it was opened.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }
  const Position& position() const { return position_; }

  /// Replaces the file at once, so that it is whole at every moment. Its other tensors and metadata are kept.
  void save(const HostTensors& state, const Position& position) const;

 private:
  Path path_;
  std::vector<StoredTensor> tensors_;
  Metadata metadata_;
  Position position_;
};

}  // namespace normrun
