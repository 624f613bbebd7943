"""Finds each norm of a model, with the pointwise work around it that a plan would fuse."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping

import onnx

from ._builder import DTYPES, FLOATS, Array
from ._model import Model, op_of, tensors_read
from ._norms import NORMS
from ._pointwise import POINTWISE
from ._rotary import ROTARY
from ._views import VIEWS

_NEIGHBOURS = {*POINTWISE, *ROTARY, *VIEWS, "Concat", "Expand"}
_SUMS = {"ReduceMean", "ReduceSum"}
_SUMS_OF_SQUARES = {"ReduceL2", "ReduceSumSquare"}


def is_norm(node: onnx.NodeProto) -> bool:
    """Also one that cannot be converted, so that it is reported."""
    return op_of(node) in NORMS or "Norm" in node.op_type and not node.op_type.startswith("Random")


def tensors_needed(model: Model) -> list[str]:
    """Those of all nodes that might be part of a region."""
    ops = _NEIGHBOURS | _SUMS | _SUMS_OF_SQUARES
    nodes = [node for node in model.nodes if op_of(node) in ops or is_norm(node)]
    read = {output.name for output in model.graph.output}.union(*map(tensors_read, model.nodes))
    return list({name: None for node in nodes for name in (*node.input, *node.output) if name and name in read})


@dataclasses.dataclass
class Region:
    #: The norm's node or, where it is written out, that which sums its squares.
    norm: int
    nodes: list[int]
    #: What the rest of the model reads.
    outputs: list[str]


class RegionFinder:
    def __init__(self, model: Model, values: Mapping[str, Array]) -> None:
        """`values` are those of `tensors_needed` in one run."""
        self._model = model
        self._values = values
        self._order = model.in_order(range(len(model.nodes)))
        self._readers: defaultdict[str, set[int | None]] = defaultdict(set)
        for index, node in enumerate(model.nodes):
            for name in tensors_read(node) if node.op_type not in ("Shape", "Size") else set():
                self._readers[name].add(index)
        for output in model.graph.output:
            self._readers[output.name].add(None)
        self._cores = {index: core for index in self._order if (core := self._core(index))}
        self._taken = set().union(*self._cores.values())

    def regions(self) -> Iterator[Region]:
        for norm, core in self._cores.items():
            node = self._model.nodes[norm]
            # A region works on tensors as large as the norm's, and on its statistics if it is written out.
            sizes = {self._size(node.input[0]), self._size(node.output[0])}
            members = self._with_epilogue(self._with_prologue(core, sizes), sizes)
            nodes = [index for index in self._order if index in members]
            produced = [name for index in nodes for name in self._model.nodes[index].output if name]
            read = [name for name in produced if self._readers[name] - members]
            # EmbedLayerNormalization also counts a mask's tokens, and no output can be a computed integer.
            yield Region(norm, nodes, [name for name in read if self._values[name].dtype.kind != "i"])

    def _size(self, name: str) -> int | None:
        return self._values[name].size if name in self._values else None

    def _core(self, index: int) -> set[int]:
        node = self._model.nodes[index]
        if not any(name in self._values for name in node.output):
            return set()
        if is_norm(node) or op_of(node) in _SUMS_OF_SQUARES:
            return {index}
        source = self._model.producers.get(node.input[0]) if op_of(node) in _SUMS else None
        return {source, index} if source is not None and self._is_square(self._model.nodes[source]) else set()

    def _is_square(self, node: onnx.NodeProto) -> bool:
        if op_of(node) == "Pow":
            return bool((self._values[node.input[1]] == 2).all())
        return op_of(node) == "Mul" and node.input[0] == node.input[1]

    def _take(self, index: int, ops: set[str], sizes: set[int | None]) -> bool:
        node = self._model.nodes[index]
        if index in self._taken or op_of(node) not in ops or self._size(node.output[0]) not in sizes - {None}:
            return False
        dtypes = {self._values[name].dtype.name for name in node.input if name in self._values}
        if self._values[node.output[0]].dtype.name not in (*FLOATS, "bool") or not dtypes <= set(DTYPES):
            return False
        self._taken.add(index)
        return True

    def _with_prologue(self, core: set[int], sizes: set[int | None]) -> set[int]:
        members = list(core)
        for index in members:
            for name in self._model.nodes[index].input:
                source = self._model.producers.get(name)
                if source is not None and self._take(source, _NEIGHBOURS | _SUMS, sizes):
                    members.append(source)
        return set(members)

    def _with_epilogue(self, members: set[int], sizes: set[int | None]) -> set[int]:
        inside: set[str] = set()
        # What other nodes compute from the region's results. A node that reads it can only run after the region.
        later: set[str] = set()
        for index in self._order:
            node = self._model.nodes[index]
            follows, is_late = not inside.isdisjoint(node.input), not later.isdisjoint(node.input)
            if index in members or follows and not is_late and self._take(index, _NEIGHBOURS, sizes):
                members.add(index)
                inside.update(filter(None, node.output))
            elif (follows or is_late) and node.op_type not in ("Shape", "Size"):
                later.update(filter(None, node.output))
        return members
