#pragma once

#include "graph/model.hpp"
#include "session/checkpoint.hpp"

namespace normrun {

/// The tensors of a data file, of which each step takes the next rows. Rows are read as they are needed.
class Batches {
 public:
  Batches() = default;
  /// Takes those tensors of the file that are named like inputs.
  Batches(const Model& model, const Path& file, const std::vector<StoredTensor>& tensors);

  /// By input.
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  /// Refuses inputs of these shapes if the file cannot fill them, or if its tensors would fall out of step.
  void check(const std::map<std::string, Extents>& shapes) const;
  /// The earlier position if it was in tensors of these lengths, and else the same number of steps at row 0.
  Position resume(Position earlier) const;

 private:
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace normrun
