#pragma once

#include <normrun/graph.hpp>

#include "base/json.hpp"
#include "base/size.hpp"
#include "support/random_choices.hpp"

namespace testing {

/// A tensor of a random graph, with what the generator must know to keep that graph valid and well-conditioned.
struct Tracked {
  normrun::Tensor tensor;
  normrun::Extents shape;
  /// The first axis is the symbol "batch" times `shape[0]`.
  bool batched;
  /// Every device gives the tensor the same bits, so a decision on it cannot fall either way.
  bool is_exact = true;

  int rank() const { return normrun::count_of(shape); }
  normrun::Dims dims() const;
  /// Another tensor of this shape. It is exact only if this one is too.
  Tracked with(normrun::Tensor other, bool exact = true) const { return {other, shape, batched, is_exact && exact}; }
  /// This shape, with a fixed `size` along `axis`.
  Tracked resized(int axis, std::int64_t size) const;
};

/// Declares the inputs and outputs of a random graph, in random dtypes and layouts.
class RandomTensors : protected RandomChoices {
 protected:
  explicit RandomTensors(unsigned seed);

  /// An input of that shape. Now and then it is a row of a table, or has a narrow dtype.
  Tracked input(const Tracked& like);
  /// An input whose dtype and layout are the graph's usual ones, so that an output can update it.
  Tracked plain_input(const Tracked& like);
  /// An input that is drawn from [least, most] and rounded toward 0, as int32 or int64.
  normrun::Tensor integers(const Tracked& like, double least, double most);
  /// Indices of that shape. Some may repeat, and some may lie outside [0, extent).
  normrun::Tensor indices_into(std::int64_t extent, const Tracked& like);
  /// That shape with 1 on some of its axes.
  Tracked broadcastable(Tracked like);
  void output(const Tracked& x);
  /// The graph, or its gradient by most of its inputs.
  normrun::Graph finished();

  normrun::Graph graph_;
  /// The graph will be differentiated. It then has no narrow dtypes and no updates.
  const bool is_differentiated_;
  const normrun::DType dtype_;

 private:
  normrun::Tensor declare(const Tracked& like, normrun::DType dtype, const normrun::InputOptions& options);

  /// The `init` of each input that has one.
  normrun::Json draws_;
  std::vector<std::string> float_inputs_;
  std::vector<std::string> outputs_;
};

}  // namespace testing
