"""A graph as a function of lists of tensors and numbers, with its shapes and its derivatives."""

import dataclasses
import functools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ... import _core
from ..._arrays import torch_dtype
from ..._call import TensorSpec
from ..._document import Json, dtype_name
from ..._graph import Graph
from ..._log import warnings_as_info
from ..._plan import Plan, Request, compile
from ..._storage import array_dtypes, round_up, tensor_geometries
from ...errors import BadInput
from .handles import DIGEST_LENGTH, handle_of, text_of
from .ranks import group_of_several, has_collectives, join_group
from .rewrite import fresh_name, renamed, tensor_names
from .symbols import sizes_from_shapes

#: Enough for the sizes at which the layers of one model meet one graph. Exact sizes give the best kernels.
EXACT_SIZES = 8


class Derivative(NamedTuple):
    step: "Step"
    #: For each of its tensors, the place among the inputs and then the output gradients of the original.
    sources: list[int]
    #: For each of its numbers, the place among the original's.
    scalars: list[int]
    #: For each input of the original, the place of its gradient among the results.
    places: list[int | None]


def _stride_at(stride: Any, sizes: dict[str, Any]) -> Any:
    if isinstance(stride, list):
        return math.prod(_stride_at(factor, sizes) for factor in stride)
    if isinstance(stride, dict):
        return round_up(_stride_at(stride["round_up"], sizes), stride["multiple"])
    return sizes[stride] if isinstance(stride, str) else stride


class Step:
    def __init__(self, handle: str) -> None:
        self.handle = handle
        settings = json.loads(text_of(handle))
        self.document: Json = settings.pop("graph")
        self._settings = settings | {"dims": {name: tuple(sizes) for name, sizes in settings["dims"].items()}}
        self.plan = self._make_plan()
        #: By the size of the process group, and by device.
        self._plans_on_ranks: dict[tuple[int, Any], Plan] = {}
        specs = [TensorSpec(*fields) for fields in self.plan._source.tensors()]
        self.inputs = [spec.name for spec in specs if spec.is_input and not spec.host]
        self.scalars = sorted(spec.name for spec in specs if spec.host)
        self.outputs = [spec.name for spec in specs if not spec.is_input]
        self.dtypes = {spec.name: torch_dtype(spec.dtype) for spec in specs}
        #: By output, the input that it is written into.
        self.updates = {spec.name: spec.updates for spec in specs if spec.updates}
        self.names = self.inputs + self.scalars
        self._derivatives: dict[tuple[tuple[bool, ...], tuple[bool, ...]], Derivative] = {}
        #: Takes the inputs by name, and gives the outputs in their order.
        self.run_named = self._run_on_ranks if has_collectives(self.document) else self.plan._run

    def _make_plan(self) -> Plan:
        plan = compile(self.document, dims=self._settings["dims"])
        plan._request = dataclasses.replace(plan._request, exact_sizes=self._settings["exact_sizes"])
        return plan

    def _run_on_ranks(self, arrays: dict[str, Any]) -> dict[str, Any]:
        if (group := group_of_several(self._settings["group"])) is None:
            return self.plan._run(arrays)
        key = group.size(), arrays[self.inputs[0]].device
        if key not in self._plans_on_ranks:
            self._plans_on_ranks[key] = join_group(self._make_plan(), self._settings["group"], *key)
        return self._plans_on_ranks[key]._run(arrays)

    def named(self, tensors: Sequence[Tensor], scalars: Sequence[float]) -> dict[str, Any]:
        return dict(zip(self.names, (*tensors, *self.typed(scalars)), strict=True))

    def typed(self, scalars: Sequence[float]) -> list[int | float]:
        """The host scalars in the types that the plan takes without a conversion."""
        return [self.plan._scalars[name](value) for name, value in zip(self.scalars, scalars, strict=True)]

    def run(self, tensors: Sequence[Tensor], scalars: Sequence[float]) -> list[Tensor]:
        return list(self.run_named(self.named(tensors, scalars)).values())

    @functools.cached_property
    def symbolic_outputs(self) -> tuple[dict[str, Any], list[str]]:
        return self.plan._source.symbolic_outputs()

    def empty_results(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """For fake tensors. Their sizes may be symbolic, and stay so wherever the graph serves every size.

        An output that updates an input gets none.
        """
        sizes = (self.document.get("symbols") or {}) | self._sizes_of(tensors)
        outputs, fixed = self.symbolic_outputs
        if fixed:
            # int() makes torch.compile guard on a size that the shapes have built in.
            symbols = self.document["symbols"] | {name: int(sizes[name]) for name in fixed}
            text = json.dumps(self.document | {"symbols": symbols})
            outputs, _ = Request(text.encode(), "graph").open().symbolic_outputs()

        def evaluate(products: list[tuple[int, list[str]]]) -> list[Any]:
            return [math.prod((sizes[name] for name in names), start=factor) for factor, names in products]

        def empty(name: str) -> Tensor:
            shape, strides = map(evaluate, outputs[name])
            if declared := self.document["outputs"][name].get("strides"):
                strides = [_stride_at(stride, sizes) for stride in declared]
            geometry = self.plan._storages[name].array_geometry(shape, strides)
            return tensors[0].new_empty_strided(*geometry, dtype=self.dtypes[name])

        return [empty(name) for name in self.outputs if name not in self.updates]

    def _sizes_of(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        arrays = {}
        for name, tensor in zip(self.inputs, tensors, strict=True):
            if dtype_name(tensor.dtype) not in array_dtypes(self.plan._dtypes[name]):
                raise BadInput(f'input "{name}": its dtype is {tensor.dtype}, but the graph says {self.dtypes[name]}')
            arrays[name] = tuple(tensor.shape), tensor.stride()
        shapes = {name: shape for name, (shape, _) in tensor_geometries(self.plan._storages, arrays).items()}
        return sizes_from_shapes(self.document, shapes)

    def derivative(self, seeded: tuple[bool, ...], wanted: tuple[bool, ...]) -> Derivative:
        """The step that gives the gradients of the `wanted` inputs from those of the `seeded` outputs."""
        if (seeded, wanted) not in self._derivatives:
            self._derivatives[seeded, wanted] = self._derive(seeded, wanted)
        return self._derivatives[seeded, wanted]

    def _derive(self, seeded: tuple[bool, ...], wanted: tuple[bool, ...]) -> Derivative:
        # A graph that is itself a derivative has the names that its own gradients need.
        taken = tensor_names(self.document)
        names = {name: fresh_name("_" + name, taken) if name.startswith("grad_") else name for name in sorted(taken)}
        inputs, outputs = ([names[name] for name in side] for side in (self.inputs, self.outputs))
        of = [name for name, is_seeded in zip(outputs, seeded, strict=True) if is_seeded]
        wrt = [name for name, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
        # Autograd asks for gradients that no seeded output depends on, and expects no word of it.
        with warnings_as_info():
            graph = Graph.from_dict(renamed(self.document, names)).grad(of, wrt, backward_only=True)
        step = step_of(graph.to_dict(), **self._settings)
        known, scalars = inputs + ["grad_" + name for name in outputs], [names[name] for name in self.scalars]
        return Derivative(
            step,
            [known.index(name) for name in step.inputs],
            [scalars.index(name) for name in step.scalars],
            [step.outputs.index("grad_" + name) if name in wrt else None for name in inputs],
        )


_steps: dict[str, Step] = {}


def step_for(handle: str) -> Step:
    try:
        return _steps[handle[:DIGEST_LENGTH]]
    except KeyError:
        # Pickled functions and exported programs of release 0.1 hold the JSON itself.
        if handle.startswith("{"):
            return step_for(handle_of(handle))
        return _steps.setdefault(handle[:DIGEST_LENGTH], Step(handle))


def step_of(
    document: Json, *, dims: dict[str, tuple[int, int]] | None = None, group: str = "", exact_sizes: int = EXACT_SIZES
) -> Step:
    """Equal graphs with equal settings share one step, and so its plans."""
    graph = json.loads(Graph.from_dict(document).to_json())
    settings = {"graph": graph, "dims": dims or {}, "group": group, "exact_sizes": exact_sizes}
    return step_for(handle_of(json.dumps(settings, separators=(",", ":"))))


@functools.cache
def step_of_region(handle: str) -> Step:
    """For the shapes of a region's results. The core runs the region by itself."""
    return step_of(json.loads(_core.region_graph(handle).to_json()))
