import json
import os
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._arrays import READERS, ArrayLayout, NumPy, library_of, on_device
from ._call import make_call
from ._document import FilePath
from ._graph import Graph
from ._signature import TensorSpec, check_names, evaluate, settle_symbols, tensors_of
from .errors import BadInput

GraphLike: TypeAlias = FilePath | Mapping[str, Any] | Graph


def as_graph(graph: GraphLike) -> Graph:
    if isinstance(graph, Graph):
        return graph
    if isinstance(graph, Mapping):
        return Graph.from_dict(graph)
    if isinstance(graph, str | os.PathLike):
        return Graph.load(graph)
    raise BadInput(f"expected a Graph, a dict or the path of a file, found {type(graph).__name__}")


class Plan:
    """A compiled graph. Call it with an array for each input, and get a dict of the outputs. Threads may share it."""

    def __init__(self, plan: _core.Plan, fixed: set[str], weights: Mapping[str, Any], follows_arrays: bool) -> None:
        self._follows_arrays = follows_arrays
        self._plan = plan
        self._fixed = fixed
        self._tensors = tensors_of(plan.graph(), plan.ranges())
        self._inputs = {spec.name: spec for spec in self._tensors if spec.is_input}
        self._scalars = {spec.name for spec in self._tensors if spec.host}
        self._updated = {spec.updates for spec in self._tensors}
        self._weights = {name: array for name, array in weights.items() if name in self._inputs}
        self._moved_weights: dict[tuple[str, str], Any] = {}
        self._calls = _core.CallTable(READERS)
        # A captured CUDA graph may still use their kernels, so these are never dropped.
        self._gpu_plans: dict[Hashable, _core.Plan] = {}

    @property
    def device(self) -> str:
        return self._plan.device()

    @property
    def inputs(self) -> list[str]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[str]:
        return [spec.name for spec in self._tensors if not spec.is_input]

    def describe(self) -> dict[str, Any]:
        """What `normrun plan --json` prints."""
        return dict(json.loads(self._plan.describe()))

    def save(self, file: FilePath) -> None:
        """Writes a plan file, without the weights."""
        self._plan.save(file)

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        if inputs is not None:
            named = {**inputs, **named}
        results = self._calls.run(named)
        return self._first_call(named) if results is None else results

    def _first_call(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Also for each call whose inputs must be converted."""
        numbers = {
            name: _as_number(name, value)
            for name, value in inputs.items()
            if name in self._scalars and type(value) is not float
        }
        if converted := numbers | self._copies_needed(inputs):
            return self(inputs | converted)
        return self._calls.add_and_run(inputs, self._prepare(inputs))

    def _copies_needed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        copies = {}
        for name, array in inputs.items():
            if name in self._scalars:
                continue
            if isinstance(array, np.generic) and name not in self._updated:
                copies[name] = np.asarray(array)
                continue
            layout = library_of(name, array).layout(array)
            can_be_followed = layout.is_plain and min(layout.strides, default=0) >= 0
            if name in self._updated and not (can_be_followed and layout.is_writable):
                raise BadInput(f'input "{name}": it is updated, so it must be writable, aligned and not run backwards')
            if not can_be_followed:
                copies[name] = library_of(name, array).copied(array)
        return copies

    def _prepare(self, inputs: Mapping[str, Any]) -> _core.Call:
        check_names([*inputs, *self._weights], self.inputs)
        libraries = {name: library_of(name, array) for name, array in inputs.items() if name not in self._scalars}
        first = next((name for name in self._inputs if name in libraries), None)
        device = "cpu" if first is None else libraries[first].layout(inputs[first]).device
        weights = {name: self._weight_on(name, device) for name in self._weights if name not in inputs}
        layouts = {
            name: library_of(name, array).layout(array)
            for name, array in {**inputs, **weights}.items()
            if name not in self._scalars
        }
        for name, layout in layouts.items():
            self._check_array(name, layout, first, device)
        symbols = settle_symbols([(self._inputs[name], layout.shape) for name, layout in layouts.items()])
        symbols = {name: most for name, (_, most) in self._plan.ranges().items()} | symbols
        ranges = {name: self._range_for(name, size) for name, size in symbols.items()}
        tensors = tensors_of(self._plan.graph(), ranges)
        plan = self._variant(device, ranges, _other_strides(tensors, layouts, symbols))
        # Results are of the kind of the largest input.
        largest = max(libraries, key=lambda name: (len(layouts[name].shape), layouts[name].shape), default=None)
        outputs = [spec for spec in tensors if not spec.is_input]
        return make_call(
            plan, symbols, list(inputs), weights, outputs, NumPy() if largest is None else libraries[largest], device
        )

    def _weight_on(self, name: str, device: str) -> Any:
        if (name, device) not in self._moved_weights:
            given = {name: self._weights[name]}
            self._moved_weights[name, device] = on_device((given | self._copies_needed(given))[name], device)
        return self._moved_weights[name, device]

    def _check_array(self, name: str, layout: ArrayLayout, first: str | None, device: str) -> None:
        if layout.dtype != self._inputs[name].dtype:
            raise BadInput(
                f'input "{name}": its dtype is {layout.dtype}, but the graph says {self._inputs[name].dtype}'
            )
        follows_arrays = self._follows_arrays and layout.device.startswith(("cpu", "cuda"))
        if not follows_arrays and layout.device != self.device.replace("reference", "cpu"):
            raise BadInput(f'input "{name}": it is on {layout.device}, but the plan is for {self.device}')
        if layout.device != device:
            raise BadInput(f'input "{name}": it is on {layout.device}, but "{first}" is on {device}')

    def _range_for(self, symbol: str, size: int) -> tuple[int, int]:
        least, most = self._plan.ranges()[symbol]
        if least <= size <= most:
            return least, most
        if symbol in self._fixed:
            name = next(spec.name for spec in self._inputs.values() if symbol in spec.declared)
            raise BadInput(f'input "{name}": it makes {symbol} {size}, but the plan is for {least}..{most}')
        return size, size

    def _variant(
        self, device: str, ranges: dict[str, tuple[int, int]], strides: dict[str, tuple[int, ...]]
    ) -> _core.Plan:
        """The plan for other sizes, strides or another device than it was compiled for."""
        device = self.device if self.device == "reference" else device
        if (device, ranges, strides) == (self.device, self._plan.ranges(), {}):
            return self._plan
        key = device, *ranges.items(), *strides.items()
        if key in self._gpu_plans:
            return self._gpu_plans[key]
        options = self._plan.options()
        options.device = device
        for symbol, (least, most) in ranges.items():
            options.set_dim(symbol, least, most)
        graph = self._plan.graph()
        if strides:
            document = json.loads(graph.to_json())
            for name, spec in (document["inputs"] | document["outputs"]).items():
                if name in strides:
                    spec.update(layout=None, strides=strides[name])
            graph = _core.Graph.parse(json.dumps(document), "graph")
        plan = _core.Plan.compile(graph, options)
        return self._gpu_plans.setdefault(key, plan) if device.startswith("cuda") else plan


def _as_number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise BadInput(f'input "{name}": it is a host scalar, so it takes one number') from None


def _other_strides(
    tensors: list[TensorSpec], layouts: Mapping[str, ArrayLayout], symbols: Mapping[str, int]
) -> dict[str, tuple[int, ...]]:
    """Empty if all arrays lie as the graph says. Else their strides, and those that keep the outputs as they were."""
    strides = {}
    for spec in tensors:
        if spec.name in layouts and 0 not in layouts[spec.name].shape:
            given = layouts[spec.name]
            steps = zip(given.shape, given.strides, evaluate(spec.strides, symbols), strict=True)
            if any(size != 1 and own != declared for size, own, declared in steps):
                strides[spec.name] = given.strides
    for spec in tensors:
        if strides and not spec.is_input and (spec.updates is None or spec.updates in strides):
            strides[spec.name] = strides[spec.updates] if spec.updates else evaluate(spec.strides, symbols)
    return strides


def compile(
    graph: GraphLike,
    device: str = "auto",
    *,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    fuse: bool = True,
    reuse: bool = True,
    streams: int = 8,
    threads: int = 0,
    cache: bool = True,
    cache_dir: FilePath | None = None,
    nccl: int = 0,
    mpi: int = 0,
) -> Plan:
    """Compiles a `Graph`, a graph's dict, or a graph, plan or cuDNN file.

    With `device` "auto", each call runs where its arrays are. `dims` holds symbols to a size or to a range
    (least, most); the others follow the arrays. `nccl` and `mpi` are the handles of a communicator.
    """
    options = _core.Options()
    options.device = str(device).lower()
    options.fuse, options.reuse, options.streams, options.threads, options.cache = fuse, reuse, streams, threads, cache
    if cache_dir is not None:
        options.cache_dir = cache_dir
    options.set_communicator(nccl, mpi)
    for symbol, sizes in (dims or {}).items():
        options.set_dim(symbol, *(sizes if isinstance(sizes, tuple | list) else (sizes, sizes)))
    if isinstance(graph, str | os.PathLike):
        return Plan(_core.Plan.load(graph, options), set(dims or {}), {}, options.device == "auto")
    built = as_graph(graph)
    return Plan(_core.Plan.compile(built._parsed(), options), set(dims or {}), built.weights, options.device == "auto")
