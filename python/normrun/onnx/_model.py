"""Opens an ONNX model, and puts its nodes in order."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from .._document import FilePath, Shape
from ..errors import BadInput

Shapes: TypeAlias = Mapping[str, Shape]

_STANDARD_DOMAINS = ("", "ai.onnx")


def op_of(node: onnx.NodeProto) -> str:
    return str(node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}")


def nested_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Those of its branches or its body, at any depth."""
    for inner in (inner for attribute in node.attribute for inner in attribute.g.node):
        yield inner
        yield from nested_nodes(inner)


def tensors_read(node: onnx.NodeProto) -> set[str]:
    return {name for reader in (node, *nested_nodes(node)) for name in reader.input}


class Model:
    def __init__(self, model: onnx.ModelProto | FilePath, with_external_data: bool = True) -> None:
        self.source = "ONNX model"
        if not isinstance(model, onnx.ModelProto):
            self.source = os.fspath(model)
            try:
                model = onnx.load(self.source, load_external_data=with_external_data)
            except (OSError, DecodeError, onnx.checker.ValidationError) as error:
                raise BadInput(f"{self.source}: cannot be read as an ONNX model: {error}") from None
        if not model.graph.output:
            raise BadInput(f"{self.source}: it has no outputs, so it is empty or no ONNX model")
        self.proto = onnx.inliner.inline_local_functions(model) if model.functions else model
        self.graph = self.proto.graph
        self.nodes = list(self.graph.node)
        self.opsets = {entry.domain or "ai.onnx": entry.version for entry in self.proto.opset_import}
        self.opset = self.opsets.get("ai.onnx", 1)
        self.producers = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        initializers = {tensor.name for tensor in self.graph.initializer}
        #: Those that the caller must give.
        self.inputs = {given.name: given for given in self.graph.input if given.name not in initializers}

    def title(self, index: int) -> str:
        node = self.nodes[index]
        return f'node "{node.name}" ({node.op_type})' if node.name else f"node {index} ({node.op_type})"

    def in_order(self, wanted: Iterable[int]) -> list[int]:
        """These nodes and all that they need, each after what it reads."""
        done: dict[int, None] = {}
        for first in wanted:
            path = {first: iter(self.nodes[first].input)}
            while path:
                index, inputs = next(reversed(path.items()))
                sources = (self.producers[name] for name in inputs if name in self.producers)
                source = next((source for source in sources if source not in done), None)
                if source in path:
                    raise BadInput(f"{self.source}, {self.title(index)}: it lies on a cycle")
                if source is None:
                    done[path.popitem()[0]] = None
                else:
                    path[source] = iter(self.nodes[source].input)
        return list(done)

    def input_shapes(self, given: Shapes) -> tuple[dict[str, Sequence[int | str]], dict[str, int]]:
        """Each input's shape, and the sizes that the `given` shapes lend to the model's symbols."""
        for name in given.keys() - self.inputs.keys():
            raise BadInput(f'{self.source}: unknown input "{name}"; the inputs are {", ".join(self.inputs)}')
        shapes: dict[str, Sequence[int | str]] = {}
        sizes: dict[str, int] = {}
        for name, described in self.inputs.items():
            place, tensor = f'{self.source}, input "{name}"', described.type.tensor_type
            if not described.type.HasField("tensor_type"):
                raise BadInput(f"{place}: it is no tensor")
            if not tensor.HasField("shape") and name not in given:
                raise BadInput(f"{place}: its shape is unknown; give it with shapes= or --shape")
            declared = [
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else dim.dim_param or f"{name}_size_{axis}"
                for axis, dim in enumerate(tensor.shape.dim)
            ]
            shape = shapes[name] = list(given.get(name, declared))
            fits = all(isinstance(size, str) or size >= 0 for size in shape)
            for own, size in zip(declared, shape, strict=False):
                if isinstance(size, str):
                    fits = fits and isinstance(own, str)
                else:
                    fits = fits and size == (sizes.setdefault(own, size) if isinstance(own, str) else own)
            if not fits or tensor.HasField("shape") and len(shape) != len(declared):
                raise BadInput(f"{place}: the shape {shape} does not fit {declared}, or the other shapes given")
        return shapes, sizes
