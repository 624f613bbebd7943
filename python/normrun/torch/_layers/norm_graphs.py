"""The forward and backward graphs of the norm layers."""

from typing import Any, NamedTuple

import torch

from ..._document import Tensor
from ..._graph import Graph
from .._activations import Activation
from .._function.step import Step, step_of
from .._translation.strides import Order, layout_keys

ROW_NORMS = "layernorm", "rmsnorm"


class NormSpec(NamedTuple):
    """All that decides a layer's graphs. A dtype of None stands for a tensor that is not given."""

    op: str
    #: The normalized shape of a row norm, or the number of channels.
    sizes: tuple[int, ...]
    groups: int
    activation: Activation | None
    #: The residual is added before the norm, and that sum is a result too.
    adds_first: bool
    #: The name of the process group that batchnorm spans.
    sync: str | None
    x: torch.dtype
    scale: torch.dtype | None
    bias: torch.dtype | None
    residual: torch.dtype | None
    running: torch.dtype | None
    y: torch.dtype
    x_order: Order
    y_order: Order


def statistics_of(spec: NormSpec) -> tuple[str, ...]:
    """What the forward pass saves."""
    return {"batchnorm_inference": (), "rmsnorm": ("inv_variance",)}.get(spec.op, ("mean", "inv_variance"))


class _NormGraph:
    def __init__(self, spec: NormSpec) -> None:
        self.spec, self.graph = spec, Graph()
        self.rank = len(spec.x_order)
        self.is_row = spec.op in ROW_NORMS
        first = self.rank - len(spec.sizes) if self.is_row else 1
        self.shape: list[Any] = [
            spec.sizes[axis - first] if 0 <= axis - first < len(spec.sizes) else self.graph.symbol(f"size{axis}", 2)
            for axis in range(self.rank)
        ]
        self.compute = torch.float64 if spec.x == torch.float64 else torch.float32
        self.sum_dtype = torch.promote_types(spec.x, spec.residual) if spec.adds_first else spec.x
        self.attributes: dict[str, Any] = {"axes": list(range(first, self.rank))} if self.is_row else {}
        self.attributes |= {"groups": spec.groups} if spec.op == "groupnorm" else {}
        self.attributes |= {} if spec.sync is None else {"sync": True}
        self._orders: dict[str, Order] = {}

    def full(self, name: str, dtype: torch.dtype, order: Order) -> Tensor:
        self._orders[name] = order
        return self.graph.input(name, self.shape, dtype)

    def parameter(self, name: str, dtype: torch.dtype | None) -> Any:
        return None if dtype is None else self.graph.input(name, self.spec.sizes, dtype)

    def number(self, name: str) -> Tensor:
        return self.graph.input(name, [], self.compute, host=True)

    def full_output(self, name: str, tensor: Tensor, dtype: torch.dtype, order: Order, updates: Any = None) -> None:
        self._orders[name] = order
        self.graph.output(name, tensor, dtype, updates=updates)

    def statistics_shape(self) -> list[Any]:
        if self.spec.op == "groupnorm":
            return [self.shape[0], self.spec.groups]
        kept = {"batchnorm": [1], "instancenorm": [0, 1]}.get(self.spec.op, range(self.rank - len(self.spec.sizes)))
        return [size if axis in kept else 1 for axis, size in enumerate(self.shape)]

    def step(self) -> Step:
        document = self.graph.to_dict()
        for name, declared in (document["inputs"] | document["outputs"]).items():
            if name in self._orders and "updates" not in declared:
                declared |= layout_keys(self.shape, self._orders[name])
        return step_of(document, group=self.spec.sync or "")


def forward_step(spec: NormSpec, *, saves: bool = False, in_place: bool = False) -> Step:
    """Gives `y`, with `sum` if it adds first, and the statistics if it `saves` them."""
    norm = _NormGraph(spec)
    graph = norm.graph
    x = given = norm.full("x", spec.x, spec.x_order)
    residual = None if spec.residual is None else norm.full("residual", spec.residual, spec.y_order)
    if spec.adds_first and residual:
        x, updated, residual = x + residual, residual, None
        norm.full_output("sum", x, norm.sum_dtype, spec.y_order, updated if in_place else None)
    ports = {"scale": norm.parameter("scale", spec.scale), "bias": norm.parameter("bias", spec.bias)}
    ports["epsilon"] = norm.number("epsilon")
    running = {name: norm.parameter(name, spec.running) for name in ("running_mean", "running_variance")}
    if spec.op == "batchnorm_inference":
        y = graph.batchnorm_inference(x, mean=running["running_mean"], variance=running["running_variance"], **ports)
    else:
        if spec.op == "batchnorm" and spec.running:
            ports |= running | {"momentum": norm.number("momentum")}
        results = getattr(graph, spec.op)(x, **ports, **norm.attributes)
        y = results.y
        for name, previous in running.items() if spec.running else ():
            is_batch = spec.op == "batchnorm"
            advanced = getattr(results, "next_" + name) if is_batch else _advance_instances(norm, x, previous)
            graph.output("next_" + name, advanced, spec.running, updates=previous)
        for name in statistics_of(spec) if saves else ():
            graph.output(name, getattr(results, name), norm.compute)
    y = y + residual if residual else y
    y = spec.activation.forward(graph, y) if spec.activation else y
    norm.full_output("y", y, spec.x if in_place else spec.y, spec.y_order, given if in_place else None)
    return norm.step()


def _advance_instances(norm: _NormGraph, x: Tensor, previous: Tensor) -> Tensor:
    """Instancenorm's running statistics follow the batch's mean of those of its samples."""
    graph = norm.graph
    mean, variance = graph.moments(x, axes=list(range(2, norm.rank)), correction=1)
    is_mean = previous.name == "running_mean"
    current, momentum = (mean, norm.number("momentum")) if is_mean else (variance, graph.tensor("momentum"))
    return (1 - momentum) * previous + momentum * graph.reshape(graph.reduce_mean(current, axes=[0]), [-1])


def backward_step(spec: NormSpec, wanted: tuple[bool, ...], has_dsum: bool) -> Step:
    """`wanted` is for x, scale, bias and the residual. For a layer that adds first, x is the sum."""
    norm = _NormGraph(spec)
    graph = norm.graph
    x_order = spec.y_order if spec.adds_first else spec.x_order
    x, dy = norm.full("x", norm.sum_dtype, x_order), norm.full("dy", spec.y, spec.y_order)
    scale, is_frozen = norm.parameter("scale", spec.scale), spec.op == "batchnorm_inference"
    saved: dict[str, Any] = {
        name: graph.input(name, norm.statistics_shape(), norm.compute) for name in statistics_of(spec)
    }
    if is_frozen:
        saved = {name: norm.parameter("running_" + name, spec.running) for name in ("mean", "variance")}
        saved["epsilon"] = norm.number("epsilon")
    if spec.activation:
        before = _normalize_again(norm, x, scale, norm.parameter("bias", spec.bias), saved)
        before = before + norm.full("residual", spec.residual, spec.y_order) if spec.residual else before
        dy = spec.activation.backward(graph, dy, before)
        if wanted[3]:
            norm.full_output("dresidual", graph.identity(dy), spec.residual, spec.y_order)
    if is_frozen:
        dx, dscale, dbias = graph.batchnorm_backward(dy, x, scale, **saved, frozen=True)
    else:
        dx, dscale, dbias = getattr(graph, spec.op + "_backward")(dy, x, scale, **saved, **norm.attributes)
    if wanted[0]:
        dx = dx + norm.full("dsum", norm.sum_dtype, x_order) if has_dsum else dx
        norm.full_output("dx", dx, norm.sum_dtype, x_order)
    if wanted[1]:
        graph.output("dscale", dscale, spec.scale, layout="contiguous")
    if wanted[2]:
        graph.output("dbias", dbias, spec.bias, layout="contiguous")
    return norm.step()


def _normalize_again(norm: _NormGraph, x: Tensor, scale: Any, bias: Any, saved: dict[str, Any]) -> Tensor:
    """The activation's input, from the saved statistics. That moves fewer bytes than saving it."""
    graph, spec = norm.graph, norm.spec
    if spec.op.startswith("batchnorm"):
        return graph.batchnorm_inference(x, scale, bias, **saved)
    if spec.op == "groupnorm":
        x = graph.reshape(x, [norm.shape[0], spec.groups, spec.sizes[0] // spec.groups, *norm.shape[2:]])
        per_group = [norm.shape[0], spec.groups] + [1] * (norm.rank - 1)
        saved = {name: graph.reshape(tensor, per_group) for name, tensor in saved.items()}
    y: Tensor = (x - saved["mean"] if "mean" in saved else x) * saved["inv_variance"]
    if not norm.is_row:
        y, per_channel = graph.reshape(y, norm.shape), [*spec.sizes] + [1] * (norm.rank - 2)
        scale, bias = (tensor and graph.reshape(tensor, per_channel) for tensor in (scale, bias))
    y = y * scale if scale else y
    return y + bias if bias else y
