"""Replaces the norm layers of a PyTorch model with normrun graphs. It is an example to copy, not an API.

    model = replace_norms(model)

The layers keep their parameters and buffers, so checkpoints and optimizers work as before.
"""

import functools
from collections.abc import Sequence
from typing import Any

import normrun
import normrun.torch
import torch
from torch import Tensor, nn


@functools.cache
def norm_function(
    op: str,
    shape: tuple[int, ...],
    layout: str,
    dtype: torch.dtype,
    parameters: tuple[tuple[str, torch.dtype], ...],
    keys: tuple[tuple[str, Any], ...],
) -> normrun.torch.Function:
    """One op on x of [batch, *shape], with the same number of parameters as x has along its second axis."""
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("batch", 1), *shape], dtype, layout=layout)
    ports = {name: graph.input(name, shape[:1], own_dtype) for name, own_dtype in parameters}
    results = getattr(graph, op)(x, **ports, **dict(keys))
    graph.output("y", getattr(results, "y", results), dtype)
    for name, own_dtype in parameters:
        if name.startswith("running_"):
            graph.output("next_" + name, getattr(results, "next_" + name), own_dtype, updates=ports[name])
    return normrun.torch.Function(graph)


class Replaced(nn.Module):
    """Each layer remembers its functions, which torch.compile can then look up. So run it once before compiling."""

    functions: dict[Sequence[Any], normrun.torch.Function]

    def apply_op(self, op: str, x: Tensor, keys: dict[str, Any], **given: Tensor | None) -> Tensor:
        parameters = {name: tensor.view(-1) for name, tensor in given.items() if tensor is not None}
        layout = "channels_last" if x.dim() > 2 and x.stride(1) == 1 else "contiguous"
        dtypes = tuple((name, tensor.dtype) for name, tensor in parameters.items())
        key = op, tuple(x.shape[1:]), layout, x.dtype, dtypes, tuple(keys.items())
        if key not in self.functions:
            self.functions[key] = norm_function(*key)
        return self.functions[key](x=x, **parameters)["y"]


class LayerNorm(Replaced, nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(-len(self.normalized_shape))
        keys = {"epsilon": self.eps}
        return self.apply_op(
            "layernorm", rows.reshape(-1, rows.shape[-1]), keys, scale=self.weight, bias=self.bias
        ).view(x.shape)


class GroupNorm(Replaced, nn.GroupNorm):
    def forward(self, x: Tensor) -> Tensor:
        return self.apply_op(
            "groupnorm", x, {"epsilon": self.eps, "groups": self.num_groups}, scale=self.weight, bias=self.bias
        )


class BatchNorm2d(Replaced, nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        affine = {"scale": self.weight, "bias": self.bias}
        if not self.training:
            return self.apply_op(
                "batchnorm_inference",
                x,
                {"epsilon": self.eps},
                mean=self.running_mean,
                variance=self.running_var,
                **affine,
            )
        self.num_batches_tracked.add_(1)
        keys = {"epsilon": self.eps, "momentum": self.momentum}
        return self.apply_op(
            "batchnorm", x, keys, running_mean=self.running_mean, running_variance=self.running_var, **affine
        )


def replace_norms(model: nn.Module) -> nn.Module:
    """Changes the model in place, and returns it."""
    replacements = {nn.LayerNorm: LayerNorm, nn.GroupNorm: GroupNorm, nn.BatchNorm2d: BatchNorm2d}
    for layer in model.modules():
        has_usual_statistics = getattr(layer, "track_running_stats", True) and getattr(layer, "momentum", 0) is not None
        if type(layer) in replacements and has_usual_statistics:
            layer.__class__ = replacements[type(layer)]
            layer.functions = {}
    return model
