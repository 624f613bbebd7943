#include "support/random_graph.hpp"

#include <numeric>
#include <utility>

#include "base/algorithms.hpp"
#include "base/size.hpp"
#include "support/random_choices.hpp"

namespace testing {
namespace {

using namespace normrun;

/// Statistics of fewer values are too sensitive to rounding for a fixed tolerance.
constexpr std::int64_t fewest_normalized = 6;

struct Known {
  Tensor tensor;
  Extents shape;
  /// Its first axis is the symbol.
  bool batched;
};

class Generator : RandomChoices {
 public:
  enum class Kind { small, large, two_layouts };

  Generator(unsigned seed, Kind kind) : RandomChoices(seed), kind_(kind) {}

  Graph generate() && {
    const Extents shape = kind_ == Kind::large         ? large_shape()
                          : kind_ == Kind::two_layouts ? even_shape()
                                                       : random_shape();
    const bool batched = chance(2);
    if (batched) graph_.symbol("batch", shape[0]);
    dtype_ = pick({DType::float16, DType::bfloat16, DType::float32, DType::float32, DType::float16});
    channels_last_ = chance(2);
    const bool updates = chance(6);
    const Known first{updates ? plain_input({{}, shape, batched}) : input({{}, shape, batched}), shape, batched};
    known_.push_back(first);
    for (int nodes = 1 + below(5); nodes > 0; --nodes) {
      const Known x = chance(4) ? known_[below(count_of(known_))] : known_.back();
      const Known y = known_.emplace_back(step(x));
      if (chance(6)) output(y.tensor, y.shape);
    }
    const Known& last = known_.back();
    if (updates && last.shape == shape && last.batched == batched) {
      graph_.output("next", graph_.identity(last.tensor), dtype_, {.updates = first.tensor});
    } else {
      output(last.tensor, last.shape);
    }
    if (chance(3)) mark_maxima(known_[below(count_of(known_))]);
    return graph_;
  }

  /// The gradient of a chain that ends in a maximum, as in softmax and max pooling.
  Graph generate_gradient() && {
    const Extents shape = random_shape();
    const bool batched = chance(2);
    if (batched) graph_.symbol("batch", shape[0]);
    channels_last_ = chance(2);
    is_differentiated_ = true;
    known_.push_back({plain_input({{}, shape, batched}), shape, batched});
    for (int nodes = 1 + below(3); nodes > 0; --nodes) known_.push_back(step(known_.back()));
    // Whichever of two nearly equal values is the maximum, the gradient of log-sum-exp is the same.
    const Known& x = known_.back();
    const std::vector<int> axes = some_axes(x);
    const Tensor top = graph_.reduce_max(x.tensor, {axes});
    const Tensor total = graph_.reduce_sum(graph_.exp(graph_.sub(x.tensor, top)), {axes});
    graph_.output("y", graph_.add(graph_.log(total), top), DType::float32);
    return graph_.grad({"y"}, {"in0"}, {.backward_only = chance(2)});
  }

 private:
  /// A tensor equals its own maximum somewhere, whichever kernels compute the two.
  void mark_maxima(const Known& x) {
    const std::vector<int> axes = some_axes(x);
    const Tensor is_top = graph_.eq(x.tensor, graph_.reduce_max(x.tensor, {axes}));
    output(graph_.reduce_max(is_top, {axes}));
    if (chance(2))
      output(graph_.reduce_max(graph_.mul(graph_.sub(x.tensor, graph_.reduce_max(x.tensor, {axes})), 1e9), {axes}));
  }

  Extents random_shape() {
    switch (below(4)) {
      case 0: return {pick({1, 2, 7, 33, 70}), pick({6, 8, 35, 64, 100, 256, 257, 768, 1001})};
      case 1: return {pick({1, 3}), pick({4096, 5001, 9000, 20000})};
      case 2: return {pick({1, 2, 5}), pick({3, 6, 16, 40}), pick({7, 8, 49, 128, 196})};
      default: return {pick({1, 2, 3, 8}), pick({3, 4, 12, 20, 35, 64}), pick({1, 4, 7, 14}), pick({6, 7, 8, 16})};
    }
  }

  Extents large_shape() {
    switch (below(4)) {
      case 0: return {pick({300, 1025}), pick({100, 768, 1001})};
      case 1: return {pick({1, 3}), pick({131072, 300001})};
      case 2: return {pick({1, 2}), pick({3, 8}), pick({200, 333}), pick({256, 400})};
      default: return {pick({8, 21}), pick({35, 64, 144, 1100}), pick({7, 14}), pick({7, 14})};
    }
  }

  Extents even_shape() { return {pick({1, 3, 8}), pick({8, 12, 40, 64}), pick({2, 7, 14}), pick({4, 14, 28})}; }

  Layout any_layout() { return chance(2) ? Layout::channels_last : Layout::contiguous; }

  static Dims dims_of(const Known& like) {
    Dims dims(like.shape.begin(), like.shape.end());
    if (like.batched) dims[0] = "batch";
    return dims;
  }

  Extents random_strides(const Extents& shape) {
    std::vector<int> order = indices(0, count_of(shape));
    if (chance(2)) std::swap(order[below(count_of(order))], order[0]);
    Extents strides(shape.size());
    std::int64_t stride = pick({1, 1, 1, 2});
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      strides[*axis] = stride;
      stride = stride * shape[*axis] + pick({0, 0, 3, 8});
    }
    return strides;
  }

  Tensor plain_input(const Known& like) {
    if (kind_ == Kind::two_layouts) return graph_.input(fresh("in"), dims_of(like), dtype_, {.layout = any_layout()});
    return graph_.input(fresh("in"), dims_of(like), dtype_,
                        {.layout = channels_last_ ? Layout::channels_last : Layout::contiguous});
  }

  Tensor input(const Known& like) {
    if (like.shape.empty() || !chance(5)) return plain_input(like);
    const DType dtype = pick({DType::float16, DType::float32, DType::bfloat16, DType::float8_e4m3fn, DType::float64});
    return graph_.input(fresh("in"), dims_of(like), dtype,
                        {.strides = chance(2) ? std::optional(random_strides(like.shape)) : std::nullopt});
  }

  /// Rounding a tensor that others read could fall either way at a boundary, so only a copy is rounded.
  void output(Tensor tensor, const Extents& shape = {}) {
    OutputOptions options;
    if (!shape.empty() && chance(8)) options.strides = random_strides(shape);
    if (kind_ == Kind::two_layouts && !options.strides) options.layout = any_layout();
    graph_.output(fresh("out"), graph_.identity(tensor), chance(3) ? DType::float32 : dtype_, options);
  }

  static Known with_ones(Known like, const std::vector<int>& axes) {
    for (const int axis : axes) like.shape[axis] = 1;
    like.batched = like.batched && !contains(axes, 0);
    return like;
  }

  std::vector<int> some_axes(const Known& x) {
    std::vector<int> axes = indices(0, count_of(x.shape));
    std::erase_if(axes, [&](int) { return chance(2); });
    return axes.empty() ? std::vector{count_of(x.shape) - 1} : axes;
  }

  Known step(const Known& x) {
    switch (below(10)) {
      case 0: return pointwise(x);
      case 1: return chance(3) && x.shape.back() <= 256 ? product(x) : Known{activation(x.tensor), x.shape, x.batched};
      case 2: return chance(3) && x.shape.size() > 2 ? two_level_sum(x) : reduction(x);
      case 3: return view(x);
      case 4:
      case 5:
      case 6: return row_norm(x);
      default: return channel_norm(x);
    }
  }

  Tensor activation(Tensor x) {
    switch (below(6)) {
      case 5: return graph_.div(x, graph_.add(graph_.exp(graph_.neg(x)), 1));
      case 0: return is_differentiated_ ? graph_.div(x, 3) : graph_.leaky_relu(x, 0.5);
      case 1: return graph_.gelu(x, pick({Approximation::none, Approximation::tanh}));
      case 2: return graph_.silu_backward(x, x);
      case 3: return graph_.tanh(x);
      default: return graph_.silu(x);
    }
  }

  Known pointwise(const Known& x) {
    Tensor other = input(chance(2) ? x : with_ones(x, some_axes(x)));
    for (const Known& earlier : known_) {
      if (earlier.shape == x.shape && earlier.batched == x.batched && chance(3)) other = earlier.tensor;
    }
    return {chance(2) ? graph_.add(x.tensor, other) : graph_.mul(x.tensor, graph_.add(graph_.sigmoid(other), 0.5)),
            x.shape, x.batched};
  }

  /// Both operands are undeclared, so that neither is rounded.
  Known product(Known x) {
    const std::int64_t depth = std::exchange(x.shape.back(), pick({8, 33, 64}));
    const Tensor weight = graph_.mul(input({{}, {x.shape.back(), depth}, false}), 1 / std::sqrt(depth));
    return {graph_.matmul(graph_.identity(x.tensor), graph_.transpose(weight, {1, 0}),
                          {maybe({{}, {x.shape.back()}, false})}),
            x.shape, x.batched};
  }

  Known reduction(const Known& x) {
    const std::vector<int> axes = some_axes(x);
    // Rounding decides between nearly equal values, and with that where a maximum's gradient goes.
    const Tensor reduced =
        chance(2) || is_differentiated_ ? graph_.reduce_mean(x.tensor, {axes}) : graph_.reduce_max(x.tensor, {axes});
    if (chance(2)) output(reduced);
    return chance(4) ? x : Known{graph_.add(x.tensor, graph_.mul(reduced, 0.25)), x.shape, x.batched};
  }

  /// Sums by channel and then by group, as autograd writes groupnorm's backward.
  Known two_level_sum(const Known& x) {
    const std::vector<int> planes = indices(2, count_of(x.shape));
    const std::int64_t groups = std::gcd<std::int64_t>(x.shape[1], pick({1, 2, 4, 5}));
    const Known channels = with_ones(x, planes);
    const Known grouped{{}, {x.shape[0], groups, x.shape[1] / groups}, x.batched};
    const Tensor by_channel = graph_.reduce_sum(x.tensor, {planes});
    const Tensor weight =
        graph_.div(input(with_ones(channels, {0})),
                   static_cast<double>(element_count(x.shape)) / static_cast<double>(element_count(channels.shape)));
    const Tensor weighted = graph_.reshape(graph_.mul(by_channel, weight), dims_of(grouped));
    const Tensor by_group =
        chance(3) && !is_differentiated_ ? graph_.reduce_max(weighted, {{2}}) : graph_.reduce_mean(weighted, {{2}});
    const Tensor shift = graph_.reshape(graph_.sub(weighted, by_group), dims_of(channels));
    if (chance(2)) output(graph_.reduce_sum(graph_.mul(by_channel, weight), {{0}}));
    const Tensor y = graph_.add(graph_.mul(graph_.mul(x.tensor, graph_.sigmoid(shift)), 0.75), shift);
    if (chance(2)) output(graph_.reduce_mean(y, {some_axes(x)}));
    return {y, x.shape, x.batched};
  }

  Known view(Known x) {
    const int first = below(count_of(x.shape));
    const int second = below(count_of(x.shape));
    if (chance(2) && !(x.batched && (first == 0 || second == 0))) {
      std::vector<int> permutation = indices(0, count_of(x.shape));
      std::swap(permutation[first], permutation[second]);
      std::swap(x.shape[first], x.shape[second]);
      return {graph_.transpose(x.tensor, permutation), x.shape, x.batched};
    }
    // The last two axes are regrouped, in a way that may cut across both.
    std::int64_t rest = x.shape.back();
    x.shape.pop_back();
    if (x.shape.size() > 1) {
      rest *= x.shape.back();
      x.shape.pop_back();
    }
    const std::int64_t inner = std::gcd<std::int64_t>(rest, pick({4, 6, 7, 32, 64}));
    x.shape.insert(x.shape.end(), {rest / inner, inner});
    return {graph_.reshape(x.tensor, dims_of(x)), x.shape, x.batched};
  }

  Port maybe(const Known& like) { return chance(4) ? Port() : Port(input(like)); }

  Known forward_result(const Known& x, Tensor y, Tensor statistic) {
    if (chance(2)) output(statistic);
    return {y, x.shape, x.batched};
  }

  Known backward_result(const Known& x, const Gradients& gradients) {
    if (!chance(4)) output(gradients.dscale);
    if (chance(2)) output(gradients.dbias);
    return {gradients.dx, x.shape, x.batched};
  }

  Known row_norm(const Known& x) {
    const std::vector<int> axes = chance(4) ? some_axes(x) : std::vector{count_of(x.shape) - 1};
    std::vector<int> others = indices(0, count_of(x.shape));
    std::erase_if(others, [&](int axis) { return contains(axes, axis); });
    if (element_count(with_ones(x, others).shape) < fewest_normalized) return pointwise(x);
    if (chance(5)) std::erase(others, 0);
    const Port scale = maybe(with_ones(x, others));
    if (chance(3)) {
      const Tensor dy = input(x);
      const RowBackwardOptions options{.epsilon = 0.1, .axes = axes};
      return backward_result(x, chance(2) ? graph_.layernorm_backward(dy, x.tensor, scale, {}, {}, options)
                                          : graph_.rmsnorm_backward(dy, x.tensor, scale, {}, options));
    }
    const Port bias = maybe(with_ones(x, others));
    if (chance(2)) return {graph_.rmsnorm(x.tensor, scale, bias, {0.1, axes}).y, x.shape, x.batched};
    const Normalized result = graph_.layernorm(x.tensor, scale, bias, {0.1, axes});
    return forward_result(x, result.y, result.mean);
  }

  Known channel_norm(const Known& x) {
    const std::int64_t plane = element_count(x.shape) / x.shape[0] / x.shape[1];
    if (plane * x.shape[0] < fewest_normalized) return row_norm(x);
    const Known channels{{}, {x.shape[1]}, false};
    const Port scale = maybe(channels);
    const std::int64_t groups = std::gcd<std::int64_t>(x.shape[1], pick({1, 2, 4, 5}));
    const int kind = below(plane < fewest_normalized ? 2 : 4);
    if (chance(3)) {
      const Tensor dy = input(x);
      if (kind == 3) return backward_result(x, graph_.groupnorm_backward(dy, x.tensor, groups, scale, {}, {}, {0.1}));
      if (kind == 2) return backward_result(x, graph_.instancenorm_backward(dy, x.tensor, scale, {}, {}, {0.1}));
      return backward_result(x, graph_.batchnorm_backward(dy, x.tensor, scale, {}, {}, {0.1}));
    }
    const Port bias = maybe(channels);
    if (kind >= 2) {
      const Normalized result = kind == 3 ? graph_.groupnorm(x.tensor, groups, scale, bias, {0.1})
                                          : graph_.instancenorm(x.tensor, scale, bias, {0.1});
      return forward_result(x, result.y, result.inv_variance);
    }
    const bool updates = chance(2);
    const Tensor running = updates ? graph_.input(fresh("in"), dims_of(channels), DType::float32) : input(channels);
    const auto finish = [&](Tensor y, Tensor next) -> Known {
      if (!updates) return forward_result(x, y, next);
      graph_.output(fresh("next"), next, DType::float32, {.updates = running});
      return {y, x.shape, x.batched};
    };
    const BatchNormOptions options{.epsilon = 0.1, .running_variance = running};
    if (kind == 1) {
      const BatchNormalized result = graph_.batchnorm(x.tensor, scale, bias, options);
      return finish(result.y, result.next_running_variance);
    }
    const Sums sums = graph_.genstats(x.tensor);
    const Finalized result = graph_.bn_finalize(sums.sum, sums.sq_sum, sums.count, scale, bias, options);
    return finish(graph_.add(graph_.mul(x.tensor, result.eq_scale), result.eq_bias), result.next_running_variance);
  }

  Kind kind_;
  Graph graph_;
  std::vector<Known> known_;
  DType dtype_ = DType::float32;
  bool channels_last_ = false;
  bool is_differentiated_ = false;
};

}  // namespace

Graph random_graph(unsigned seed, bool large) {
  Generator generator(seed, large ? Generator::Kind::large : Generator::Kind::small);
  return seed % 4 == 1 && !large ? std::move(generator).generate_gradient() : std::move(generator).generate();
}

Graph random_graph_of_two_layouts(unsigned seed) { return Generator(seed, Generator::Kind::two_layouts).generate(); }

}  // namespace testing
