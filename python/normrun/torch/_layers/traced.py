"""Runs a norm that a module writes out by hand as one graph, which a trace of its own `forward` gives.

Nothing is assumed of the formula, so the graph rounds where the module does, and adds 1 to its weight if that does.
"""

import copy
import dataclasses
import json
import logging
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._document import Json
from ...errors import Error, ResourceError
from .. import _private
from .._function import operators
from .._function.step import Step, step_of
from .._private import expression_of, forget_tensors, is_any_autocast_enabled, tensor_names_of
from .._translation.aten import Kind, kind_of
from .._translation.fx import tensor_of
from .._translation.strides import order_of, traced_order
from .._translation.whole_graph import WholeGraph
from .._translation.writer import Unsupported
from .watch import Watch, is_plain

_MODULE_STATE = frozenset(vars(torch.nn.Module())) - {"training"}
#: A module whose code turns on its sizes, or on a global that keeps changing, could otherwise be traced at every call.
_MOST_TRACES = 16
_MOST_SHAPES = 4096


class _Inspector(TorchFunctionMode):
    """Refuses what a trace of the forward pass alone would lose."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "__self__", None), "__name__", None) or getattr(func, "__name__", "")
        if not torch.is_grad_enabled() or name in ("detach", "data", "register_hook", "requires_grad", "retain_grad"):
            raise Unsupported("it manages its own gradients")
        return func(*args, **(kwargs or {}))


def _as_one_graph(graph: torch.fx.Graph) -> tuple[Json, dict[str, torch.fx.Node]]:
    """The traced graph as one of normrun's, and the node behind each of its inputs."""
    whole = WholeGraph(graph, lambda node: {"order": traced_order(tensor_of(node))})
    calls = {op: call for op, (call, _) in enumerate(whole.calls) if call.op == "call_function"}
    calls = {op: call for op, call in calls.items() if tensor_of(call) is not None}
    for op, call in calls.items():
        if kind_of(call) is None or whole.core.refusal(op):
            name = getattr(call.target, "__name__", call.target)
            raise Unsupported(whole.core.refusal(op) or f"normrun has no op for {name}")
    result = graph.find_nodes(op="output")[0].args[0]
    is_computed = any(result in whole.calls[op][1] for op in calls)
    if not is_computed or not any(kind_of(call) is Kind.REDUCTION for call in calls.values()):
        raise Unsupported("it does not give one normalized tensor")
    text, ports = whole.core.as_one_graph(set(calls), whole.places[result])
    return json.loads(text), {name: whole.nodes[place] for name, place in ports.items()}


@dataclasses.dataclass
class _Trace:
    step: Step
    #: For each input of the step, its place among x and the module's tensors.
    places: list[int]
    #: Of x. None where the trace holds for any size of 2 or more.
    sizes: list[int | None]

    def fits(self, shape: torch.Size) -> bool:
        return all(size >= 2 if own is None else size == own for own, size in zip(self.sizes, shape, strict=True))


class TracedForward:
    """Shared by the modules of a class that have the same tensors and settings, by name."""

    def __init__(self, layer: Any, tensor_names: tuple[str, ...], setting_names: tuple[str, ...]) -> None:
        self._layer, self._tensor_names, self._setting_names = layer, tensor_names, setting_names
        #: Of what the traces took from outside the module. None until there is a trace.
        self._watch: Watch | None = None
        self._changes = 0
        self._traces: dict[Any, list[_Trace | None]] = {}
        self._by_shape: dict[Any, _Trace | None] = {}

    @staticmethod
    def names_of(module: torch.nn.Module) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Of its tensors, and of its settings."""
        return tensor_names_of(module), tuple(sorted(vars(module).keys() - _MODULE_STATE))

    def __call__(self, module: torch.nn.Module, x: Any) -> Tensor | None:
        """None where the module's own code must run."""
        if self._watch is not None and self._watch.has_changed():
            self._watch, self._traces, self._by_shape, self._changes = None, {}, {}, self._changes + 1
        if self._changes >= _MOST_TRACES:
            return None
        tensors = [x, *[getattr(module, name) for name in self._tensor_names]]
        present = [tensor for tensor in tensors if tensor is not None]
        if x is None or not operators.is_direct(present) or x.is_nested or x.layout is not torch.strided:
            return None
        kind = "cuda" if x.is_cuda else "cpu"
        key = (
            x.dim() if x.is_contiguous() else order_of(x),
            x.dtype,
            x.device,
            is_any_autocast_enabled() and torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
            *[None if tensor is None else (tensor.shape, tensor.dtype, tensor.device) for tensor in tensors[1:]],
            *map(vars(module).get, self._setting_names),
        )
        try:
            trace = self._by_shape[key, x.shape]
        except KeyError:
            if len(self._by_shape) >= _MOST_SHAPES:
                self._by_shape.clear()
            trace = self._by_shape[key, x.shape] = self._find(module, tensors, self._traces.setdefault(key, []))
        except TypeError:  # A setting has become a list, or something else that could change unseen.
            return None
        try:
            return trace and operators.call(trace.step, [tensors[place] for place in trace.places], ())[0]
        except ResourceError as error:
            warnings.warn(f"normrun leaves this {type(module).__name__} to PyTorch: {error}", stacklevel=2)
            self._by_shape[key, x.shape] = None
            return None

    def _find(self, module: torch.nn.Module, tensors: list[Any], traces: list[_Trace | None]) -> _Trace | None:
        found = next((trace for trace in traces if trace and trace.fits(tensors[0].shape)), None)
        if found or len(traces) >= _MOST_TRACES:
            return found
        try:
            traces.append(self.trace(module, tensors))
        except Unsupported:
            traces.append(None)
        return traces[-1]

    def trace(self, module: torch.nn.Module, tensors: list[Any]) -> _Trace:
        """`tensors` are x and the module's own. Raises `Unsupported` with the reason."""
        for name in self._setting_names:
            if not is_plain(setting := vars(module).get(name)):
                raise Unsupported(f"its attribute {name} is a {type(setting).__name__}, which could change unseen")
        self._watch = self._watch or Watch(self._layer)
        try:
            with torch.inference_mode(False), torch.enable_grad():
                graph, places, sizes = self._record(module, tensors)
            document, ports = _as_one_graph(graph)
            step = step_of(document)
        except Error as error:
            raise Unsupported(str(error)) from None
        if step.scalars or not all(ports[name] in places for name in step.inputs):
            raise Unsupported("it reads a dynamic size, or a tensor that is not its own")
        return _Trace(step, [places[ports[name]] for name in step.inputs], sizes)

    def _record(self, module: torch.nn.Module, tensors: list[Any]) -> tuple[torch.fx.Graph, dict[Any, int], list[Any]]:
        # These take a second to import, and most models never need them.
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        shapes = ShapeEnv(duck_shape=False)
        mode = _private.FakeTensorMode(shape_env=shapes)
        present = {place: tensor for place, tensor in enumerate(tensors) if tensor is not None}
        fakes = []
        for place, tensor in present.items():
            blank = torch.empty_permuted(tensor.shape, order_of(tensor), dtype=tensor.dtype, device=tensor.device)
            fakes.append(mode.from_tensor(blank, static_shapes=place > 0))
        double = copy.copy(module)
        forget_tensors(double)

        def run(*given: Tensor) -> Any:
            own = dict(zip(present, given, strict=True))
            vars(double).update({name: own.get(place) for place, name in enumerate(self._tensor_names, 1)})
            before = dict(vars(double))
            with _Inspector():
                result = self._layer.forward(double, given[0])
            is_same = before.keys() == vars(double).keys() and all(
                before[name] is vars(double)[name] for name in before
            )
            if not is_same:
                raise Unsupported("it changes its own attributes")
            return result

        # Fake tensors log each op that fails on them, but a failure is an answer here.
        log = logging.getLogger(type(mode).__module__)
        was_disabled, log.disabled = log.disabled, True
        try:
            graph = make_fx(run, tracing_mode="symbolic")(*fakes).graph
        except Unsupported:
            raise
        except Exception as error:
            raise Unsupported(f"tracing it failed: {str(error).partition(chr(10))[0]}") from None
        finally:
            log.disabled = was_disabled
        guarded = {symbol for guard in shapes.guards for symbol in guard.expr.free_symbols}
        sizes = [
            None
            if isinstance(size, torch.SymInt) and expression_of(size).is_Symbol and expression_of(size) not in guarded
            else real
            for size, real in zip(fakes[0].shape, tensors[0].shape, strict=True)
        ]
        return graph, dict(zip(graph.find_nodes(op="placeholder"), present, strict=True)), sizes
