import copy
import dataclasses
import itertools
import json
import os
import sys
from collections.abc import Mapping
from typing import Any, TypeAlias, cast

import numpy as np

from . import _core
from ._arrays import READERS, ArrayLayout, NumPy, device_waiter, library_of, on_device, share_memory
from ._call import TensorSpec, make_call
from ._document import FilePath
from ._graph import Graph
from ._log import RelayedLog
from ._storage import array_dtypes, check_geometry, storages_of, tensor_geometries
from .errors import BadInput

GraphLike: TypeAlias = FilePath | Mapping[str, Any] | Graph
Dims: TypeAlias = Mapping[str, int | tuple[int, int]]

# NVIDIA's packages and NumPy hold libraries that the runtime loads.
_core.set_python_path([folder for folder in sys.path if isinstance(folder, str)])


def as_graph(graph: GraphLike) -> Graph:
    if isinstance(graph, Graph):
        return graph
    if isinstance(graph, Mapping):
        return Graph.from_dict(graph)
    if isinstance(graph, str | os.PathLike):
        return Graph.load(graph)
    raise BadInput(f"expected a Graph, a dict or the path of a file, found {type(graph).__name__}")


@dataclasses.dataclass(frozen=True)
class Request:
    """All that a plan is made from, and so all that a pickle of it holds beside its weights."""

    #: Of a graph file or a plan file.
    contents: bytes
    name: str
    device: str = "auto"
    dims: Mapping[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    nccl: int = 0
    mpi: int = 0
    #: How many sizes of a symbol get plans of their own. Later sizes share plans, one for each power of 2.
    exact_sizes: int | None = None

    def open(self) -> _core.Source:
        options = _core.Options()
        for key, value in self.options.items():
            setattr(options, key, value)
        for symbol, (least, most) in self.dims.items():
            options.set_dim(symbol, least, most)
        options.set_communicator(self.nccl, self.mpi)
        with RelayedLog():
            return _core.Source(self.contents, self.name, options)


class Plan:
    """A compiled graph. Call it with an array for each input, and get a dict of the outputs. Threads may share it."""

    def __init__(self, request: Request, weights: Mapping[str, Any]) -> None:
        self._source = request.open()
        # A pickle must not depend on the files that the graph calls.
        whole = self._source.with_called_files()
        self._request = dataclasses.replace(request, contents=whole.encode()) if whole else request
        with RelayedLog():
            tensors = [TensorSpec(*fields) for fields in self._source.tensors()]
        self._inputs = {spec.name: spec for spec in tensors if spec.is_input}
        self._outputs = [spec for spec in tensors if not spec.is_input]
        # The type in which each host scalar is passed.
        self._scalars = {spec.name: int if spec.dtype in ("int32", "int64") else float for spec in tensors if spec.host}
        self._written = {spec.updates or spec.name for spec in self._outputs}
        self._fresh_outputs = {spec.name for spec in self._outputs if not spec.updates}
        self._dtypes = {spec.name: spec.dtype for spec in tensors}
        self._storages = storages_of(self._source, self._dtypes)
        self._weights = {name: array for name, array in weights.items() if name in self._inputs}
        self._moved_weights: dict[tuple[str, str], Any] = {}
        self._calls = _core.CallTable(READERS)
        # By whether a process group exists. A captured CUDA graph may still use the plans from before it did.
        self._functions: dict[bool, _core.Function] = {}
        # With "auto", no GPU is opened before arrays say which one.
        self._device = request.device
        if request.device != "auto":
            self._default_plan()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._request.nccl or self._request.mpi:
            raise BadInput("a plan with a communicator cannot be pickled; compile it in each process")
        return Plan, (self._request, self._weights)

    def __copy__(self) -> "Plan":
        return Plan(self._request, self._weights)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Plan":
        return Plan(self._request, copy.deepcopy(self._weights, memo))

    @property
    def device(self) -> str:
        return self._default_plan().device()

    @property
    def inputs(self) -> list[str]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[str]:
        return [spec.name for spec in self._outputs]

    def describe(self) -> dict[str, Any]:
        """What `normrun plan --json` prints."""
        return dict(json.loads(self._default_plan().describe()))

    def save(self, file: FilePath) -> None:
        """Writes a plan file, without the weights."""
        self._default_plan().save(file)

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """`out={"y": array}` writes an output into that array. An array given as `out` is the input of that name."""
        if inputs is not None:
            named = {**inputs, **named}
        if "out" in named and isinstance(named["out"], Mapping):
            named = self._with_outputs(named.pop("out"), named)
        elif not self._fresh_outputs.isdisjoint(named):
            check_names([*named, *self._weights], self.inputs)
        return self._run(named)

    def _with_outputs(self, out: Mapping[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
        if not self._fresh_outputs.isdisjoint(inputs):
            check_names([*inputs, *self._weights], self.inputs)
        if not self._fresh_outputs.issuperset(out):
            name = next(name for name in out if name not in self._fresh_outputs)
            takes = ", ".join(sorted(self._fresh_outputs)) or "none"
            raise BadInput(f'out: "{name}" is no output, or updates an input; the others are {takes}')
        return {**inputs, **out}

    def _run(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """Takes the inputs, and the arrays for any outputs."""
        results = self._calls.run(arrays, False)
        return self._first_call(arrays) if results is None else results

    def _first_call(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Also for each call whose inputs must be converted, or may overlap."""
        numbers = {
            name: number
            for name, value in inputs.items()
            if name in self._scalars and (number := as_number(name, value, self._scalars[name])) is not value
        }
        if converted := numbers | self._copies_needed(inputs) or self._copies_of_overlaps(inputs):
            return self._run(inputs | converted)
        results = self._calls.run(inputs, True)
        return self._calls.add_and_run(inputs, self._prepare(inputs)) if results is None else results

    def _copies_of_overlaps(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Nodes read the old values of a written array, also under another name."""
        arrays = {name: array for name, array in {**self._weights, **inputs}.items() if name not in self._scalars}
        copies = {}
        for updated, other in itertools.product(self._written & arrays.keys(), arrays):
            if other == updated or not share_memory(arrays[str(updated)], arrays[other]):
                continue
            if other in self._written:
                raise BadInput(f'{self._place(other)}: it is written, and shares memory with "{updated}", which is too')
            copies[other] = library_of(other, arrays[other]).copied(arrays[other])
        return copies

    def _copies_needed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        copies = {}
        for name, array in inputs.items():
            if name in self._scalars:
                continue
            if isinstance(array, np.generic) and name not in self._written:
                copies[name] = np.asarray(array)
                continue
            try:
                layout = library_of(name, array).layout(array)
            except RuntimeError as error:
                raise BadInput(f"{self._place(name)}: its memory cannot be read: {error}") from None
            can_be_followed = layout.is_plain and min(layout.strides, default=0) >= 0
            if name in self._written and not (can_be_followed and layout.is_writable):
                raise BadInput(
                    f"{self._place(name)}: it is written, so it must be writable, aligned and not run backwards"
                )
            if not can_be_followed:
                copies[name] = library_of(name, array).copied(array)
        return copies

    def _prepare(self, inputs: Mapping[str, Any]) -> _core.Call:
        check_names([name for name in (*inputs, *self._weights) if name not in self._fresh_outputs], self.inputs)
        libraries = {name: library_of(name, array) for name, array in inputs.items() if name not in self._scalars}
        first = next((name for name in (*self._inputs, *self.outputs) if name in libraries), None)
        device = "cpu" if first is None else libraries[first].layout(inputs[first]).device
        weights = {name: self._weight_on(name, device) for name in self._weights if name not in inputs}
        layouts = {
            name: library_of(name, array).layout(array)
            for name, array in {**inputs, **weights}.items()
            if name not in self._scalars
        }
        for name, layout in layouts.items():
            self._check_array(name, layout, first, device)
        call = self._core_call([*inputs, *weights], layouts, "reference" if self._device == "reference" else device)
        # Results are of the kind of the largest input.
        largest = max(libraries, key=lambda name: (len(layouts[name].shape), layouts[name].shape), default=None)
        library = NumPy() if largest is None else libraries[largest]
        # A NumPy weight is copied to the GPU once, and no other library's work touches that copy.
        owners = [*libraries.values(), *(library_of(name, self._weights[name]) for name in weights)]
        wait = device_waiter(owners, device)
        return make_call(call, inputs, weights, self._outputs, self._storages, library, device, wait)

    def _core_call(self, names: list[str], layouts: Mapping[str, ArrayLayout], device: str) -> _core.PreparedCall:
        arrays = {name: layout[:2] for name, layout in layouts.items()}
        told = tensor_geometries(self._storages, {name: arrays[name] for name in arrays if name in self._inputs})
        told |= {name: arrays[name] for name in arrays.keys() & self._fresh_outputs if self._storages[name].is_plain}
        with RelayedLog():
            call = self._function().prepare([(name, *told.get(name, ((), ()))) for name in names], device)
        if self._device == "auto" and device.startswith("cuda"):
            self._device = device
        # The core has not seen the arrays that tell no shape, and to it an empty shape tells none.
        for name in arrays:
            shape, strides = map(tuple, call.layout(name))
            if name not in told:
                check_geometry(self._place(name), self._storages[name], arrays[name], (shape, strides))
            elif told[name][0] != shape:
                raise BadInput(f"{self._place(name)}: its shape is [], but the graph says {list(shape)}")
        return call

    def _function(self) -> _core.Function:
        if (has_group := has_process_group()) not in self._functions:
            exact_sizes = 2**31 - 1 if self._request.exact_sizes is None else self._request.exact_sizes
            with RelayedLog():
                self._functions.setdefault(has_group, self._source.function(exact_sizes, has_group))
        return self._functions[has_group]

    def _place(self, name: str) -> str:
        return f'{"output" if name in self._fresh_outputs else "input"} "{name}"'

    def _weight_on(self, name: str, device: str) -> Any:
        if (name, device) not in self._moved_weights:
            given = {name: self._weights[name]}
            self._moved_weights[name, device] = on_device((given | self._copies_needed(given))[name], device)
        return self._moved_weights[name, device]

    def _check_array(self, name: str, layout: ArrayLayout, first: str | None, device: str) -> None:
        place = self._place(name)
        if layout.dtype not in (dtypes := array_dtypes(self._dtypes[name])):
            held = "" if self._dtypes[name] in dtypes else f", which comes packed in {' or '.join(dtypes)}"
            raise BadInput(f"{place}: its dtype is {layout.dtype}, but the graph says {self._dtypes[name]}{held}")
        follows_arrays = self._request.device == "auto" and layout.device.startswith(("cpu", "cuda"))
        if not follows_arrays and layout.device != self._device.replace("reference", "cpu"):
            raise BadInput(f"{place}: it is on {layout.device}, but the plan is for {self._device}")
        if layout.device != device:
            raise BadInput(f'{place}: it is on {layout.device}, but "{first}" is on {device}')

    def _default_plan(self) -> _core.Plan:
        with RelayedLog():
            plan = self._function().default_plan(self._device)
        self._device = plan.device()
        return plan


def check_names(given: list[str], inputs: list[str]) -> None:
    known, present = set(inputs), set(given)
    for name in given:
        if name not in known:
            raise BadInput(f'unknown input "{name}"; the inputs are {", ".join(inputs)}')
    for name in inputs:
        if name not in present:
            raise BadInput(f'input "{name}": it was not given')


def as_ranges(dims: Dims | None) -> dict[str, tuple[int, int]]:
    return {
        symbol: (sizes[0], sizes[-1]) if isinstance(sizes, tuple | list) else (sizes, sizes)
        for symbol, sizes in (dims or {}).items()
    }


def as_number(name: str, value: Any, kind: type) -> int | float:
    """`value` itself if it is of that `kind`, which is int or float. An integer never passes through a float."""
    try:
        number = value.item() if hasattr(value, "item") else value
        number = float(number) if kind is float else round(number)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise BadInput(f'input "{name}": it is a host scalar, so it takes one number') from None
    if kind is int and not -(2**63) <= number < 2**63:
        raise BadInput(f'input "{name}": {number} does not fit in 64 bits')
    return cast("int | float", value if type(value) is kind else number)


def has_process_group() -> bool:
    """Whether this process takes part in a group of torch.distributed, whose collectives run beside our kernels."""
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def compile(
    graph: GraphLike,
    device: str = "auto",
    *,
    dims: Dims | None = None,
    fuse: bool = True,
    reuse: bool = True,
    streams: int = 8,
    threads: int = 0,
    cache: bool = True,
    cache_dir: FilePath | None = None,
    tune: bool = False,
    nccl: int = 0,
    mpi: int = 0,
    sms: int = 0,
) -> Plan:
    """Compiles a `Graph`, a graph's dict, or a graph, plan or cuDNN file.

    With `device` "auto", each call runs where its arrays are. `dims` holds symbols to a size or to a range
    (least, most); the others follow the arrays. `nccl` and `mpi` are the handles of a communicator. With
    `sms`, a GPU's plans are made for at most that many SMs. Without it, they leave SMs to collectives
    if there is a communicator or a group of torch.distributed.

    With `tune`, each plan for a GPU times its likeliest schedules when it is made, which takes seconds: here, or in the
    first call at new sizes. That call must not be captured in a CUDA graph. The cache keeps the fastest.
    """
    options: dict[str, Any] = {"fuse": fuse, "reuse": reuse, "streams": streams, "threads": threads, "cache": cache}
    options |= {"tune": tune, "sms": sms}
    if cache_dir is not None:
        options["cache_dir"] = cache_dir
    if isinstance(graph, str | os.PathLike):
        contents, name, weights = _core.read_source(graph), os.fspath(graph), {}
    else:
        built = as_graph(graph)
        contents, name, weights = built._text().encode(), built._source, built.weights
    return Plan(Request(contents, name, str(device).lower(), as_ranges(dims), options, nccl, mpi), weights)
