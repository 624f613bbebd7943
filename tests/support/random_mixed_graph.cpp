#include <numeric>

#include "base/dtype.hpp"
#include "support/random_graph.hpp"
#include "support/random_tensors.hpp"

namespace testing {
namespace {

using namespace normrun;

/// Builds a chain of steps. Each step keeps its values near 1 in size, and its derivatives too.
class MixedGenerator : RandomTensors {
 public:
  explicit MixedGenerator(unsigned seed) : RandomTensors(seed) {}

  Graph generate() && {
    const Tracked first = plain_input(random_shape());
    Tracked x = earlier_.emplace_back(first);
    for (int steps = 2 + below(5); steps > 0; --steps) {
      x = earlier_.emplace_back(step(x));
      if (chance(8)) output(x);
    }
    output(x);
    if (!is_differentiated_ && chance(4)) update_in_parts(first);
    return finished();
  }

 private:
  Tracked random_shape() {
    Tracked like{{}, {pick({1, 3, 9, 40}), pick({6, 13, 32, 48, 64, 96, 256, 1030})}, chance(2)};
    if (chance(2)) like.shape = {pick({1, 2, 5}), pick({2, 3, 8, 16}), pick({4, 7, 16, 24, 64, 128})};
    if (chance(25)) like.shape = {2, pick({4608, 11008})};
    if (like.batched) like.shape[0] = 1;
    return like;
  }

  Tracked step(const Tracked& x) {
    constexpr std::int64_t large = 1 << 15;
    if (element_count(x.shape) > large) return chance(2) ? norm(x) : chance(2) ? slice(x) : short_axis(x);
    switch (below(23)) {
      case 0: return slice(x);
      case 1:
      case 2: return concat(x);
      case 3:
      case 4: return gather(x);
      case 5: return scatter(x);
      case 6: return cache_write(x);
      case 7: return rope(x);
      case 8: return view(x);
      case 9: return dropout(x);
      case 10: return quantized(x);
      case 11: return pointwise(x);
      case 12:
      case 13: return short_axis(x);
      case 14: return quotient(x);
      case 15: return chance(2) ? decision(x) : integer_work(x);
      case 16: return classes(x);
      case 17: return window(x);
      default: return norm(x);
    }
  }

  int fixed_axis(const Tracked& x) { return x.batched ? 1 + below(x.rank() - 1) : below(x.rank()); }

  Tracked norm(const Tracked& x) {
    if (x.rank() > 2 && chance(3)) {
      const Port scale = input({{}, {x.shape[1]}, false}).tensor;
      const std::int64_t groups = std::gcd<std::int64_t>(x.shape[1], pick({1, 2, 4}));
      return x.with(chance(2) ? graph_.groupnorm(x.tensor, groups, scale, {}, {0.5}).y
                              : graph_.batchnorm(x.tensor, scale, {}, {0.5}).y,
                    false);
    }
    const int normalized = x.rank() > 2 && chance(4) ? 2 : 1;
    const Port scale = chance(5) ? Port() : input({{}, {x.shape.end() - normalized, x.shape.end()}, false}).tensor;
    const RowNormOptions options{0.5, indices(x.rank() - normalized, x.rank())};
    return x.with(
        chance(2) ? graph_.rmsnorm(x.tensor, scale, {}, options).y : graph_.layernorm(x.tensor, scale, {}, options).y,
        false);
  }

  /// An earlier tensor of x's shape, as in a residual connection, or else a new input.
  Tracked partner_of(const Tracked& x) {
    for (const Tracked& other : earlier_) {
      if (other.shape == x.shape && other.batched == x.batched && chance(2)) return other;
    }
    return input(chance(2) ? x : broadcastable(x));
  }

  Tracked pointwise(const Tracked& x) {
    if (chance(4)) return x.with(graph_.neg(x.tensor));
    const Tensor other = partner_of(x).tensor;
    return x.with(chance(2) ? graph_.add(graph_.tanh(x.tensor), other) : graph_.mul(x.tensor, graph_.sigmoid(other)),
                  false);
  }

  Tracked cut(const Tracked& x, int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) {
    return x.resized(axis, divide_up(stop - start, step)).with(graph_.slice(x.tensor, axis, {start, stop, step}));
  }

  Tracked slice(const Tracked& x) {
    const int axis = fixed_axis(x);
    const std::int64_t extent = x.shape[axis];
    if (extent % 2 == 0 && chance(2)) return chance(2) ? cut(x, axis, 0, extent / 2) : cut(x, axis, extent / 2, extent);
    const int start = below(extent);
    return cut(x, axis, start, start + 1 + below(extent - start), pick({1, 1, 2, 3}));
  }

  Tracked joined(const std::vector<Tracked>& parts, int axis) {
    Tracked all = parts[0];
    for (const Tracked& part : std::span(parts).subspan(1)) {
      all.shape[axis] += part.shape[axis];
      all.is_exact = all.is_exact && part.is_exact;
    }
    return all.with(graph_.concat(map_to_vector(parts, [](const Tracked& part) { return part.tensor; }), axis));
  }

  Tracked concat(const Tracked& x) {
    const int axis = fixed_axis(x);
    const std::int64_t extent = x.shape[axis];
    if (extent % 2 == 0 && chance(4)) {
      const Tracked back = cut(x, axis, extent / 2, extent);
      return joined({chance(2) ? back : back.with(graph_.neg(back.tensor)), cut(x, axis, 0, extent / 2)}, axis);
    }
    std::vector parts{x};
    for (int more = chance(12) ? 9 : 1 + below(2); more > 0; --more) {
      const Tracked like = x.resized(axis, more < 3 ? pick<std::int64_t>({1, 3, 8, 16, extent}) : 2);
      const Tracked part = more < 3 && chance(3) ? (chance(2) ? x : norm(x))
                           : chance(4)           ? norm(input(like))
                                                 : input(like);
      parts.insert(parts.begin() + below(count_of(parts) + 1), part);
    }
    return joined(parts, axis);
  }

  /// By a vector of indices, or by a single one, which drops the axis.
  Tracked gather(const Tracked& x) {
    const int axis = below(x.rank());
    const std::int64_t extent = x.shape[axis];
    if (x.rank() > 2 && chance(2)) {
      Tracked taken = x.resized(axis, 1);
      taken.shape.erase(taken.shape.begin() + axis);
      return taken.with(graph_.gather(x.tensor, indices_into(extent, {}), {axis}));
    }
    const Tracked list{{}, {pick({1, 2, 8, 11, 40})}, axis == 0 && chance(3)};
    Tracked taken = x.resized(axis, list.shape[0]);
    taken.batched |= list.batched;
    return taken.with(graph_.gather(x.tensor, indices_into(extent, list), {axis}));
  }

  Tracked scattered(const Tracked& table, const Tracked& rows) {
    const Tensor places = indices_into(table.shape[0], {{}, {rows.shape[0]}, rows.batched});
    // The mean number of rows that meet keeps their sum near 1.
    const double share = std::min(1.0, static_cast<double>(table.shape[0]) / static_cast<double>(rows.shape[0]));
    if (chance(2)) return table.with(graph_.scatter_add(table.tensor, places, graph_.mul(rows.tensor, share)), false);
    return table.with(graph_.scatter(table.tensor, places, rows.tensor), rows.is_exact);
  }

  /// Writes x into a table, or other rows into x.
  Tracked scatter(const Tracked& x) {
    const std::int64_t row = element_count(x.shape) / x.shape[0];
    const Tracked other = input(x.resized(0, pick({2, 7, 20, row <= 128 ? 300 : 33})));
    return chance(2) ? scattered(x, other) : scattered(other, x);
  }

  /// Writes x into a cache in place. The cache may have pages, between which its rows are not evenly spaced.
  Tracked cache_write(const Tracked& x) {
    const Tracked rows = x.resized(0, pick({6, 12, 48}));
    Tracked pages = rows.resized(0, pick({1, 2, 3}));
    pages.shape.insert(pages.shape.begin(), rows.shape[0] / pages.shape[0]);
    Extents strides = contiguous_strides(pages.shape);
    strides[0] *= pick({1, 2});
    const DType dtype = x.is_exact && chance(4) && pages.shape.back() % 2 == 0 ? DType::float4_e2m1fn : DType::float32;
    const Tensor cache = graph_.input(fresh("cache"), pages.dims(), dtype, {.strides = strides});
    const Tracked old{graph_.reshape(cache, rows.dims()), rows.shape, false};
    Tracked next = scattered(old, x);
    if (is_differentiated_) return next;
    graph_.output(fresh("next"), graph_.reshape(next.tensor, pages.dims()), dtype, {.updates = cache});
    return chance(3) ? (chance(2) ? next : old) : x;
  }

  Tracked rope(const Tracked& x) {
    const std::int64_t half = x.shape.back() / pick({2, 2, 4, 3});
    if (half == 0) return x;
    const int last = x.rank() - 1;
    const Tracked both = input(broadcastable(x).resized(last, 2 * half));
    const Tensor cos = cut(both, last, 0, half).tensor;
    return x.with(graph_.rope(x.tensor, cos, cut(both, last, half, 2 * half).tensor, {chance(2)}), false);
  }

  Tracked reshaped(Tracked x, const Extents& shape) {
    x.shape = shape;
    return x.with(graph_.reshape(x.tensor, x.dims()));
  }

  Tracked view(Tracked x) {
    const int last = x.rank() - 1;
    if (chance(3) && (last > 1 || !x.batched)) {
      std::vector<int> permutation = indices(0, last + 1);
      std::swap(permutation[last - 1], permutation[last]);
      std::swap(x.shape[last - 1], x.shape[last]);
      return x.with(graph_.transpose(x.tensor, permutation));
    }
    if (last > 1 && chance(3)) return reshaped(x, {element_count(x.shape) / x.shape[last], x.shape[last]});
    const std::int64_t rest = element_count(x.shape) / x.shape[0];
    const std::int64_t inner = std::gcd<std::int64_t>(rest, pick({1, 4, 6, 32}));
    x = reshaped(x, {x.shape[0], rest / inner, inner});
    if (inner != 1 || chance(2)) return x;
    x.shape.back() = pick({2, 5});
    return x.with(graph_.expand(x.tensor, x.dims()));
  }

  /// Reduces a few neighbours, as pooling does, or repeats each element a few times.
  Tracked short_axis(const Tracked& x) {
    const int axis = chance(2) ? x.rank() - 1 : fixed_axis(x);
    const std::int64_t run = std::gcd<std::int64_t>(x.shape[axis], pick({2, 2, 3, 4, 16}));
    Extents split = x.resized(axis, x.shape[axis] / run).shape;
    split.insert(split.begin() + axis + 1, run);
    Tracked runs = reshaped(x, split);
    if (run == 1) {
      runs.shape[axis + 1] = pick({2, 3});
      runs.tensor = graph_.expand(runs.tensor, runs.dims());
      return reshaped(runs, x.resized(axis, x.shape[axis] * runs.shape[axis + 1]).shape);
    }
    // Rounding would decide between nearly equal values, and with that where a maximum's gradient goes.
    const bool takes_top = (x.is_exact || !is_differentiated_) && chance(2);
    const ReduceOptions options{{axis + 1}};
    const Tensor reduced =
        takes_top ? graph_.reduce_max(runs.tensor, options) : graph_.reduce_mean(runs.tensor, options);
    if (chance(3)) return reshaped(runs.with(graph_.sub(runs.tensor, graph_.mul(reduced, 0.5)), false), x.shape);
    return reshaped(runs.with(reduced, takes_top), x.resized(axis, x.shape[axis] / run).shape);
  }

  /// Weighs the elements of an axis against each other. Rounding would decide an argmax of values that are not exact.
  Tracked classes(const Tracked& x) {
    const int axis = chance(3) ? below(x.rank()) : x.rank() - 1;
    if (x.is_exact && chance(2)) {
      const Tensor place = chance(2) ? graph_.argmax(x.tensor, {axis}) : graph_.argmin(x.tensor, {axis});
      return x.with(graph_.sub(x.tensor, graph_.mul(graph_.take_along(x.tensor, place, {axis}), 0.25)), false);
    }
    if (chance(2)) return x.with(graph_.add(x.tensor, graph_.softmax(x.tensor, {axis})), false);
    if (chance(2)) return x.with(graph_.mul(graph_.log_softmax(x.tensor, {axis}), 0.25), false);
    const Tracked rows = x.resized(x.rank() - 1, 1);
    const Tensor target = integers(rows, 0, static_cast<double>(x.shape.back() - 1));
    const Tensor losses = graph_.cross_entropy(x.tensor, target, {1, pick({0.0, 0.2}), "none"});
    return x.with(graph_.add(x.tensor, graph_.sin(graph_.reshape(losses, rows.dims()))), false);
  }

  /// Pools, upsamples or pads the last axis.
  Tracked window(const Tracked& x) {
    const int last = x.rank() - 1;
    const std::int64_t extent = x.shape[last];
    if (x.rank() != 3 || chance(4)) {
      const std::int64_t before = extent > 1 ? pick({-1, 0, 3}) : 2;
      return x.resized(last, extent + before + 4).with(graph_.pad(x.tensor, last, {before, 4, 0.5}));
    }
    if (extent < 6 || chance(4)) return x.resized(last, 3 * extent).with(graph_.upsample(x.tensor, {3}));
    const int kernel = pick({2, 3, 6});
    const int stride = pick({1, 2, kernel, kernel});
    const int padding = below(2);
    const Tracked pooled = x.resized(last, (extent + 2 * padding - kernel) / stride + 1);
    if ((x.is_exact || !is_differentiated_) && chance(2))
      return pooled.with(graph_.max_pool(x.tensor, {kernel}, {{stride}, {padding}}));
    return pooled.with(graph_.avg_pool(x.tensor, {kernel}, {{stride}, {padding}}), false);
  }

  Tracked quotient(const Tracked& x) {
    if (chance(4)) return x.with(graph_.div(x.tensor, pick({1.5, 0.7, -3.0})), false);
    const Tensor squares = graph_.mul(x.tensor, x.tensor);
    const Tensor size =
        chance(2) ? graph_.reduce_mean(squares, {{below(x.rank())}}) : graph_.abs(input(broadcastable(x)).tensor);
    return x.with(graph_.div(x.tensor, graph_.add(size, 0.5)), false);
  }

  /// Adds a decision on a quotient of whole numbers. Many such quotients lie exactly on its threshold.
  Tracked decision(const Tracked& x) {
    const Tensor dividend = integers(x, -250, 250);
    Port divisor = 2 + below(120);
    if (chance(2)) divisor = integers(broadcastable(x), 1, 120);
    if (chance(3)) divisor = graph_.max(graph_.reduce_max(dividend, {{below(x.rank())}}), 1);
    const Tensor ratio = graph_.div(dividend, divisor);
    const Tensor decided = chance(4)   ? graph_.ge(graph_.abs(ratio), 1)
                           : chance(3) ? graph_.round(ratio)
                           : chance(2) ? graph_.floor(ratio)
                                       : graph_.ceil(ratio);
    return x.with(graph_.add(x.tensor, graph_.sin(decided)), false);
  }

  /// Masks x by arithmetic on integers that no float holds.
  Tracked integer_work(const Tracked& x) {
    const Tensor place = graph_.iota(x.dims(), {below(x.rank())});
    Tensor whole = graph_.add(graph_.mul(integers(broadcastable(x), -2e9, 2e9), (std::int64_t{1} << 30) + 3), place);
    const ReduceOptions axis{{below(x.rank())}};
    if (chance(2)) {
      const Tensor total = chance(3)   ? graph_.reduce_sum(whole, axis)
                           : chance(2) ? graph_.reduce_max(whole, axis)
                                       : graph_.reduce_min(whole, axis);
      whole = graph_.sub(total, graph_.floor_div(whole, pick({-7, 2, 1000003})));
    }
    if (!is_differentiated_ && chance(2)) graph_.output(fresh("whole"), whole, pick({DType::int64, DType::int32}));
    return x.with(graph_.where(graph_.mod(whole, pick({3, -5})), x.tensor, 0.25));
  }

  Tracked dropout(const Tracked& x) {
    const Tensor offset = graph_.input(fresh("offset"), {1}, DType::int64);
    const Tensor seed = graph_.mul(integers({}, -2e9, 2e9), std::int64_t{0x1234567891});
    if (chance(4)) return x.with(graph_.mul(x.tensor, graph_.uniform(seed, offset, x.dims()).y), false);
    const DropoutResult result = graph_.dropout(x.tensor, seed, offset, 0.5);
    if (!is_differentiated_ && chance(2)) graph_.output(fresh("mask"), result.mask, pick({DType::bit, DType::boolean}));
    if (!is_differentiated_ && chance(2))
      graph_.output(fresh("next"), result.next_offset, DType::int64, {.updates = offset});
    return x.with(result.y);
  }

  Tracked quantized(const Tracked& x) {
    const int axis = chance(4) ? fixed_axis(x) : x.rank() - 1;
    std::int64_t block = std::gcd<std::int64_t>(x.shape[axis], pick({16, 32, 6}));
    // `quantize` has no gradient, but the scales of quantized weights can be learned.
    if (is_differentiated_) {
      const Tensor scale = plain_input(x.resized(axis, x.shape[axis] / block)).tensor;
      const Tensor weight = graph_.dequantize(graph_.input(fresh("codes"), x.dims(), DType::int8), scale, {}, {axis});
      return x.with(graph_.add(x.tensor, weight), false);
    }
    if (x.shape[axis] > 32 && chance(3)) block = 32;
    const DType dtype = pick({DType::int8, DType::float4_e2m1fn, DType::float8_e4m3fn});
    const DType scale_dtype = pick({DType::float32, DType::float8_e8m0fnu});
    const bool is_power_of_two = scale_dtype != DType::float32 || chance(2);
    QuantizeOptions options{block, axis, scale_dtype, is_power_of_two};
    // A block that should be all zeros holds rounding errors, which its scale would magnify to the whole range.
    options.min_amax = x.is_exact ? 0 : 1e-4;
    const QuantizeResult result = graph_.quantize(x.tensor, dtype, {}, options);
    const bool is_read_later = x.is_exact && is_power_of_two;
    if (!is_read_later || chance(2)) graph_.output(fresh("q"), result.y, dtype);
    if (!is_read_later || chance(2)) {
      graph_.output(fresh("scale"), result.scale, scale_dtype,
                    {.layout = pick({Layout::contiguous, Layout::blocked_128x4})});
    }
    // A step that fell the other way would spread to all later values.
    return is_read_later ? x.with(graph_.dequantize(result.y, result.scale, {}, {axis, block})) : x;
  }

  /// As a server turns q and k inside their projection.
  void update_in_parts(const Tracked& x) {
    const int axis = fixed_axis(x);
    const std::int64_t extent = x.shape[axis];
    std::vector<Tracked> parts;
    for (std::int64_t start = 0, stop = 0; start < extent; start = stop) {
      stop = std::min(extent, start + std::max<std::int64_t>(extent / pick({2, 3, 4}), 1));
      const Tracked part = cut(x, axis, start, stop);
      parts.push_back(chance(3) ? part : chance(2) ? rope(norm(part)) : part.with(graph_.neg(part.tensor)));
    }
    if (chance(4)) std::swap(parts.front(), parts.back());
    graph_.output("next_x", joined(parts, axis).tensor, dtype_, {.updates = x.tensor});
  }

  std::vector<Tracked> earlier_;
};

}  // namespace

normrun::Graph random_mixed_graph(unsigned seed) { return MixedGenerator(seed).generate(); }

}  // namespace testing
