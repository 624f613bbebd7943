// What the methods of `Graph` take and return. Names and meanings are those of the graph format.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <map>
#include <normrun/dtype.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace normrun {

/// A tensor of one graph.
struct Tensor {
  int id = -1;
};

/// What an input port takes: nothing, a tensor or a number.
struct Port {
  Port() = default;
  Port(Tensor tensor) : value(tensor) {}  // NOLINT(google-explicit-constructor)
  Port(double number) : value(number) {}  // NOLINT(google-explicit-constructor)
  template <std::signed_integral Integer>
  Port(Integer number) : value(std::int64_t{number}) {}  // NOLINT(google-explicit-constructor)

  std::variant<std::monostate, Tensor, double, std::int64_t> value;
};

/// A size or the name of a symbol.
using Dim = std::variant<std::int64_t, std::string>;
using Dims = std::vector<Dim>;

enum class Approximation { none, tanh };

struct InputOptions {
  std::optional<Layout> layout{};
  std::optional<std::vector<std::int64_t>> strides{};
  std::optional<std::int64_t> uid{};
  bool host = false;
  /// Makes it a constant: one number for all elements, or each in logical order.
  std::optional<std::vector<double>> value{};
};

struct OutputOptions {
  std::optional<Dims> shape{};
  std::optional<Layout> layout{};
  std::optional<std::vector<std::int64_t>> strides{};
  std::optional<std::int64_t> uid{};
  std::optional<Tensor> updates{};
};

struct CallOptions {
  std::int64_t repeat = 1;
  /// Begins the names of the inputs that the call leaves unbound. "{i}" stands for the round.
  std::string prefix{};
  /// By input: the output of the previous round that feeds it.
  std::map<std::string, std::string> carry{};
};

struct NormOptions {
  Port epsilon{};
};

struct RowNormOptions {
  Port epsilon{};
  /// Empty means the last.
  std::vector<int> axes{};
};

struct RowBackwardOptions {
  Port epsilon{};
  std::vector<int> axes{};
  Port bias{};
};

struct BatchNormOptions {
  Port epsilon{};
  Port running_mean{};
  Port running_variance{};
  Port momentum{};
  bool unbiased = true;
  bool sync = false;
};

/// One of the two variances.
struct VarianceOptions {
  Port variance{};
  Port inv_variance{};
  Port epsilon{};
};

struct BatchBackwardOptions {
  Port epsilon{};
  Port variance{};
  bool frozen = false;
  bool sync = false;
};

struct MatmulOptions {
  Port c{};
  Port alpha{};
  Port beta{};
};

enum class Optimizer { none, sgd, adamw };

struct GradOptions {
  /// Drops the graph's own outputs, and takes a gradient for a scalar too: a backward pass that runs by itself.
  bool backward_only = false;
  /// With one, the gradients are no outputs, and "next_NAME" updates each of `wrt`.
  Optimizer optimizer = Optimizer::none;
  /// The `init` of the new host input "learning_rate".
  double learning_rate = 1e-3;
  double weight_decay = 0;
  /// For SGD.
  double momentum = 0;
  /// For AdamW.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Scales all gradients down alike, so that their norm together is at most this. Infinity clips nothing.
  double clip_norm = std::numeric_limits<double>::infinity();
};

struct ReduceOptions {
  /// Empty means all.
  std::vector<int> axes{};
  bool keepdims = true;
};

}  // namespace normrun
