#pragma once

#include <normrun/export.h>

#include <filesystem>
#include <memory>
#include <normrun/op_types.hpp>
#include <string>
#include <string_view>

namespace normrun {

/// A graph as its JSON describes it, read from text or built with a method for each op.
/// A built graph is checked when it is validated or compiled.
class NORMRUN_API Graph {
 public:
  Graph();
  Graph(const Graph& other);
  Graph& operator=(const Graph& other);
  ~Graph();

  /// Both also take the JSON of cuDNN's frontend.
  static Graph load(const std::filesystem::path& file);
  /// `source` names the text in messages, and the paths of called graphs are relative to it.
  static Graph parse(std::string_view json, const std::string& source = "graph");
  std::string to_json() const;
  void save(const std::filesystem::path& file) const;
  /// Checks everything at the symbols' default sizes.
  void validate() const;
  /// Text layout, key order, node order, `name` and `doc` do not change it.
  std::string hash() const;
  /// Gives one of the graph's "defines" another value, such as "16" or "bfloat16".
  void define(const std::string& name, const std::string& value);
  /// Returns a copy in which defines are replaced by their values, and calls by their nodes.
  Graph expanded() const;

  /// This graph with the gradients of the outputs `of` by the inputs `wrt`. It takes an input "grad_NAME" for each of
  /// `of` but a lone scalar, and gives an output "grad_NAME" for each of `wrt`. In a name, * stands for any text.
  Graph grad(const std::vector<std::string>& of, const std::vector<std::string>& wrt,
             const GradOptions& options = {}) const;

  /// Returns the name, for use in shapes.
  Dim symbol(const std::string& name, std::int64_t default_size);
  Tensor input(const std::string& name, const Dims& shape, DType dtype, const InputOptions& options = {});
  /// Makes a node's result an output of that name.
  void output(const std::string& name, Tensor tensor, DType dtype, const OutputOptions& options = {});
  /// Rounds a node's result to `dtype` for all its readers.
  Tensor declare(Tensor tensor, DType dtype);
  /// A tensor that the graph already has.
  Tensor tensor(const std::string& name);
  /// Adds the nodes of `graph` as it is now. Its inputs that `inputs` does not name become inputs of this graph.
  /// Returns its outputs by name, except those that update such an input: they become outputs of this graph.
  std::map<std::string, Tensor> call(const Graph& graph, const std::map<std::string, Port>& inputs,
                                     const CallOptions& options = {});

  // A method for each op. Most are generated from the op table; those below have signatures of their own.
#include <normrun/op_methods.inc>

  Normalized layernorm(Tensor x, Port scale = {}, Port bias = {}, const RowNormOptions& options = {});
  Gradients layernorm_backward(Tensor dy, Tensor x, Port scale = {}, Port mean = {}, Port inv_variance = {},
                               const RowBackwardOptions& options = {});
  RmsNormalized rmsnorm(Tensor x, Port scale = {}, Port bias = {}, const RowNormOptions& options = {});
  Gradients rmsnorm_backward(Tensor dy, Tensor x, Port scale = {}, Port inv_variance = {},
                             const RowBackwardOptions& options = {});
  BatchNormalized batchnorm(Tensor x, Port scale = {}, Port bias = {}, const BatchNormOptions& options = {});
  Tensor batchnorm_inference(Tensor x, Port scale, Port bias, Tensor mean, const VarianceOptions& options);
  Gradients batchnorm_backward(Tensor dy, Tensor x, Port scale = {}, Port mean = {}, Port inv_variance = {},
                               const BatchBackwardOptions& options = {});
  Finalized bn_finalize(Tensor sum, Tensor sq_sum, Port count, Port scale = {}, Port bias = {},
                        const BatchNormOptions& options = {});
  Normalized instancenorm(Tensor x, Port scale = {}, Port bias = {}, const NormOptions& options = {});
  Gradients instancenorm_backward(Tensor dy, Tensor x, Port scale = {}, Port mean = {}, Port inv_variance = {},
                                  const NormOptions& options = {});
  Normalized groupnorm(Tensor x, std::int64_t groups, Port scale = {}, Port bias = {}, const NormOptions& options = {});
  Gradients groupnorm_backward(Tensor dy, Tensor x, std::int64_t groups, Port scale = {}, Port mean = {},
                               Port inv_variance = {}, const NormOptions& options = {});

  Tensor matmul(Tensor a, Tensor b, const MatmulOptions& options = {}) {
    return apply("matmul", {a, b, options.c, options.alpha, options.beta});
  }

  Tensor leaky_relu(Tensor x, double negative_slope = 0.01);
  Tensor leaky_relu_backward(Tensor dy, Tensor x, double negative_slope = 0.01);
  Tensor gelu(Tensor x, Approximation approximate = Approximation::none);
  Tensor gelu_backward(Tensor dy, Tensor x, Approximation approximate = Approximation::none);

  Tensor reduce_sum(Tensor x, const ReduceOptions& options = {}) { return reduce("reduce_sum", x, options); }
  Tensor reduce_mean(Tensor x, const ReduceOptions& options = {}) { return reduce("reduce_mean", x, options); }
  Tensor reduce_max(Tensor x, const ReduceOptions& options = {}) { return reduce("reduce_max", x, options); }
  Tensor reduce_min(Tensor x, const ReduceOptions& options = {}) { return reduce("reduce_min", x, options); }

 private:
  friend struct Internals;
  struct State;

  Tensor apply(const char* op, const std::vector<Port>& inputs);
  Tensor reduce(const char* op, Tensor x, const ReduceOptions& options);

  std::unique_ptr<State> state_;
};

}  // namespace normrun
