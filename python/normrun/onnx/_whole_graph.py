"""Hands a whole model to the core, which finds its norms. A node that cannot be converted becomes an opaque op."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from .. import _core
from .._document import Json
from ..errors import BadInput
from ._builder import Array
from ._converter import OPS
from ._model import Model, op_of, tensors_read
from ._parts import convert_part
from ._views import VIEWS


class Region(NamedTuple):
    nodes: list[int]
    #: Those of its nodes that reduce, or are whole norms.
    reductions: list[int]
    #: What the rest of the model reads.
    outputs: list[str]


def _names_read(model: Model) -> set[str]:
    return {output.name for output in model.graph.output}.union(*map(tensors_read, model.nodes))


def tensors_needed(model: Model) -> list[str]:
    """The inputs and results of all nodes that might be converted, and of the norms that cannot be."""
    read, nodes = _names_read(model), [node for node in model.nodes if op_of(node) in OPS or "Norm" in node.op_type]
    return list({name: None for node in nodes for name in (*node.input, *node.output) if name and name in read})


class WholeGraph:
    def __init__(self, model: Model, values: Mapping[str, Array]) -> None:
        """`values` are those of `tensors_needed` in one run."""
        self._model, self._values = model, values
        #: By node, why it cannot be converted.
        self.refusals: dict[int, str] = {}
        self._order = model.in_order(range(len(model.nodes)))
        given = sorted(_names_read(model) - model.producers.keys() - {""})
        self._names = [*given, *model.producers]
        self._places = {name: place for place, name in enumerate(self._names)}
        self._graphs: dict[str, int] = {}
        outputs = [self._places[output.name] for output in model.graph.output]
        ops = [
            {"name": "inputs", "reads": [], "results": list(range(len(given)))},
            *map(self._op, self._order),
            {"name": "outputs", "reads": outputs, "results": []},
        ]
        tensors = [
            {"shape": values[name].shape, "dtype": values[name].dtype.name} if name in values else None
            for name in self._names
        ]
        document = {"tensors": tensors, "graphs": list(map(json.loads, self._graphs)), "ops": ops}
        self._core = _core.ForeignGraph(json.dumps(document))

    def _op(self, index: int) -> Json:
        node, results = self._model.nodes[index], list(filter(None, self._model.nodes[index].output))
        # A case has fixed sizes, so asking for one depends on nothing.
        reads = set() if node.op_type in ("Shape", "Size") else tensors_read(node) & self._places.keys()
        op: Json = {
            "name": node.op_type,
            "reads": sorted(map(self._places.__getitem__, reads)),
            "results": [self._places[name] for name in results],
        }
        if not (outputs := self._float_results(results)):
            return op
        try:
            part = convert_part(self._model, [index], outputs, self._values)
        except BadInput as error:
            self.refusals[index] = str(error)
            return op
        return op | {
            "reads": [self._places[name] for name in part.inputs.values()],
            "graph": self._graphs.setdefault(part.graph.to_json(), len(self._graphs)),
            "ports": {own: self._places[name] for own, name in (part.inputs | part.outputs).items()},
            "is_view": op_of(node) in VIEWS,
        }

    def _float_results(self, names: list[str]) -> list[str]:
        """Integers are sizes and indices, or the count of a mask's tokens that EmbedLayerNormalization also gives."""
        return [name for name in names if name in self._values and self._values[name].dtype.kind != "i"]

    def regions(self) -> list[Region]:
        def nodes_of(ops: set[int]) -> list[int]:
            return [self._order[op - 1] for op in sorted(ops)]

        return [
            Region(
                nodes_of(island.ops),
                nodes_of(set(filter(self._core.is_reduction, island.ops))),
                self._float_results([self._names[tensor] for tensor in island.outputs]),
            )
            for island in sorted(self._core.islands(), key=lambda island: min(island.group))
        ]
