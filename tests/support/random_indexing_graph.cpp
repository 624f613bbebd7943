#include <numeric>

#include "base/dtype.hpp"
#include "base/size.hpp"
#include "support/random_choices.hpp"
#include "support/random_graph.hpp"

namespace testing {
namespace {

using namespace normrun;

class IndexingGenerator : RandomChoices {
 public:
  explicit IndexingGenerator(unsigned seed) : RandomChoices(seed) {}

  Graph generate() && {
    is_differentiated_ = chance(6);
    dtype_ = is_differentiated_ ? DType::float32 : pick({DType::bfloat16, DType::float16, DType::float32});
    Operand like{{}, random_shape(), chance(2)};
    if (like.batched) graph_.symbol("batch", like.shape[0]);
    const Layout layout = chance(3) ? Layout::channels_last : Layout::contiguous;
    first_ = with(like, graph_.input("x", dims_of(like), dtype_, {.layout = layout}));
    Operand x = first_;
    for (int steps = 1 + below(5); steps > 0; --steps) {
      x = step(x);
      if (!is_differentiated_ && chance(5)) output(x);
    }
    if (is_differentiated_) {
      graph_.output("y", graph_.tanh(x.tensor), DType::float32);
      return graph_.grad({"y"}, {"x"}, {.backward_only = chance(2)});
    }
    output(x);
    if (chance(3)) update_in_parts();
    return graph_;
  }

 private:
  struct Operand {
    Tensor tensor;
    Extents shape;
    /// Its first axis is the symbol.
    bool batched;
    /// Every device gives it the same bits, so it may be rounded to a narrow dtype.
    bool is_exact = true;
  };

  static Operand with(const Operand& like, Tensor tensor, bool is_exact = true) {
    return {tensor, like.shape, like.batched, like.is_exact && is_exact};
  }

  static Dims dims_of(const Operand& like) {
    Dims dims(like.shape.begin(), like.shape.end());
    if (like.batched) dims[0] = "batch";
    return dims;
  }

  Extents random_shape() {
    if (chance(2)) return {pick({1, 3, 9, 130}), pick({6, 13, 32, 48, 64, 96, 256, 1030})};
    return {pick({1, 2, 5}), pick({2, 3, 8, 16}), pick({4, 7, 16, 24, 64, 128})};
  }

  int fixed_axis(const Operand& x) { return x.batched ? 1 + below(count_of(x.shape) - 1) : below(count_of(x.shape)); }

  Operand input(const Operand& like) {
    const DType dtype = chance(3) ? pick({DType::float32, DType::int8, DType::float4_e2m1fn, DType::bit}) : dtype_;
    const Layout layout = !is_packed(dtype) && chance(10) ? Layout::blocked_128x4
                          : chance(4)                     ? Layout::channels_last
                                                          : Layout::contiguous;
    return {graph_.input(fresh("in"), dims_of(like), dtype, {.layout = layout}), like.shape, like.batched};
  }

  /// Distinct, and some outside `extent`.
  Tensor indices_into(std::int64_t extent, std::int64_t count) {
    std::vector<double> numbers(std::max(extent + 2, count));
    std::iota(numbers.begin(), numbers.end(), -1);
    for (int last = count_of(numbers) - 1; last > 0; --last) std::swap(numbers[last], numbers[below(last + 1)]);
    numbers.resize(count);
    return graph_.input(fresh("indices"), {count}, pick({DType::int32, DType::int64}), {.value = numbers});
  }

  void output(const Operand& x) {
    const DType dtype = x.is_exact && chance(2)
                            ? pick({DType::int8, DType::float4_e2m1fn, DType::bit, DType::float8_e4m3fn})
                        : chance(2) ? DType::float32
                                    : dtype_;
    const Layout layout = !is_packed(dtype) && chance(8) ? Layout::blocked_128x4
                          : chance(5)                    ? Layout::channels_last
                                                         : Layout::contiguous;
    graph_.output(fresh("out"), graph_.identity(x.tensor), dtype, {.layout = layout});
  }

  Operand step(const Operand& x) {
    switch (below(13)) {
      case 0:
      case 1: return slice(x);
      case 2:
      case 3: return concat(x);
      case 4: return gather(x);
      case 5: return scatter(x);
      case 6: return rope(x);
      case 7: return view(x);
      case 8: return dropout(x);
      case 9: return x.is_exact && !is_differentiated_ ? quantized(x) : norm(x);
      case 10:
        return chance(2) ? with(x, graph_.neg(x.tensor))
                         : with(x, graph_.add(graph_.tanh(x.tensor), input(x).tensor), false);
      default: return norm(x);
    }
  }

  Operand norm(const Operand& x) {
    const Port scale = input({{}, {x.shape.back()}, false}).tensor;
    if (x.shape.size() > 2 && chance(3))
      return with(x, graph_.groupnorm(x.tensor, std::gcd<std::int64_t>(x.shape[1], 2), {}, {}, {0.1}).y, false);
    return with(
        x, chance(2) ? graph_.rmsnorm(x.tensor, scale, {}, {0.1}).y : graph_.layernorm(x.tensor, scale, {}, {0.1}).y,
        false);
  }

  Operand cut(Operand x, int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) {
    x.shape[axis] = divide_up(stop - start, step);
    x.batched = x.batched && axis != 0;
    return with(x, graph_.slice(x.tensor, axis, {start, stop, step}));
  }

  Operand slice(const Operand& x) {
    const int axis = below(count_of(x.shape));
    const std::int64_t extent = x.shape[axis];
    if (extent % 2 == 0 && chance(2)) return chance(2) ? cut(x, axis, 0, extent / 2) : cut(x, axis, extent / 2, extent);
    const int start = below(extent);
    return cut(x, axis, start, start + 1 + below(extent - start), pick({1, 1, 2, 3}));
  }

  Operand joined(const std::vector<Operand>& parts, int axis) {
    Operand all = parts[0];
    for (const Operand& part : std::span(parts).subspan(1)) {
      all.shape[axis] += part.shape[axis];
      all.is_exact = all.is_exact && part.is_exact;
    }
    return with(all, graph_.concat(map_to_vector(parts, [](const Operand& part) { return part.tensor; }), axis));
  }

  Operand concat(const Operand& x) {
    const int axis = fixed_axis(x);
    const std::int64_t extent = x.shape[axis];
    if (extent % 2 == 0 && chance(3))
      return joined({cut(x, axis, extent / 2, extent), cut(x, axis, 0, extent / 2)}, axis);
    std::vector parts{x};
    for (int more = chance(12) ? 9 : 1 + below(2); more > 0; --more) {
      Operand like = x;
      like.shape[axis] = pick({1, 3, 8});
      const Operand part = chance(4) && more < 3 ? x : chance(4) ? norm(input(like)) : input(like);
      parts.insert(parts.begin() + below(count_of(parts) + 1), part);
    }
    return joined(parts, axis);
  }

  Operand gather(Operand x) {
    const int axis = is_differentiated_ ? fixed_axis(x) : below(count_of(x.shape));
    const std::int64_t count = pick({1, 2, 8, 11});
    const Tensor indices =
        chance(2) ? indices_into(x.shape[axis], count) : graph_.input(fresh("indices"), {count}, DType::int64);
    x.shape[axis] = count;
    x.batched = x.batched && axis != 0;
    return with(x, graph_.gather(x.tensor, indices, {axis}));
  }

  /// Writes x into a cache, or other rows into x.
  Operand scatter(const Operand& x) {
    Operand like{{}, x.shape, false};
    like.shape[0] = pick({2, 7, 20});
    if (chance(2))
      return with(x, graph_.scatter(x.tensor, indices_into(x.shape[0], like.shape[0]), input(like).tensor));
    const DType dtype = x.is_exact && chance(3) && !is_differentiated_ ? DType::float4_e2m1fn : DType::float32;
    const Tensor cache = graph_.input(fresh("cache"), dims_of(like), dtype);
    Tensor indices = indices_into(like.shape[0], x.shape[0]);
    if (x.batched) indices = graph_.slice(indices, 0, {.stop = "batch"});
    const Tensor next = graph_.scatter(cache, indices, x.tensor);
    if (is_differentiated_ || chance(3)) return with(like, next, x.is_exact);
    graph_.output(fresh("next"), next, dtype, {.updates = cache});
    return chance(3) ? with(like, chance(2) ? next : cache, x.is_exact) : x;
  }

  Operand rope(const Operand& x) {
    const std::int64_t half = x.shape.back() / pick({2, 2, 4, 3});
    if (half == 0) return x;
    Operand angles{{}, Extents(x.shape.size(), 1), x.batched};
    angles.shape.front() = x.shape.front();
    angles.shape.back() = 2 * half;
    const int last = count_of(x.shape) - 1;
    const Operand both = input(angles);
    return with(
        x, graph_.rope(x.tensor, cut(both, last, 0, half).tensor, cut(both, last, half, 2 * half).tensor, {chance(2)}),
        false);
  }

  Operand view(Operand x) {
    const int last = count_of(x.shape) - 1;
    if (chance(3) && (last > 1 || !x.batched)) {
      std::vector<int> permutation = indices(0, last + 1);
      std::swap(permutation[last - 1], permutation[last]);
      std::swap(x.shape[last - 1], x.shape[last]);
      return with(x, graph_.transpose(x.tensor, permutation));
    }
    const std::int64_t rest = element_count(x.shape) / x.shape[0];
    const std::int64_t inner = std::gcd<std::int64_t>(rest, pick({1, 4, 6, 32}));
    x.shape = {x.shape[0], rest / inner, inner};
    x.tensor = graph_.reshape(x.tensor, dims_of(x));
    if (inner != 1 || chance(2)) return x;
    x.shape.back() = pick({2, 5});
    return with(x, graph_.expand(x.tensor, dims_of(x)));
  }

  Operand dropout(const Operand& x) {
    const Tensor offset = graph_.input(fresh("offset"), {1}, DType::int64);
    const DropoutResult result = graph_.dropout(x.tensor, graph_.input(fresh("seed"), {1}, DType::int64), offset, 0.5);
    if (!is_differentiated_ && chance(2)) graph_.output(fresh("mask"), result.mask, pick({DType::bit, DType::boolean}));
    if (!is_differentiated_ && chance(2))
      graph_.output(fresh("next"), result.next_offset, DType::int64, {.updates = offset});
    return with(x, result.y);
  }

  /// Powers of two keep the quotients exact.
  Operand quantized(const Operand& x) {
    const int axis = chance(4) ? fixed_axis(x) : count_of(x.shape) - 1;
    const DType dtype = pick({DType::int8, DType::float4_e2m1fn, DType::float8_e4m3fn});
    const DType scale_dtype = pick({DType::float32, DType::float8_e8m0fnu});
    const QuantizeResult result = graph_.quantize(
        x.tensor, dtype, {}, {std::gcd<std::int64_t>(x.shape[axis], pick({16, 32, 6})), axis, scale_dtype, true});
    if (chance(2)) graph_.output(fresh("q"), result.y, dtype);
    if (chance(2))
      graph_.output(fresh("scale"), result.scale, scale_dtype,
                    {.layout = pick({Layout::contiguous, Layout::blocked_128x4})});
    return with(x, graph_.dequantize(result.y, result.scale, {}, {axis}));
  }

  /// As a server turns q and k inside their projection.
  void update_in_parts() {
    const int axis = fixed_axis(first_);
    const std::int64_t extent = first_.shape[axis];
    std::vector<Operand> parts;
    for (std::int64_t start = 0, stop = 0; start < extent; start = stop) {
      stop = std::min(extent, start + std::max<std::int64_t>(extent / pick({2, 3, 4}), 1));
      const Operand part = cut(first_, axis, start, stop);
      parts.push_back(chance(3) ? part : chance(2) ? rope(norm(part)) : with(part, graph_.neg(part.tensor)));
    }
    if (chance(4)) std::swap(parts.front(), parts.back());
    graph_.output("next_x", joined(parts, axis).tensor, dtype_, {.updates = first_.tensor});
  }

  Graph graph_;
  Operand first_{};
  DType dtype_ = DType::float32;
  bool is_differentiated_ = false;
};

}  // namespace

normrun::Graph random_indexing_graph(unsigned seed) { return IndexingGenerator(seed).generate(); }

}  // namespace testing
