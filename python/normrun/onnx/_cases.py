"""Writes a model's norm regions as corpus cases."""

import dataclasses
import json
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import onnx

from .._graph import Graph
from ..errors import BadInput
from ._builder import Array
from ._converter import convert
from ._files import write_tensors
from ._model import Model, Shapes, nested_nodes, op_of
from ._recording import draw_inputs, record
from ._regions import Region, RegionFinder, is_norm, tensors_needed

#: ONNX Runtime rounds after each op and normrun once, so their results lie a few of these dtypes' steps apart.
_TOLERANCES = {"float16": 2**-8, "bfloat16": 2**-5}


@dataclasses.dataclass
class Case:
    graph: Graph
    inputs: dict[str, Array]
    expected: dict[str, Array]
    regions: list[Region]


def write_cases(file: Path, folder: Path, shapes: Shapes, given: Mapping[str, Array]) -> list[str]:
    """Gives the lines of a report: the cases, and what stayed behind."""
    if folder.exists() and any(folder.iterdir()):
        raise BadInput(f"{folder}: it is not empty, and cases of another model would mix with these")
    model = Model(file, with_external_data=False)
    values = record(model, draw_inputs(model, shapes, given), tensors_needed(model))
    cases: dict[str, Case] = {}
    hidden = [node for outer in model.nodes for node in nested_nodes(outer) if is_norm(node)]
    left = [f'"{node.name}" ({node.op_type}) is inside a subgraph' for node in hidden]
    for region in RegionFinder(model, values).regions():
        try:
            case = _cut(model, region, values)
            cases.setdefault(case.graph.hash(), case).regions.append(region)
        except BadInput as error:
            place = model.title(region.norm) + ": "
            left.append(place + str(error).removeprefix("ONNX model, ").removeprefix(place))

    lines = [_write(model, case, folder, number) for number, case in enumerate(cases.values())]
    regions = [region for case in cases.values() for region in case.regions]
    covered = {index for region in regions for index in region.nodes}
    others = Counter(op_of(node) for index, node in enumerate(model.nodes) if index not in covered)
    return [
        *lines,
        f"{len(cases)} cases hold {len(regions)} norms; {len(left)} norms stayed behind",
        *(f"  {reason}" for reason in left),
        "nodes in no case: " + (", ".join(f"{count} {op}" for op, count in others.most_common()) or "none"),
    ]


def _cut(model: Model, region: Region, values: Mapping[str, Array]) -> Case:
    """Tensors are named by their places, so that regions which differ only in their weights give one graph."""
    names = {"": ""} | {name: f"output_{number}" for number, name in enumerate(region.outputs)}
    produced = {name for index in region.nodes for name in model.nodes[index].output}
    part = onnx.GraphProto()
    inputs: dict[str, Array] = {}
    for index in region.nodes:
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
                inputs[names.setdefault(name, f"input_{len(inputs)}")] = values[name]
            node.input[port] = names[name]
        node.output[:] = [names.setdefault(name, f"value_{len(names)}") for name in node.output]
    for name, array in inputs.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        part.input.append(onnx.helper.make_tensor_value_info(name, element_type, array.shape))
    part.output.extend(onnx.ValueInfoProto(name=names[name]) for name in region.outputs)
    graph = convert(onnx.helper.make_model(part, opset_imports=model.proto.opset_import))
    return Case(graph, inputs | graph.weights, {names[name]: values[name] for name in region.outputs}, [])


def _is_setting(array: Array) -> bool:
    """Such as an epsilon, a shape or axes, which the conversion must know."""
    return array.ndim == 0 or array.dtype.kind == "i" and array.ndim == 1 and array.size <= 8


def _write(model: Model, case: Case, root: Path, number: int) -> str:
    first = case.regions[0]
    norm = model.nodes[first.norm]
    shape = max((array.shape for array in case.expected.values()), key=math.prod)
    kind = norm.op_type if is_norm(norm) else "WrittenOutNorm"
    folder = root / f"{number:03}_{kind}_{'x'.join(map(str, shape))}"
    folder.mkdir(parents=True)
    case.graph.save(folder / "graph.json")
    write_tensors(folder / "inputs.safetensors", case.inputs)
    write_tensors(folder / "expected.safetensors", case.expected)
    spec: dict[str, object] = {"doc": f"From {Path(model.source).name}, around {model.title(first.norm)}."}
    dtypes = {array.dtype.name for array in (case.inputs | case.expected).values()}
    if tolerance := max(_TOLERANCES.get(dtype, 0) for dtype in dtypes):
        spec |= {"rtol": tolerance, "atol": tolerance / 4}
    (folder / "case.json").write_text(json.dumps(spec, indent=1) + "\n")
    return f"{folder}: {len(case.regions)} x {' '.join(model.nodes[index].op_type for index in first.nodes)}"
