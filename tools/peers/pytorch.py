"""PyTorch as a peer: its own fused kernels in eager mode, and torch.compile on the formulas."""

from collections.abc import Container, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .formulas import FORMULAS, MOVES, SETTLING, Op, Results, all_but_channel
from .storage import stored, values_of
from .subject import Node, Step, Subject, Tensors, rounded

aten = torch.ops.aten
_STATISTICS = ("y", "mean", "inv_variance")
_GRADIENTS = ("dx", "dscale", "dbias")


def _ports(names: tuple[str, ...], results: Any) -> Results:
    return dict(zip(names, results, strict=False))


def _layernorm(x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5) -> Results:
    if scale is not None and scale.dim() > 1:  # One for each sample.
        results = _layernorm(x, epsilon=epsilon)
        return results | {"y": results["y"] * scale if bias is None else torch.addcmul(bias, results["y"], scale)}
    return _ports(_STATISTICS, aten.native_layer_norm(x, x.shape[-1:], scale, bias, epsilon))


def _layernorm_backward(dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor) -> Results:
    scale = scale if x.is_cuda else scale.float()
    return _ports(
        _GRADIENTS, aten.native_layer_norm_backward(dy, x, x.shape[-1:], mean, inv_variance, scale, scale, [True] * 3)
    )


def _rmsnorm(x: Tensor, scale: Tensor, epsilon: float = 1e-5) -> Results:
    return _ports(("y", "inv_variance"), aten._fused_rms_norm(x, x.shape[-1:], scale, epsilon))


def _rmsnorm_backward(dy: Tensor, x: Tensor, scale: Tensor, inv_variance: Tensor) -> Results:
    return _ports(_GRADIENTS, aten._fused_rms_norm_backward(dy, x, x.shape[-1:], inv_variance, scale, [True] * 2))


def _batchnorm(x: Tensor, scale: Tensor, bias: Tensor, running_mean: Tensor, running_variance: Tensor) -> Results:
    results = aten._batch_norm_impl_index(x, scale, bias, running_mean, running_variance, True, 0.1, 1e-5, True)
    return _ports(_STATISTICS, results) | {"next_running_mean": running_mean, "next_running_variance": running_variance}


def _batchnorm_inference(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Any = None, inv_variance: Any = None
) -> Results:
    variance = inv_variance.flatten() ** -2 - 1e-5 if variance is None else variance
    return {"y": F.batch_norm(x, mean.flatten(), variance, scale, bias)}


def _batchnorm_backward(dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor) -> Results:
    statistics = mean.flatten(), inv_variance.flatten()
    return _ports(
        _GRADIENTS, aten.native_batch_norm_backward(dy, x, scale, None, None, *statistics, True, 1e-5, [True] * 3)
    )


def _for_group_norm(x: Tensor) -> Tensor:
    """PyTorch takes channels-last only on the CPU, and only of rank 4 or 5."""
    return x if not x.is_cuda and x.dim() in (4, 5) else x.contiguous()


def _groupnorm(x: Tensor, scale: Tensor, bias: Tensor, groups: int = 0, epsilon: float = 1e-5) -> Results:
    x = _for_group_norm(x)
    sizes = *x.shape[:2], x[0, 0].numel(), groups or x.shape[1]
    return _ports(_STATISTICS, aten.native_group_norm(x, scale.to(x.dtype), bias.to(x.dtype), *sizes, epsilon))


def _groupnorm_backward(
    dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor, groups: int = 0
) -> Results:
    dy, x = _for_group_norm(dy), _for_group_norm(x)
    small = [tensor.to(x.dtype) for tensor in (mean.flatten(1), inv_variance.flatten(1), scale)]
    sizes = *x.shape[:2], x[0, 0].numel(), groups or x.shape[1]
    return _ports(_GRADIENTS, aten.native_group_norm_backward(dy, x, *small, *sizes, [True] * 3))


def _genstats(x: Tensor) -> Results:
    length = torch.linalg.vector_norm(x, dim=all_but_channel(x), keepdim=True, dtype=torch.float32)
    return {
        "sum": x.sum(all_but_channel(x), True, dtype=torch.float32),
        "sq_sum": length * length,
        "count": x.numel() // x.shape[1],
    }


_NATIVE: dict[str, Op] = FORMULAS | {
    "layernorm": _layernorm,
    "layernorm_backward": _layernorm_backward,
    "rmsnorm": _rmsnorm,
    "rmsnorm_backward": _rmsnorm_backward,
    "batchnorm": _batchnorm,
    "batchnorm_inference": _batchnorm_inference,
    "batchnorm_backward": _batchnorm_backward,
    "groupnorm": _groupnorm,
    "groupnorm_backward": _groupnorm_backward,
    "instancenorm": _groupnorm,
    "instancenorm_backward": _groupnorm_backward,
    "genstats": _genstats,
}


def _update(node: Node, target: Tensor, ports: list[Tensor], kept: Container[str]) -> Results:
    """Writes only what changes, as one would by hand."""
    if node.op == "scatter":
        return {"y": target.index_put_((ports[1],), ports[2].to(target.dtype))}
    axis, start = node.attributes["axis"], 0
    for name, part in zip(node.reads(), ports, strict=True):
        if name not in kept:
            target.narrow(axis, start, part.shape[axis]).copy_(part)
        start += part.shape[axis]
    return {"y": target}


def evaluate(
    subject: Subject,
    inputs: Tensors,
    precision: torch.dtype | None,
    ops: Mapping[str, Op] = FORMULAS,
    given: Tensors | None = None,
) -> Tensors:
    """From arrays to values. With no precision, tensors keep their own. Below float64, so do the operands of a matmul.

    Nodes read the `given` arrays in place of those computed here. The result is then what was computed for them, and
    `given` is left with their values.
    """
    specs, given = subject.document["inputs"], given or {}
    values = {name: values_of(inputs[name], spec, subject.shape(spec["shape"])) for name, spec in specs.items()}
    for node, spent in zip(subject.nodes, subject.spent, strict=True):
        widens = precision is not None and node.op not in MOVES and (node.op != "matmul" or precision == torch.float64)

        def operand(port: Any, widens: bool = widens) -> Any:
            value = (given[port] if port in given else values[port]) if isinstance(port, str) else port
            is_number = isinstance(value, Tensor) and value.dtype not in (torch.int32, torch.int64)
            return value.to(precision) if widens and is_number else value

        ports, keys = node.arguments(operand)
        updated = None if given else subject.updated_by(node)
        if updated:
            results = node.named(_update(node, inputs[updated], ports, subject.slices_of(updated)))
        else:
            results = node.named(ops[node.op](*ports, **keys))
        for name in results.keys() & given.keys() if given else ():
            given[name] = values_of(given[name], subject.declared[name], list(results[name].shape))
        if node.op in SETTLING and node.writes()[1] in given:
            results = node.named(ops[node.op](*ports, **keys, settled=given[node.writes()[1]]))
        for name, result in results.items():
            values[name] = rounded(result, subject.declared[name]["dtype"]) if name in subject.declared else result
        for name in spent:
            del values[name]
    return {name: values[name] for name in given or subject.document["outputs"]}


def eager(subject: Subject) -> list[Step]:
    def step(inputs: Tensors) -> Tensors:
        outputs = evaluate(subject, inputs, None, _NATIVE)
        # Its kernels choose their own strides.
        return {name: stored(outputs[name], subject.declared[name] | {"strides": None}) for name in outputs}

    return [step]


def compiled(subject: Subject) -> list[Step]:
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    torch._inductor.config.compile_threads = 1

    def step(inputs: Tensors) -> Tensors:
        outputs = evaluate(subject, inputs, torch.float32)
        return {name: stored(outputs[name], subject.spec(name)) for name in outputs}

    return [torch.compile(step, fullgraph=True, dynamic=False)]


def products_alone(subject: Subject) -> list[Step]:
    """The graph's matrix products with no bias and nothing between them: a floor, as the copy is."""
    operands: dict[int, list[tuple[Tensor, Tensor]]] = {}

    def step(inputs: Tensors) -> Tensors:
        pairs = operands.setdefault(id(inputs), [])

        def noted(a: Tensor, b: Tensor, *others: Any) -> Results:
            pairs.append((a, b))
            return FORMULAS["matmul"](a, b, *others)

        if not pairs:
            evaluate(subject, inputs, torch.float32, FORMULAS | {"matmul": noted})
        return {str(index): a @ b for index, (a, b) in enumerate(pairs)}

    return [step]
