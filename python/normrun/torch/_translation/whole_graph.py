"""Hands a whole FX graph to the core. A node that has no translation becomes an opaque op."""

import contextlib
import json
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ... import _core
from ..._document import Json, dtype_name
from .._private import mutates
from .aten import Kind, kind_of, op_of
from .fx import Idiom, is_view, tensor_of, value_of
from .translate import translate
from .writer import Unsupported, hint


def _calls(graph: Graph, idioms: Sequence[Idiom]) -> Iterator[tuple[Node, list[Node]]]:
    """Each call with the nodes of its results. One that cuts a tensor into views comes once for each piece."""
    owners = {node: idiom for idiom in idioms for node in idiom.nodes}
    for node in graph.nodes:
        if node in owners:
            yield from [(owners[node], [node])] * (node is owners[node].nodes[-1])
            continue
        has_several = kind_of(node) is not None and isinstance(value_of(node), tuple | list)
        if node.target is operator.getitem and kind_of(node) is not None:
            continue
        if not has_several:
            yield node, [node]
        elif kind_of(node) is Kind.VIEW:
            yield from ((node, [piece]) for piece in node.users)
        elif node.users:
            yield node, list(node.users)


class WholeGraph:
    def __init__(
        self,
        graph: Graph,
        layout_of: Callable[[Node], Json],
        is_inlined: Callable[[Node], bool] = lambda node: False,
        idioms: Sequence[Idiom] = (),
    ) -> None:
        """`layout_of` gives a tensor's `order` and `is_image`. `is_inlined` says which ops cost the host no kernel."""
        #: The core's tensors are numbered as these nodes.
        self.nodes: list[Node] = list(graph.nodes)
        #: The core's ops are numbered as these calls, each with the nodes of its results.
        self.calls = list(_calls(graph, idioms))
        self.places = {node: place for place, node in enumerate(self.nodes)}
        self._symbols: dict[Any, str] = {}
        self._graphs: dict[str, int] = {}
        ops = [self._op(call, results) | {"is_inlined": is_inlined(call)} for call, results in self.calls]
        tensors = [self._tensor(node, layout_of) for node in self.nodes]
        document = {"tensors": tensors, "graphs": list(map(json.loads, self._graphs)), "ops": ops}
        self.core = _core.ForeignGraph(json.dumps(document))

    @staticmethod
    def _tensor(node: Node, layout_of: Callable[[Node], Json]) -> Json | None:
        tensor = value_of(node)
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and not tensor.is_nested:
            with contextlib.suppress(Unsupported):
                sizes = {"shape": list(map(hint, tensor.shape)), "strides": list(map(hint, tensor.stride()))}
                return sizes | {"dtype": dtype_name(tensor.dtype)} | layout_of(node)
        return None

    def _op(self, call: Node, results: list[Node]) -> Json:
        op: Json = {
            "name": str(op_of(call)),
            "reads": [self.places[operand] for operand in call.all_input_nodes],
            "results": [self.places[result] for result in results],
            "is_view": is_view(call),
            "mutates": mutates(call),
        }
        if kind_of(call) is None:
            return op
        try:
            document, ports = translate(call, results, self._symbols)
        except Unsupported as refusal:
            return op | {"refusal": str(refusal)}
        return op | {
            "graph": self._graphs.setdefault(json.dumps(document), len(self._graphs)),
            "ports": {name: self.places[node] for name, node in ports.items()},
            "is_standalone": kind_of(call) is Kind.STANDALONE,
            "device": str(tensor_of(results[0]).device),
        }
