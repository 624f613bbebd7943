"""A method for each op. Arguments are the op's ports, in order, then its attributes."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from ._document import Document, Operand, Port, Shape, Tensor

Axes: TypeAlias = Sequence[int] | None
Approximation: TypeAlias = Literal["none", "tanh"]


class Normalized(NamedTuple):
    y: Tensor
    mean: Tensor
    inv_variance: Tensor


class RmsNormalized(NamedTuple):
    y: Tensor
    inv_variance: Tensor


class BatchNormalized(NamedTuple):
    """The running statistics are None unless their inputs were given."""

    y: Tensor
    mean: Tensor
    inv_variance: Tensor
    next_running_mean: Tensor
    next_running_variance: Tensor


class Finalized(NamedTuple):
    eq_scale: Tensor
    eq_bias: Tensor
    mean: Tensor
    inv_variance: Tensor
    next_running_mean: Tensor
    next_running_variance: Tensor


class Sums(NamedTuple):
    sum: Tensor
    sq_sum: Tensor
    count: Tensor  # type: ignore[assignment]


class Gradients(NamedTuple):
    dx: Tensor
    dscale: Tensor
    dbias: Tensor


def _unary(op: str) -> Callable[[Document, Tensor], Tensor]:
    return lambda self, x: self._apply(op, x)


def _binary(op: str) -> Callable[[Document, Operand, Operand], Tensor]:
    return lambda self, a, b: self._apply(op, a, b)


def _backward(op: str) -> Callable[[Document, Tensor, Tensor], Tensor]:
    return lambda self, dy, x: self._apply(op, dy, x)


def _with_running(ports: Sequence[str], mean: Port, variance: Port) -> list[str | None]:
    return [*ports[:-2], None if mean is None else ports[-2], None if variance is None else ports[-1]]


class Graph(Document):
    """A graph that is built in code or read from a file. It is checked when it is validated, saved or compiled."""

    def _node(self, op: str, inputs: Sequence[Port], outputs: Sequence[str | None], **attributes: object) -> list[Any]:
        # Other libraries take (x, scale, epsilon).
        if op.endswith("norm") and isinstance(inputs[2], float) and 0 < inputs[2] <= 1e-3 and inputs[3] is None:
            warnings.warn(f"{op}: {inputs[2]} is taken as the bias; write epsilon={inputs[2]}", stacklevel=3)
        return super()._node(op, inputs, outputs, **attributes)

    def layernorm(
        self, x: Tensor, scale: Port = None, bias: Port = None, epsilon: Port = None, *, axes: Axes = None
    ) -> Normalized:
        return Normalized(*self._node("layernorm", [x, scale, bias, epsilon], Normalized._fields, axes=axes))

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
        axes: Axes = None,
    ) -> Gradients:
        ports = [dy, x, scale, mean, inv_variance, epsilon, bias]
        return Gradients(*self._node("layernorm_backward", ports, Gradients._fields, axes=axes))

    def rmsnorm(
        self, x: Tensor, scale: Port = None, bias: Port = None, epsilon: Port = None, *, axes: Axes = None
    ) -> RmsNormalized:
        return RmsNormalized(*self._node("rmsnorm", [x, scale, bias, epsilon], RmsNormalized._fields, axes=axes))

    def rmsnorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Port = None,
        inv_variance: Port = None,
        epsilon: Port = None,
        bias: Port = None,
        *,
        axes: Axes = None,
    ) -> Gradients:
        ports = [dy, x, scale, inv_variance, epsilon, bias]
        return Gradients(*self._node("rmsnorm_backward", ports, Gradients._fields, axes=axes))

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
        ports = [x, scale, bias, epsilon, running_mean, running_variance, momentum]
        results = _with_running(BatchNormalized._fields, running_mean, running_variance)
        return BatchNormalized(*self._node("batchnorm", ports, results, unbiased=unbiased, sync=sync))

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
        ports = [dy, x, scale, mean, inv_variance, epsilon, variance]
        return Gradients(*self._node("batchnorm_backward", ports, Gradients._fields, frozen=frozen, sync=sync))

    def genstats(self, x: Tensor) -> Sums:
        return Sums(*self._node("genstats", [x], Sums._fields))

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
        ports = [sum, sq_sum, scale, bias, epsilon, count, running_mean, running_variance, momentum]
        results = _with_running(Finalized._fields, running_mean, running_variance)
        return Finalized(*self._node("bn_finalize", ports, results, unbiased=unbiased))

    def instancenorm(self, x: Tensor, scale: Port = None, bias: Port = None, epsilon: Port = None) -> Normalized:
        return Normalized(*self._node("instancenorm", [x, scale, bias, epsilon], Normalized._fields))

    def instancenorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Port = None,
        mean: Port = None,
        inv_variance: Port = None,
        epsilon: Port = None,
    ) -> Gradients:
        ports = [dy, x, scale, mean, inv_variance, epsilon]
        return Gradients(*self._node("instancenorm_backward", ports, Gradients._fields))

    def groupnorm(
        self, x: Tensor, scale: Port = None, bias: Port = None, epsilon: Port = None, *, groups: int
    ) -> Normalized:
        return Normalized(*self._node("groupnorm", [x, scale, bias, epsilon], Normalized._fields, groups=groups))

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
        ports = [dy, x, scale, mean, inv_variance, epsilon]
        return Gradients(*self._node("groupnorm_backward", ports, Gradients._fields, groups=groups))

    dln = layernorm_backward
    dbn = batchnorm_backward
    din = instancenorm_backward

    def matmul(self, a: Tensor, b: Tensor, c: Port = None, alpha: Port = None, beta: Port = None) -> Tensor:
        return self._apply("matmul", a, b, c, alpha, beta)

    def clamp(self, x: Tensor, min: Port = None, max: Port = None) -> Tensor:
        return self._apply("clamp", x, min, max)

    def where(self, condition: Tensor, a: Operand, b: Operand) -> Tensor:
        return self._apply("where", condition, a, b)

    def leaky_relu(self, x: Tensor, *, negative_slope: float = 0.01) -> Tensor:
        return self._apply("leaky_relu", x, negative_slope=negative_slope)

    def leaky_relu_backward(self, dy: Tensor, x: Tensor, *, negative_slope: float = 0.01) -> Tensor:
        return self._apply("leaky_relu_backward", dy, x, negative_slope=negative_slope)

    def gelu(self, x: Tensor, *, approximate: Approximation = "none") -> Tensor:
        return self._apply("gelu", x, approximate=approximate)

    def gelu_backward(self, dy: Tensor, x: Tensor, *, approximate: Approximation = "none") -> Tensor:
        return self._apply("gelu_backward", dy, x, approximate=approximate)

    def reduce_sum(self, x: Tensor, *, axes: Axes = None, keepdims: bool = True) -> Tensor:
        return self._apply("reduce_sum", x, axes=axes, keepdims=keepdims)

    def reduce_mean(self, x: Tensor, *, axes: Axes = None, keepdims: bool = True) -> Tensor:
        return self._apply("reduce_mean", x, axes=axes, keepdims=keepdims)

    def reduce_max(self, x: Tensor, *, axes: Axes = None, keepdims: bool = True) -> Tensor:
        return self._apply("reduce_max", x, axes=axes, keepdims=keepdims)

    def reduce_min(self, x: Tensor, *, axes: Axes = None, keepdims: bool = True) -> Tensor:
        return self._apply("reduce_min", x, axes=axes, keepdims=keepdims)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self._apply("reshape", x, shape=list(shape))

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        return self._apply("transpose", x, perm=list(perm))

    add, sub, mul, div, pow, min, max = map(_binary, ("add", "sub", "mul", "div", "pow", "min", "max"))
    gt, ge, lt, le, eq = map(_binary, ("gt", "ge", "lt", "le", "eq"))
    identity, neg, abs, sqrt, rsqrt = map(_unary, ("identity", "neg", "abs", "sqrt", "rsqrt"))
    reciprocal, exp, log, erf, all_reduce = map(_unary, ("reciprocal", "exp", "log", "erf", "all_reduce"))
    relu, silu, sigmoid, tanh, hardswish = map(_unary, ("relu", "silu", "sigmoid", "tanh", "hardswish"))
    relu_backward = _backward("relu_backward")
    silu_backward = _backward("silu_backward")
    sigmoid_backward = _backward("sigmoid_backward")
    tanh_backward = _backward("tanh_backward")
    hardswish_backward = _backward("hardswish_backward")
