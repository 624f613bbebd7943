"""A graph to be timed, with its sizes fixed and its ports named."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

Json: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, Tensor]
#: Runs a graph once. Its result holds the outputs.
Step: TypeAlias = Callable[[Tensors], Any]

_ALIASES = {"dln": "layernorm_backward", "dbn": "batchnorm_backward", "din": "instancenorm_backward"}


class NoFigure(Exception):
    """Why a peer cannot run a graph."""


@dataclasses.dataclass
class Node:
    op: str
    #: By port or, as the file has them, in port order.
    inputs: Mapping[str, str | float] | list[str | float]
    outputs: Mapping[str, str] | list[str]
    attributes: Json

    def arguments(self, convert: Callable[[Any], Any]) -> tuple[list[Any], Json]:
        if isinstance(self.inputs, list):
            return [convert(value) for value in self.inputs], dict(self.attributes)
        return [], {port: convert(value) for port, value in self.inputs.items()} | self.attributes

    def reads(self) -> list[str]:
        ports = self.inputs if isinstance(self.inputs, list) else self.inputs.values()
        return [port for port in ports if isinstance(port, str)]

    def writes(self) -> list[str]:
        return self.outputs if isinstance(self.outputs, list) else list(self.outputs.values())

    def named(self, results: Mapping[str, Any]) -> Json:
        """Takes results by port and in port order, and gives them by the names of their tensors."""
        if isinstance(self.outputs, list):
            return dict(zip(self.outputs, results.values(), strict=False))
        return {name: results[port] for port, name in self.outputs.items()}


def rounded(tensor: Tensor, dtype_name: str) -> Tensor:
    """A bit is a bool. float4 and E8M0, which torch.compile cannot compute with, stay in float32."""
    if dtype_name == "float8_e8m0fnu":
        return tensor.float()  # Only a quantize gives it, as a power of two.
    if dtype_name == "float4_e2m1fn":
        size = tensor.abs()
        step = torch.where(size < 2, 0.5, torch.where(size < 4, 1, 2))
        return ((tensor / step).round() * step).clamp(-6, 6).float()
    dtype = getattr(torch, "bool" if dtype_name == "bit" else dtype_name)
    if tensor.dtype == dtype:
        return tensor
    if dtype == torch.int8:
        tensor = tensor.round().clamp(-128, 127)
    elif dtype_name.startswith("float8"):
        tensor = tensor.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
    return tensor.to(dtype)


class Subject:
    """Its nodes must stand in an order in which they can run."""

    def __init__(self, name: str, document: Json, device: str) -> None:
        self.name = name
        self.device = device
        self.document = document
        self.declared: Json = document.get("intermediates", {}) | document["outputs"]
        self.nodes = [self._node(dict(node)) for node in document["nodes"]]
        last_reads = {name: index for index, node in enumerate(self.nodes) for name in node.reads()}
        #: For each node, the undeclared tensors that no later node reads.
        self.spent = [
            [name for name, last in last_reads.items() if last == index and name not in self.declared]
            for index in range(len(self.nodes))
        ]

    def shape(self, sizes: list[int | str]) -> list[int]:
        return [self.document["symbols"][size] if isinstance(size, str) else size for size in sizes]

    def spec(self, name: str) -> Json:
        """Of an input or an output, with numbers for its strides."""
        spec: Json = (self.document["inputs"] | self.declared)[name]
        return spec | {"strides": [self._stride(stride) for stride in spec["strides"]]} if "strides" in spec else spec

    def updated_by(self, node: Node) -> str | None:
        """The input that a scatter or a concat changes a part of."""
        spec = self.document["outputs"].get(node.writes()[0], {}) if node.op in ("scatter", "concat") else {}
        return spec.get("updates")

    def slices_of(self, name: str | None) -> dict[str, Node]:
        return {node.writes()[0]: node for node in self.nodes if node.op == "slice" and node.reads()[0] == name}

    def _stride(self, stride: Any) -> int:
        if isinstance(stride, dict):
            return -(-self._stride(stride["round_up"]) // int(stride["multiple"])) * int(stride["multiple"])
        return math.prod(map(self._stride, stride)) if isinstance(stride, list) else self.shape([stride])[0]

    def _node(self, keys: Json) -> Node:
        op, inputs, outputs = keys.pop("op"), keys.pop("inputs"), keys.pop("outputs")
        if "shape" in keys:
            keys["shape"] = self.shape(keys["shape"])
        return Node(_ALIASES.get(op) or op, inputs, outputs, keys)
