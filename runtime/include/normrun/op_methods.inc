// Written by `make generate` from the op table in runtime/ops. Do not edit.
// Methods of `Graph`, which includes this file.

/// batchnorm's parameter gradients, and the terms of dx = eq_scale_dy * dy + eq_scale_x * x + eq_bias.
DbnWeightResult dbn_weight(Tensor dy, Tensor x, Tensor scale, Tensor mean, Tensor inv_variance);
/// Each channel's sum and sum of squares, and the number of values per channel.
Sums genstats(Tensor x);
/// a + b.
Tensor add(Port a, Port b);
/// a - b.
Tensor sub(Port a, Port b);
/// a * b.
Tensor mul(Port a, Port b);
/// a / b.
Tensor div(Port a, Port b);
/// a // b, as in Python. An integer over 0 gives 0.
Tensor floor_div(Port a, Port b);
/// a % b, as in Python: the remainder has b's sign. An integer modulo 0 gives 0.
Tensor mod(Port a, Port b);
/// a to the power of b.
Tensor pow(Port a, Port b);
/// The smaller of a and b.
Tensor min(Port a, Port b);
/// The larger of a and b.
Tensor max(Port a, Port b);
/// 1 where a > b, else 0.
Tensor gt(Port a, Port b);
/// 1 where a >= b, else 0.
Tensor ge(Port a, Port b);
/// 1 where a < b, else 0.
Tensor lt(Port a, Port b);
/// 1 where a <= b, else 0.
Tensor le(Port a, Port b);
/// 1 where a = b, else 0.
Tensor eq(Port a, Port b);
/// 1 where a differs from b or either is NaN, else 0.
Tensor ne(Port a, Port b);
/// x. With a declared dtype or layout, a conversion.
Tensor identity(Tensor x);
/// -x.
Tensor neg(Tensor x);
/// The magnitude of x.
Tensor abs(Tensor x);
/// The square root.
Tensor sqrt(Tensor x);
/// 1 / sqrt(x).
Tensor rsqrt(Tensor x);
/// 1 / x.
Tensor reciprocal(Tensor x);
/// e to the power of x.
Tensor exp(Tensor x);
/// The natural logarithm.
Tensor log(Tensor x);
/// 2 to the power of x.
Tensor exp2(Tensor x);
/// The logarithm to base 2.
Tensor log2(Tensor x);
/// The sine, of radians.
Tensor sin(Tensor x);
/// The cosine, of radians.
Tensor cos(Tensor x);
/// The nearest integer; a tie goes to the even one.
Tensor round(Tensor x);
/// The largest integer that is not above x.
Tensor floor(Tensor x);
/// The smallest integer that is not below x.
Tensor ceil(Tensor x);
/// The error function.
Tensor erf(Tensor x);
/// log(1 + exp(x)), without overflow or loss of accuracy at large magnitudes.
Tensor softplus(Tensor x);
/// x, held between min and max.
Tensor clamp(Tensor x, Port min = {}, Port max = {});
/// a where condition is not 0, else b.
Tensor where(Tensor condition, Port a, Port b);
/// The sum of x over all ranks: x itself in one process.
Tensor all_reduce(Tensor x);
/// max(x, 0).
Tensor relu(Tensor x);
/// The gradient of relu at its input x.
Tensor relu_backward(Tensor dy, Tensor x);
/// x * sigmoid(x).
Tensor silu(Tensor x);
/// The gradient of silu at its input x.
Tensor silu_backward(Tensor dy, Tensor x);
/// 1 / (1 + exp(-x)).
Tensor sigmoid(Tensor x);
/// The gradient of sigmoid at its input x.
Tensor sigmoid_backward(Tensor dy, Tensor x);
/// The hyperbolic tangent.
Tensor tanh(Tensor x);
/// The gradient of tanh at its input x.
Tensor tanh_backward(Tensor dy, Tensor x);
/// x * clamp(x + 3, 0, 6) / 6.
Tensor hardswish(Tensor x);
/// The gradient of hardswish at its input x.
Tensor hardswish_backward(Tensor dy, Tensor x);
/// The mean and variance over `axes` (default: all). The variance divides by count - `correction`.
MomentsResult moments(Tensor x, const MomentsOptions& options = {});
/// An int64: the number of elements along `axes` (default: all). It follows the symbols at each run.
Tensor size(Tensor x, const SizeOptions& options = {});
/// An int64 tensor of `shape`, in which each element is its own coordinate along `axis`.
Tensor iota(const Dims& shape, const IotaOptions& options = {});
/// x's elements, in logical order, in `shape`: sizes, symbols and at most one -1.
Tensor reshape(Tensor x, const Dims& shape);
/// Axis i of y is axis `perm[i]` of x.
Tensor transpose(Tensor x, const std::vector<int>& perm);
/// `x[start:stop:step]` along `axis`. `stop` may be a symbol. A bound outside the axis is refused.
Tensor slice(Tensor x, std::int64_t axis, const SliceOptions& options = {});
/// The parts, joined along `axis`, on which their sizes are fixed.
Tensor concat(const std::vector<Tensor>& parts, std::int64_t axis);
/// x, broadcast to `shape`.
Tensor expand(Tensor x, const Dims& shape);
/// The entries of x along `axis` that the indices name. An index outside the axis reads zeros.
Tensor gather(Tensor x, Tensor indices, const GatherOptions& options = {});
/// One element of x for each index, along `axis`, as NumPy's `take_along_axis`.
Tensor take_along(Tensor x, Tensor indices, const TakeAlongOptions& options = {});
/// x, with row `indices[i]` replaced by `values[i]`. `unique` promises that no row is named twice.
Tensor scatter(Tensor x, Tensor indices, Port values, const ScatterOptions& options = {});
/// x, with `values[i]` added to row `indices[i]`, in a fixed order.
Tensor scatter_add(Tensor x, Tensor indices, Port values);
/// Rotary position embedding: turns one pair of x's last axis by each angle, and passes the rest.
Tensor rope(Tensor x, Tensor cos, Tensor sin, const RopeOptions& options = {});
/// exp(x) over its sum along `axis`.
Tensor softmax(Tensor x, const SoftmaxOptions& options = {});
/// The logarithm of softmax, which stays finite where softmax is 0 by underflow.
Tensor log_softmax(Tensor x, const LogSoftmaxOptions& options = {});
/// Minus the log_softmax of each row's `target` class. The classes lie along the last axis.
Tensor cross_entropy(Tensor logits, Tensor target, const CrossEntropyOptions& options = {});
/// The int64 place along `axis` of the first maximum, or of the first NaN.
Tensor argmax(Tensor x, const ArgmaxOptions& options = {});
/// The int64 place along `axis` of the first minimum, or of the first NaN.
Tensor argmin(Tensor x, const ArgminOptions& options = {});
/// The maximum of each window over the spatial axes of x as [N, C, ...].
Tensor max_pool(Tensor x, const std::vector<int>& kernel, const MaxPoolOptions& options = {});
/// The mean of each window, in which padding counts as zeros.
Tensor avg_pool(Tensor x, const std::vector<int>& kernel, const AvgPoolOptions& options = {});
/// x as [N, C, ...], with each element repeated `scale` times along each spatial axis.
Tensor upsample(Tensor x, const std::vector<int>& scale);
/// x with `before` and `after` elements of `value` along `axis`. A negative count cuts.
Tensor pad(Tensor x, std::int64_t axis, const PadOptions& options = {});
/// x * global_scale in `dtype`, with one scale for each `block` elements (default: all) along `axis`.
QuantizeResult quantize(Tensor x, DType dtype, Port global_scale = {}, const QuantizeOptions& options = {});
/// x * scale / global_scale, with each scale serving one block along `axis`.
Tensor dequantize(Tensor x, Tensor scale, Port global_scale = {}, const DequantizeOptions& options = {});
/// Zeroes each element with probability `p`, and divides the rest by 1 - p. `mask` is 1 where kept.
DropoutResult dropout(Tensor x, Tensor seed, Tensor offset, double p);
/// Random float32 values in [0, 1): the top 24 bits of the word that `dropout` draws for each element.
UniformResult uniform(Tensor seed, Tensor offset, const Dims& shape);
