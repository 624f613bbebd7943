"""The activations that a norm layer can fuse."""

from typing import NamedTuple, TypeAlias

import torch
from torch import nn
from torch.nn import functional

from .._document import Tensor
from .._graph import Graph
from ..errors import BadInput

_NAMES = {
    nn.ReLU: "relu",
    nn.ReLU6: "relu6",
    nn.LeakyReLU: "leaky_relu",
    nn.GELU: "gelu",
    nn.SiLU: "silu",
    nn.Hardswish: "hardswish",
    nn.Sigmoid: "sigmoid",
    nn.Tanh: "tanh",
}


class Activation(NamedTuple):
    """PyTorch and normrun agree on the names, and on those of the attributes."""

    name: str
    attributes: tuple[tuple[str, float | str], ...] = ()

    def in_torch(self, x: torch.Tensor) -> torch.Tensor:
        return getattr(functional, self.name)(x, **dict(self.attributes))

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        y: Tensor = (
            graph.clamp(x, 0, 6) if self.name == "relu6" else getattr(graph, self.name)(x, **dict(self.attributes))
        )
        return y

    def backward(self, graph: Graph, dy: Tensor, x: Tensor) -> Tensor:
        if self.name == "relu6":
            return graph.where(graph.ge(x, 6), 0, graph.relu_backward(dy, x))
        dx: Tensor = getattr(graph, self.name + "_backward")(dy, x, **dict(self.attributes))
        return dx


ActivationLike: TypeAlias = "str | nn.Module | Activation | None"


def of_module(module: nn.Module) -> Activation | None:
    """None for any other module, a subclass included."""
    if type(module) is nn.LeakyReLU:
        return Activation("leaky_relu", (("negative_slope", module.negative_slope),))
    if type(module) is nn.GELU:
        return Activation("gelu", (("approximate", module.approximate),))
    return Activation(_NAMES[type(module)]) if type(module) in _NAMES else None


def as_activation(given: ActivationLike) -> Activation | None:
    if given is None or isinstance(given, Activation):
        return given
    if isinstance(given, str) and given in _NAMES.values():
        return Activation(given)
    if isinstance(given, nn.Module) and (activation := of_module(given)):
        return activation
    raise BadInput(f"activation: expected one of {', '.join(_NAMES.values())}, or its torch.nn module; found {given!r}")
