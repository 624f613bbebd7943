"""Converts a few of a model's nodes by themselves, with the values that a run of the model gave their inputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx

from .._graph import Graph
from ..errors import BadInput
from ._builder import Array
from ._converter import convert
from ._model import Model


class Part(NamedTuple):
    graph: Graph
    #: By the graph's names for its inputs and outputs, the model's.
    inputs: dict[str, str]
    outputs: dict[str, str]


def _is_setting(array: Array) -> bool:
    """Such as an epsilon, a shape or axes, which the conversion must know."""
    return array.ndim == 0 or array.dtype.kind == "i" and array.ndim == 1 and array.size <= 8


def convert_part(model: Model, nodes: Sequence[int], outputs: Sequence[str], values: Mapping[str, Array]) -> Part:
    """Tensors are named by their places, so that parts which differ only in their weights give one graph."""
    names = {"": ""} | {name: f"output_{number}" for number, name in enumerate(outputs)}
    produced = {name for index in nodes for name in model.nodes[index].output}
    part = onnx.GraphProto()
    inputs: dict[str, str] = {}
    for index in nodes:
        node = part.node.add()
        node.CopyFrom(model.nodes[index])
        for port, name in enumerate(node.input):
            if name and name not in produced:
                if name not in values:
                    raise BadInput(f'"{name}" is no tensor')
                if _is_setting(values[name]):
                    node.input[port] = f"constant_{len(part.initializer)}"
                    part.initializer.append(onnx.numpy_helper.from_array(values[name], node.input[port]))
                    continue
                inputs[names.setdefault(name, f"input_{len(inputs)}")] = name
            node.input[port] = names[name]
        node.output[:] = [names.setdefault(name, f"value_{len(names)}") for name in node.output]
    for own, name in inputs.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(values[name].dtype)
        part.input.append(onnx.helper.make_tensor_value_info(own, element_type, values[name].shape))
    part.output.extend(onnx.ValueInfoProto(name=names[name]) for name in outputs)
    graph = convert(onnx.helper.make_model(part, opset_imports=model.proto.opset_import))
    return Part(graph, inputs, {names[name]: name for name in outputs})
