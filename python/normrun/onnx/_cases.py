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
from ._files import write_tensors
from ._model import Model, Shapes, nested_nodes, op_of
from ._norms import NORMS
from ._parts import convert_part
from ._recording import draw_inputs, record
from ._whole_graph import Region, WholeGraph, tensors_needed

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
    whole = WholeGraph(model, values)
    hidden = [node for outer in model.nodes for node in nested_nodes(outer) if _is_norm(node)]
    left = [f'"{node.name}" ({node.op_type}) is inside a subgraph' for node in hidden]
    refusals = {index: refusal for index, refusal in whole.refusals.items() if _is_norm(model.nodes[index])}
    cases: dict[str, Case] = {}
    for region in whole.regions():
        try:
            case = _cut(model, region, values)
            cases.setdefault(case.graph.hash(), case).regions.append(region)
        except BadInput as error:
            refusals[region.reductions[0]] = str(error)
    for index, refusal in refusals.items():
        place = model.title(index) + ": "
        left.append(place + refusal.removeprefix("ONNX model, ").removeprefix(place))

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


def _is_norm(node: onnx.NodeProto) -> bool:
    """Whether its op is named a norm, as is one that cannot be converted and must be reported."""
    return op_of(node) in NORMS or "Norm" in node.op_type and not node.op_type.startswith("Random")


def _cut(model: Model, region: Region, values: Mapping[str, Array]) -> Case:
    graph, *sides = convert_part(model, region.nodes, region.outputs, values)
    inputs, expected = ({own: values[name] for own, name in side.items()} for side in sides)
    return Case(graph, inputs | graph.weights, expected, [])


def _write(model: Model, case: Case, root: Path, number: int) -> str:
    first = case.regions[0]
    place = next((index for index in first.reductions if _is_norm(model.nodes[index])), first.reductions[-1])
    norm = model.nodes[place]
    shape = max((array.shape for array in case.expected.values()), key=math.prod)
    kind = norm.op_type if _is_norm(norm) or "Softmax" in norm.op_type else "WrittenOutNorm"
    folder = root / f"{number:03}_{kind}_{'x'.join(map(str, shape))}"
    folder.mkdir(parents=True)
    case.graph.save(folder / "graph.json")
    write_tensors(folder / "inputs.safetensors", case.inputs)
    write_tensors(folder / "expected.safetensors", case.expected)
    spec: dict[str, object] = {"doc": f"From {Path(model.source).name}, around {model.title(place)}."}
    dtypes = {array.dtype.name for array in (case.inputs | case.expected).values()}
    if tolerance := max(_TOLERANCES.get(dtype, 0) for dtype in dtypes):
        spec |= {"rtol": tolerance, "atol": tolerance / 4}
    (folder / "case.json").write_text(json.dumps(spec, indent=1) + "\n")
    return f"{folder}: {len(case.regions)} x {' '.join(model.nodes[index].op_type for index in first.nodes)}"
