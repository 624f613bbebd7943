"""Nodes on constants and shapes, evaluated at conversion time."""

import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ._builder import Array, Value
from ._errors import Unsupported
from ._model import op_of
from ._symbols import Symbols

#: The ops that only select or multiply, and so keep a stand-in's meaning: in all their inputs, or only in the first.
_KEEP_FACTORS = {"Cast", "CastLike", "Concat", "Div", "Identity", "Mul", "Where"}
_KEEP_FACTORS_OF_FIRST = {"Expand", "Gather", "ReduceProd", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze"}


def can_fold(node: onnx.NodeProto) -> bool:
    """Whether it is a standard op that makes tensors from its inputs alone."""
    others = "Random", "Bernoulli", "Multinomial", "Dropout", "If", "Loop", "Scan", "Optional"
    return onnx.defs.has(op_of(node)) and not node.op_type.startswith(others) and "Sequence" not in node.op_type


def fold(node: onnx.NodeProto, inputs: Mapping[str, Value], symbols: Symbols, opset: int) -> list[Value] | None:
    """The results of a node whose inputs are constants, or None where symbolic sizes keep them from being known."""
    arrays = {name: np.asarray(value.constant) for name, value in inputs.items()}
    symbolic = {name for name, value in inputs.items() if value.is_symbolic}
    # PyTorch's exporter looks for -1 in a shape this way.
    seeks_negative = node.op_type == "Equal" and any((array < 0).all() for array in arrays.values())
    if not symbolic or seeks_negative:
        return [Value.of(result, name) for name, result in _evaluate(node, arrays, opset).items()]
    keeps_first = node.op_type in _KEEP_FACTORS_OF_FIRST and symbolic.isdisjoint(node.input[1:])
    # Exporters add the length of a cache that is absent, which is 0.
    adds_zero = node.op_type in ("Add", "Sub") and any(
        not arrays[name].any() for name in node.input[node.op_type == "Sub" :]
    )
    if not keeps_first and not adds_zero and node.op_type not in _KEEP_FACTORS:
        return None
    if node.op_type == "Div" and np.any(arrays[node.input[0]] % arrays[node.input[1]]):
        return None
    with np.errstate(over="ignore"):
        results = _evaluate(node, arrays, opset)
    if any(result.dtype.kind != "i" for result in results.values()):
        return None
    if node.op_type in ("Cast", "CastLike", "Mul", "ReduceProd"):
        factors = [arrays[name] for name in node.input[: 2 if node.op_type == "Mul" else 1]]
        largest = [max(map(abs, array.ravel().tolist())) for array in factors]
        bound = math.prod(factors[0].ravel().tolist() if node.op_type == "ReduceProd" else largest)
        if abs(bound) > np.iinfo(results[node.output[0]].dtype).max:
            raise Unsupported("it multiplies too many symbolic sizes; give some of them a number")
    return [Value.of_sizes(result, name, symbols) for name, result in results.items()]


def _evaluate(node: onnx.NodeProto, inputs: dict[str, Array], opset: int) -> dict[str, Array]:
    # Given a lone node, the evaluator would take the newest opset.
    given, wanted = ([onnx.ValueInfoProto(name=name) for name in side] for side in (inputs, node.output))
    graph = onnx.GraphProto(node=[node], input=given, output=wanted)
    try:
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, inputs)
    except RuntimeError as error:
        raise Unsupported(f"it cannot be evaluated on its constants ({error})") from None
    return {name: np.asarray(result) for name, result in zip(node.output, results, strict=False)}
