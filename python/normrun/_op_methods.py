"""Written by `make generate` from the op table in runtime/ops. Do not edit."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ._document import Document, Operand, Port, Shape, Tensor


class Normalized(NamedTuple):
    y: Tensor
    mean: Tensor
    inv_variance: Tensor


class Gradients(NamedTuple):
    dx: Tensor
    dscale: Tensor
    dbias: Tensor


class RmsNormalized(NamedTuple):
    y: Tensor
    inv_variance: Tensor


class BatchNormalized(NamedTuple):
    y: Tensor
    mean: Tensor
    inv_variance: Tensor
    next_running_mean: Tensor
    next_running_variance: Tensor


class DbnWeightResult(NamedTuple):
    dscale: Tensor
    dbias: Tensor
    eq_scale_dy: Tensor
    eq_scale_x: Tensor
    eq_bias: Tensor


class Sums(NamedTuple):
    sum: Tensor
    sq_sum: Tensor
    count: Tensor  # type: ignore[assignment]


class Finalized(NamedTuple):
    eq_scale: Tensor
    eq_bias: Tensor
    mean: Tensor
    inv_variance: Tensor
    next_running_mean: Tensor
    next_running_variance: Tensor


class MomentsResult(NamedTuple):
    mean: Tensor
    variance: Tensor


class QuantizeResult(NamedTuple):
    y: Tensor
    scale: Tensor


class DropoutResult(NamedTuple):
    y: Tensor
    mask: Tensor
    next_offset: Tensor


class UniformResult(NamedTuple):
    y: Tensor
    next_offset: Tensor


class OpMethods(Document):
    """A method for each op. A result `next_NAME` is None unless the input NAME was given."""

    def layernorm(
        self,
        x: Tensor,
        scale: Port = None,
        bias: Port = None,
        epsilon: Port = None,
        *,
        axes: Sequence[int] | None = None,
    ) -> Normalized:
        """(x - mean) * inv_variance * scale + bias, with statistics over `axes` (default: the last)."""
        inputs = [x, scale, bias, epsilon]
        outputs = ["y", "mean", "inv_variance"]
        results = self._node("layernorm", inputs, outputs, axes=axes)
        return Normalized(*results)

    def layernorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Port = None,
        mean: Port = None,
        inv_variance: Port = None,
        epsilon: Port = None,
        bias: Port = None,
        *,
        axes: Sequence[int] | None = None,
    ) -> Gradients:
        """The gradients of layernorm."""
        inputs = [dy, x, scale, mean, inv_variance, epsilon, bias]
        outputs = ["dx", "dscale", "dbias"]
        results = self._node("layernorm_backward", inputs, outputs, axes=axes)
        return Gradients(*results)

    dln = layernorm_backward

    def rmsnorm(
        self,
        x: Tensor,
        scale: Port = None,
        bias: Port = None,
        epsilon: Port = None,
        *,
        axes: Sequence[int] | None = None,
    ) -> RmsNormalized:
        """x * inv_variance * scale + bias, with the mean square over `axes` (default: the last)."""
        inputs = [x, scale, bias, epsilon]
        outputs = ["y", "inv_variance"]
        results = self._node("rmsnorm", inputs, outputs, axes=axes)
        return RmsNormalized(*results)

    def rmsnorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Port = None,
        inv_variance: Port = None,
        epsilon: Port = None,
        bias: Port = None,
        *,
        axes: Sequence[int] | None = None,
    ) -> Gradients:
        """The gradients of rmsnorm."""
        inputs = [dy, x, scale, inv_variance, epsilon, bias]
        outputs = ["dx", "dscale", "dbias"]
        results = self._node("rmsnorm_backward", inputs, outputs, axes=axes)
        return Gradients(*results)

    def batchnorm(
        self,
        x: Tensor,
        scale: Port = None,
        bias: Port = None,
        epsilon: Port = None,
        running_mean: Port = None,
        running_variance: Port = None,
        momentum: Port = None,
        *,
        unbiased: bool = True,
        sync: bool = False,
    ) -> BatchNormalized:
        """Normalizes each channel over the batch, and advances the running statistics."""
        inputs = [x, scale, bias, epsilon, running_mean, running_variance, momentum]
        outputs = [
            "y",
            "mean",
            "inv_variance",
            None if running_mean is None else "next_running_mean",
            None if running_variance is None else "next_running_variance",
        ]
        results = self._node("batchnorm", inputs, outputs, unbiased=unbiased, sync=sync)
        return BatchNormalized(*results)

    def batchnorm_inference(
        self,
        x: Tensor,
        scale: Port = None,
        bias: Port = None,
        mean: Port = None,
        variance: Port = None,
        inv_variance: Port = None,
        epsilon: Port = None,
    ) -> Tensor:
        """Normalizes each channel with a given mean and one of the two variances."""
        return self._apply("batchnorm_inference", x, scale, bias, mean, variance, inv_variance, epsilon)

    def batchnorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Port = None,
        mean: Port = None,
        inv_variance: Port = None,
        epsilon: Port = None,
        variance: Port = None,
        *,
        frozen: bool = False,
        sync: bool = False,
    ) -> Gradients:
        """The gradients of batchnorm or, if `frozen`, of batchnorm_inference."""
        inputs = [dy, x, scale, mean, inv_variance, epsilon, variance]
        outputs = ["dx", "dscale", "dbias"]
        results = self._node("batchnorm_backward", inputs, outputs, frozen=frozen, sync=sync)
        return Gradients(*results)

    dbn = batchnorm_backward

    def dbn_weight(self, dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor) -> DbnWeightResult:
        """batchnorm's parameter gradients, and the terms of dx = eq_scale_dy * dy + eq_scale_x * x + eq_bias."""
        inputs = [dy, x, scale, mean, inv_variance]
        outputs = ["dscale", "dbias", "eq_scale_dy", "eq_scale_x", "eq_bias"]
        results = self._node("dbn_weight", inputs, outputs)
        return DbnWeightResult(*results)

    def genstats(self, x: Tensor) -> Sums:
        """Each channel's sum and sum of squares, and the number of values per channel."""
        inputs = [x]
        outputs = ["sum", "sq_sum", "count"]
        results = self._node("genstats", inputs, outputs)
        return Sums(*results)

    def bn_finalize(
        self,
        sum: Tensor,
        sq_sum: Tensor,
        scale: Port = None,
        bias: Port = None,
        epsilon: Port = None,
        count: Port = None,
        running_mean: Port = None,
        running_variance: Port = None,
        momentum: Port = None,
        *,
        unbiased: bool = True,
    ) -> Finalized:
        """Turns sums into statistics, and into the pair for which x * eq_scale + eq_bias is batchnorm."""
        inputs = [sum, sq_sum, scale, bias, epsilon, count, running_mean, running_variance, momentum]
        outputs = [
            "eq_scale",
            "eq_bias",
            "mean",
            "inv_variance",
            None if running_mean is None else "next_running_mean",
            None if running_variance is None else "next_running_variance",
        ]
        results = self._node("bn_finalize", inputs, outputs, unbiased=unbiased)
        return Finalized(*results)

    def instancenorm(self, x: Tensor, scale: Port = None, bias: Port = None, epsilon: Port = None) -> Normalized:
        """Normalizes each channel of each sample."""
        inputs = [x, scale, bias, epsilon]
        outputs = ["y", "mean", "inv_variance"]
        results = self._node("instancenorm", inputs, outputs)
        return Normalized(*results)

    def instancenorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Port = None,
        mean: Port = None,
        inv_variance: Port = None,
        epsilon: Port = None,
    ) -> Gradients:
        """The gradients of instancenorm."""
        inputs = [dy, x, scale, mean, inv_variance, epsilon]
        outputs = ["dx", "dscale", "dbias"]
        results = self._node("instancenorm_backward", inputs, outputs)
        return Gradients(*results)

    din = instancenorm_backward

    def groupnorm(
        self,
        x: Tensor,
        scale: Port = None,
        bias: Port = None,
        epsilon: Port = None,
        *,
        groups: int,
    ) -> Normalized:
        """Normalizes each group of channels of each sample. Its statistics are [N, groups]."""
        inputs = [x, scale, bias, epsilon]
        outputs = ["y", "mean", "inv_variance"]
        results = self._node("groupnorm", inputs, outputs, groups=groups)
        return Normalized(*results)

    def groupnorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Port = None,
        mean: Port = None,
        inv_variance: Port = None,
        epsilon: Port = None,
        *,
        groups: int,
    ) -> Gradients:
        """The gradients of groupnorm."""
        inputs = [dy, x, scale, mean, inv_variance, epsilon]
        outputs = ["dx", "dscale", "dbias"]
        results = self._node("groupnorm_backward", inputs, outputs, groups=groups)
        return Gradients(*results)

    def matmul(self, a: Tensor, b: Tensor, c: Port = None, alpha: Port = None, beta: Port = None) -> Tensor:
        """alpha * a @ b + beta * c, over the last two axes."""
        return self._apply("matmul", a, b, c, alpha, beta)

    def add(self, a: Operand, b: Operand) -> Tensor:
        """a + b."""
        return self._apply("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Tensor:
        """a - b."""
        return self._apply("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Tensor:
        """a * b."""
        return self._apply("mul", a, b)

    def div(self, a: Operand, b: Operand) -> Tensor:
        """a / b."""
        return self._apply("div", a, b)

    def floor_div(self, a: Operand, b: Operand) -> Tensor:
        """a // b, as in Python. An integer over 0 gives 0."""
        return self._apply("floor_div", a, b)

    def mod(self, a: Operand, b: Operand) -> Tensor:
        """a % b, as in Python: the remainder has b's sign. An integer modulo 0 gives 0."""
        return self._apply("mod", a, b)

    def pow(self, a: Operand, b: Operand) -> Tensor:
        """a to the power of b."""
        return self._apply("pow", a, b)

    def min(self, a: Operand, b: Operand) -> Tensor:
        """The smaller of a and b."""
        return self._apply("min", a, b)

    def max(self, a: Operand, b: Operand) -> Tensor:
        """The larger of a and b."""
        return self._apply("max", a, b)

    def gt(self, a: Operand, b: Operand) -> Tensor:
        """1 where a > b, else 0."""
        return self._apply("gt", a, b)

    def ge(self, a: Operand, b: Operand) -> Tensor:
        """1 where a >= b, else 0."""
        return self._apply("ge", a, b)

    def lt(self, a: Operand, b: Operand) -> Tensor:
        """1 where a < b, else 0."""
        return self._apply("lt", a, b)

    def le(self, a: Operand, b: Operand) -> Tensor:
        """1 where a <= b, else 0."""
        return self._apply("le", a, b)

    def eq(self, a: Operand, b: Operand) -> Tensor:
        """1 where a = b, else 0."""
        return self._apply("eq", a, b)

    def ne(self, a: Operand, b: Operand) -> Tensor:
        """1 where a differs from b or either is NaN, else 0."""
        return self._apply("ne", a, b)

    def identity(self, x: Tensor) -> Tensor:
        """x. With a declared dtype or layout, a conversion."""
        return self._apply("identity", x)

    def neg(self, x: Tensor) -> Tensor:
        """-x."""
        return self._apply("neg", x)

    def abs(self, x: Tensor) -> Tensor:
        """The magnitude of x."""
        return self._apply("abs", x)

    def sqrt(self, x: Tensor) -> Tensor:
        """The square root."""
        return self._apply("sqrt", x)

    def rsqrt(self, x: Tensor) -> Tensor:
        """1 / sqrt(x)."""
        return self._apply("rsqrt", x)

    def reciprocal(self, x: Tensor) -> Tensor:
        """1 / x."""
        return self._apply("reciprocal", x)

    def exp(self, x: Tensor) -> Tensor:
        """e to the power of x."""
        return self._apply("exp", x)

    def log(self, x: Tensor) -> Tensor:
        """The natural logarithm."""
        return self._apply("log", x)

    def exp2(self, x: Tensor) -> Tensor:
        """2 to the power of x."""
        return self._apply("exp2", x)

    def log2(self, x: Tensor) -> Tensor:
        """The logarithm to base 2."""
        return self._apply("log2", x)

    def sin(self, x: Tensor) -> Tensor:
        """The sine, of radians."""
        return self._apply("sin", x)

    def cos(self, x: Tensor) -> Tensor:
        """The cosine, of radians."""
        return self._apply("cos", x)

    def round(self, x: Tensor) -> Tensor:
        """The nearest integer; a tie goes to the even one."""
        return self._apply("round", x)

    def floor(self, x: Tensor) -> Tensor:
        """The largest integer that is not above x."""
        return self._apply("floor", x)

    def ceil(self, x: Tensor) -> Tensor:
        """The smallest integer that is not below x."""
        return self._apply("ceil", x)

    def erf(self, x: Tensor) -> Tensor:
        """The error function."""
        return self._apply("erf", x)

    def softplus(self, x: Tensor) -> Tensor:
        """log(1 + exp(x)), without overflow or loss of accuracy at large magnitudes."""
        return self._apply("softplus", x)

    def clamp(self, x: Tensor, min: Port = None, max: Port = None) -> Tensor:
        """x, held between min and max."""
        return self._apply("clamp", x, min, max)

    def where(self, condition: Tensor, a: Operand, b: Operand) -> Tensor:
        """a where condition is not 0, else b."""
        return self._apply("where", condition, a, b)

    def all_reduce(self, x: Tensor) -> Tensor:
        """The sum of x over all ranks: x itself in one process."""
        return self._apply("all_reduce", x)

    def relu(self, x: Tensor) -> Tensor:
        """max(x, 0)."""
        return self._apply("relu", x)

    def relu_backward(self, dy: Tensor, x: Tensor) -> Tensor:
        """The gradient of relu at its input x."""
        return self._apply("relu_backward", dy, x)

    def leaky_relu(self, x: Tensor, *, negative_slope: float = 0.01) -> Tensor:
        """x where it is positive, else x * negative_slope."""
        return self._apply("leaky_relu", x, negative_slope=negative_slope)

    def leaky_relu_backward(self, dy: Tensor, x: Tensor, *, negative_slope: float = 0.01) -> Tensor:
        """The gradient of leaky_relu at its input x."""
        return self._apply("leaky_relu_backward", dy, x, negative_slope=negative_slope)

    def gelu(self, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
        """x times the normal distribution function of x."""
        return self._apply("gelu", x, approximate=approximate)

    def gelu_backward(self, dy: Tensor, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
        """The gradient of gelu at its input x."""
        return self._apply("gelu_backward", dy, x, approximate=approximate)

    def silu(self, x: Tensor) -> Tensor:
        """x * sigmoid(x)."""
        return self._apply("silu", x)

    def silu_backward(self, dy: Tensor, x: Tensor) -> Tensor:
        """The gradient of silu at its input x."""
        return self._apply("silu_backward", dy, x)

    def sigmoid(self, x: Tensor) -> Tensor:
        """1 / (1 + exp(-x))."""
        return self._apply("sigmoid", x)

    def sigmoid_backward(self, dy: Tensor, x: Tensor) -> Tensor:
        """The gradient of sigmoid at its input x."""
        return self._apply("sigmoid_backward", dy, x)

    def tanh(self, x: Tensor) -> Tensor:
        """The hyperbolic tangent."""
        return self._apply("tanh", x)

    def tanh_backward(self, dy: Tensor, x: Tensor) -> Tensor:
        """The gradient of tanh at its input x."""
        return self._apply("tanh_backward", dy, x)

    def hardswish(self, x: Tensor) -> Tensor:
        """x * clamp(x + 3, 0, 6) / 6."""
        return self._apply("hardswish", x)

    def hardswish_backward(self, dy: Tensor, x: Tensor) -> Tensor:
        """The gradient of hardswish at its input x."""
        return self._apply("hardswish_backward", dy, x)

    def reduce_sum(self, x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = True) -> Tensor:
        """The sum over `axes` (default: all)."""
        return self._apply("reduce_sum", x, axes=axes, keepdims=keepdims)

    def reduce_mean(self, x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = True) -> Tensor:
        """The mean over `axes` (default: all)."""
        return self._apply("reduce_mean", x, axes=axes, keepdims=keepdims)

    def reduce_max(self, x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = True) -> Tensor:
        """The maximum over `axes` (default: all)."""
        return self._apply("reduce_max", x, axes=axes, keepdims=keepdims)

    def reduce_min(self, x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = True) -> Tensor:
        """The minimum over `axes` (default: all)."""
        return self._apply("reduce_min", x, axes=axes, keepdims=keepdims)

    def moments(
        self,
        x: Tensor,
        *,
        axes: Sequence[int] | None = None,
        keepdims: bool = True,
        correction: float = 0.0,
    ) -> MomentsResult:
        """The mean and variance over `axes` (default: all). The variance divides by count - `correction`."""
        inputs = [x]
        outputs = ["mean", "variance"]
        results = self._node("moments", inputs, outputs, axes=axes, keepdims=keepdims, correction=correction)
        return MomentsResult(*results)

    def size(self, x: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
        """An int64: the number of elements along `axes` (default: all). It follows the symbols at each run."""
        return self._apply("size", x, axes=axes)

    def iota(self, shape: Shape, *, axis: int = -1) -> Tensor:
        """An int64 tensor of `shape`, in which each element is its own coordinate along `axis`."""
        return self._apply("iota", shape=list(shape), axis=axis)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """x's elements, in logical order, in `shape`: sizes, symbols and at most one -1."""
        return self._apply("reshape", x, shape=list(shape))

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        """Axis i of y is axis `perm[i]` of x."""
        return self._apply("transpose", x, perm=list(perm))

    def slice(self, x: Tensor, *, axis: int, start: int = 0, stop: int | str | None = None, step: int = 1) -> Tensor:
        """`x[start:stop:step]` along `axis`. `stop` may be a symbol. A bound outside the axis is refused."""
        return self._apply("slice", x, axis=axis, start=start, stop=stop, step=step)

    def concat(self, parts: Sequence[Tensor], *, axis: int) -> Tensor:
        """The parts, joined along `axis`, on which their sizes are fixed."""
        return self._apply("concat", *parts, axis=axis)

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        """x, broadcast to `shape`."""
        return self._apply("expand", x, shape=list(shape))

    def gather(self, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
        """The entries of x along `axis` that the indices name. An index outside the axis reads zeros."""
        return self._apply("gather", x, indices, axis=axis)

    def take_along(self, x: Tensor, indices: Tensor, *, axis: int = -1) -> Tensor:
        """One element of x for each index, along `axis`, as NumPy's `take_along_axis`."""
        return self._apply("take_along", x, indices, axis=axis)

    def scatter(self, x: Tensor, indices: Tensor, values: Operand, *, unique: bool = False) -> Tensor:
        """x, with row `indices[i]` replaced by `values[i]`. `unique` promises that no row is named twice."""
        return self._apply("scatter", x, indices, values, unique=unique)

    def scatter_add(self, x: Tensor, indices: Tensor, values: Operand) -> Tensor:
        """x, with `values[i]` added to row `indices[i]`, in a fixed order."""
        return self._apply("scatter_add", x, indices, values)

    def rope(self, x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
        """Rotary position embedding: turns one pair of x's last axis by each angle, and passes the rest."""
        return self._apply("rope", x, cos, sin, interleaved=interleaved)

    def softmax(self, x: Tensor, *, axis: int = -1) -> Tensor:
        """exp(x) over its sum along `axis`."""
        return self._apply("softmax", x, axis=axis)

    def log_softmax(self, x: Tensor, *, axis: int = -1) -> Tensor:
        """The logarithm of softmax, which stays finite where softmax is 0 by underflow."""
        return self._apply("log_softmax", x, axis=axis)

    def cross_entropy(
        self,
        logits: Tensor,
        target: Tensor,
        *,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        reduction: Literal["mean", "sum", "none"] = "mean",
    ) -> Tensor:
        """Minus the log_softmax of each row's `target` class. The classes lie along the last axis."""
        return self._apply(
            "cross_entropy",
            logits,
            target,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            reduction=reduction,
        )

    def argmax(self, x: Tensor, *, axis: int = -1, keepdims: bool = True) -> Tensor:
        """The int64 place along `axis` of the first maximum, or of the first NaN."""
        return self._apply("argmax", x, axis=axis, keepdims=keepdims)

    def argmin(self, x: Tensor, *, axis: int = -1, keepdims: bool = True) -> Tensor:
        """The int64 place along `axis` of the first minimum, or of the first NaN."""
        return self._apply("argmin", x, axis=axis, keepdims=keepdims)

    def max_pool(
        self,
        x: Tensor,
        kernel: Sequence[int],
        *,
        stride: Sequence[int] | None = None,
        padding: Sequence[int] | None = None,
    ) -> Tensor:
        """The maximum of each window over the spatial axes of x as [N, C, ...]."""
        return self._apply("max_pool", x, kernel=list(kernel), stride=stride, padding=padding)

    def avg_pool(
        self,
        x: Tensor,
        kernel: Sequence[int],
        *,
        stride: Sequence[int] | None = None,
        padding: Sequence[int] | None = None,
    ) -> Tensor:
        """The mean of each window, in which padding counts as zeros."""
        return self._apply("avg_pool", x, kernel=list(kernel), stride=stride, padding=padding)

    def upsample(self, x: Tensor, scale: Sequence[int]) -> Tensor:
        """x as [N, C, ...], with each element repeated `scale` times along each spatial axis."""
        return self._apply("upsample", x, scale=list(scale))

    def pad(self, x: Tensor, *, axis: int, before: int = 0, after: int = 0, value: float = 0.0) -> Tensor:
        """x with `before` and `after` elements of `value` along `axis`. A negative count cuts."""
        return self._apply("pad", x, axis=axis, before=before, after=after, value=value)

    def quantize(
        self,
        x: Tensor,
        global_scale: Port = None,
        *,
        dtype: Literal["float8_e4m3fn", "float8_e5m2", "int8", "float4_e2m1fn"],
        block: int | None = None,
        axis: int = -1,
        scale_dtype: Literal["float32", "float8_e4m3fn", "float8_e8m0fnu"] = "float32",
        power_of_two: bool = False,
        min_amax: float = 0.0,
    ) -> QuantizeResult:
        """x * global_scale in `dtype`, with one scale for each `block` elements (default: all) along `axis`."""
        inputs = [x, global_scale]
        outputs = ["y", "scale"]
        results = self._node(
            "quantize",
            inputs,
            outputs,
            dtype=dtype,
            block=block,
            axis=axis,
            scale_dtype=scale_dtype,
            power_of_two=power_of_two,
            min_amax=min_amax,
        )
        return QuantizeResult(*results)

    def dequantize(
        self,
        x: Tensor,
        scale: Tensor,
        global_scale: Port = None,
        *,
        axis: int = -1,
        block: int | None = None,
    ) -> Tensor:
        """x * scale / global_scale, with each scale serving one block along `axis`."""
        return self._apply("dequantize", x, scale, global_scale, axis=axis, block=block)

    def dropout(self, x: Tensor, seed: Tensor, offset: Tensor, *, p: float) -> DropoutResult:
        """Zeroes each element with probability `p`, and divides the rest by 1 - p. `mask` is 1 where kept."""
        inputs = [x, seed, offset]
        outputs = ["y", "mask", "next_offset"]
        results = self._node("dropout", inputs, outputs, p=p)
        return DropoutResult(*results)

    def uniform(self, seed: Tensor, offset: Tensor, shape: Shape) -> UniformResult:
        """Random float32 values in [0, 1): the top 24 bits of the word that `dropout` draws for each element."""
        inputs = [seed, offset]
        outputs = ["y", "next_offset"]
        results = self._node("uniform", inputs, outputs, shape=list(shape))
        return UniformResult(*results)
