"""Graphs as differentiable PyTorch functions."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..._plan import Dims, GraphLike, as_graph, as_number, as_ranges, check_names
from ...errors import BadInput
from .._private import is_any_autocast_enabled
from . import operators
from .checkpoints import recall_generator
from .modes import is_transforming
from .ranks import name_of_group
from .rewrite import generator_inputs
from .step import step_for, step_of


class Function:
    """A graph as a function of tensors that behaves as PyTorch's own operators do.

    Call it as a `Plan`. The backward pass keeps the inputs alone, and computes again what else it needs. `dims` is as
    for `normrun.compile`. `sync` and `all_reduce` span `process_group`, by default all ranks of torch.distributed.
    """

    def __init__(
        self,
        graph: GraphLike,
        *,
        dims: Dims | None = None,
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        document, ranges = as_graph(graph).expanded().to_dict(), as_ranges(dims)
        for symbol in ranges.keys() & (document.get("symbols") or {}).keys():
            document["symbols"][symbol] = ranges[symbol][1]
        with_updates = step_of(document, dims=ranges, group=name_of_group(process_group))
        self._updates = {
            name: spec.pop("updates") for name, spec in sorted(document["outputs"].items()) if spec.get("updates")
        }
        # torch.compile follows plain lists and strings, so the steps themselves are not kept.
        self._key = step_of(document, dims=ranges, group=name_of_group(process_group)).handle
        # These ops can update a small part of a large input, such as a cache, which a copy would dwarf.
        has_parts = any(node["op"] in ("scatter", "concat") for node in document["nodes"])
        self._in_place_key = with_updates.handle if self._updates and has_parts else None
        self._read_ports()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._key, self._updates = step_for(state["_key"]).handle, state["_updates"]
        self._in_place_key = state["_in_place_key"] and step_for(state["_in_place_key"]).handle
        self._read_ports()

    def _read_ports(self) -> None:
        step = step_for(self._key)
        if not step.inputs:
            raise BadInput("graph: a PyTorch function needs at least one tensor as an input")
        self._tensors, self._outputs = step.inputs, step.outputs
        self._scalars = {name: step.dtypes[name] for name in step.scalars}
        self._dtypes = [step.dtypes[name] for name in step.inputs]
        self._names = {*self._tensors, *self._scalars}
        self._updated = list(self._updates.values())
        #: The inputs that its seeds and offsets come from.
        self._counters = [name for name in step.inputs if name in generator_inputs(step.document)]

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Tensor]:
        """`out={"y": tensor}` writes an output into that tensor. As in PyTorch, that has no gradient."""
        out = named.pop("out") if isinstance(named.get("out"), Mapping) else None
        if inputs is not None:
            named = {**inputs, **named}
        if named.keys() != self._names:
            check_names(list(named), [*self._tensors, *self._scalars])
        if not self._counters:
            return self._run(named, out)
        counters = [_tensor(name, named[name]) for name in self._counters]
        if not torch.compiler.is_compiling():
            return self._run(named | dict(zip(self._counters, recall_generator(counters), strict=True)), out)
        copies = operators.recall(counters)
        outputs = self._run(named | {name: copies[index] for index, name in enumerate(self._counters)}, out)
        for index, name in enumerate(self._counters):
            if name in self._updated:
                counters[index].copy_(operators.advance(counters[index], copies[index]))
        return outputs

    def _run(self, named: dict[str, Any], out: Mapping[str, Tensor] | None) -> dict[str, Tensor]:
        tensors = self._tensors_of(named)
        scalars = [_number(name, named[name], dtype) for name, dtype in self._scalars.items()]
        if self._in_place_key and not out and self._can_update(named, tensors):
            return self._run_in_place(self._in_place_key, tensors, scalars)
        if self._updated:
            # The backward pass needs an updated input's old value.
            is_saved = operators.needs_gradient(tensors)
            for name in self._updated:
                index = self._tensors.index(name)
                tensors[index] = operators.old_value(tensors[index], is_saved)
        if out:
            outputs = self._run_into(out, tensors, scalars)
        else:
            if torch.compiler.is_compiling():
                results = operators.run(self._key, tensors, scalars)
            else:
                results = operators.call(step_for(self._key), tensors, scalars)
            outputs = {name: results[index] for index, name in enumerate(self._outputs)}
        for name, updated in self._updates.items():
            # A result of earlier ops, such as a residual, stays in autograd. Parameters and buffers are state.
            with torch.set_grad_enabled(torch.is_grad_enabled() and not named[updated].is_leaf):
                named[updated].copy_(outputs[name])
        return outputs

    def _tensors_of(self, named: Mapping[str, Any]) -> list[Tensor]:
        tensors = [_tensor(name, named[name]) for name in self._tensors]
        if not is_any_autocast_enabled() or not torch.is_autocast_enabled(tensors[0].device.type):
            return tensors
        return [_autocast(tensor, dtype) for tensor, dtype in zip(tensors, self._dtypes, strict=True)]

    def _can_update(self, named: Mapping[str, Any], tensors: list[Tensor]) -> bool:
        is_converted = any([tensors[self._tensors.index(name)].dtype != named[name].dtype for name in self._updated])
        is_transformed = not torch.compiler.is_compiling() and is_transforming()
        return not (is_converted or is_transformed or operators.needs_gradient(tensors))

    def _run_in_place(self, key: str, tensors: list[Tensor], scalars: list[float]) -> dict[str, Tensor]:
        if not torch.compiler.is_compiling() and operators.is_direct(tensors):
            step = step_for(key)
            return step.run_named(step.named(tensors, scalars))
        read = [tensors[index] for index, name in enumerate(self._tensors) if name not in self._updated]
        written = [tensors[self._tensors.index(name)] for name in self._updated]
        names = list(self._updates) + [name for name in self._outputs if name not in self._updates]
        if len(names) > len(written):
            written += operators.empty_results(key, tensors, scalars)
        operators.run_into(key, read, written, scalars)
        return {name: written[names.index(name)] for name in self._outputs}

    def _run_into(self, out: Mapping[str, Tensor], tensors: list[Tensor], scalars: list[float]) -> dict[str, Tensor]:
        if operators.needs_gradient([*tensors, *out.values()]):
            raise BadInput("out: a call with it has no gradient, but one of the tensors requires one")
        for name in out:
            if name not in self._outputs:
                raise BadInput(f'out: "{name}" is no output; they are {", ".join(self._outputs)}')
        if not torch.compiler.is_compiling() and operators.is_direct([*tensors, *out.values()]):
            step = step_for(self._key)
            return step.run_named(step.named(tensors, scalars) | dict(out))
        results = operators.run(self._key, tensors, scalars)
        outputs = {name: results[index] for index, name in enumerate(self._outputs)}
        for name, target in out.items():
            if (target.shape, target.dtype) != (outputs[name].shape, outputs[name].dtype):
                raise BadInput(f'output "{name}": the result is {outputs[name].dtype} of shape {outputs[name].shape}')
            outputs[name] = target.copy_(outputs[name])
        return outputs


def _tensor(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise BadInput(f'input "{name}": expected a PyTorch tensor, found {type(value).__name__}')
    return value


def _autocast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Under autocast the graph's dtypes are the policy. As ever, float64 is left alone."""
    return tensor.to(dtype) if tensor.dtype in (torch.float16, torch.bfloat16, torch.float32) else tensor


def _number(name: str, value: Any, dtype: torch.dtype) -> float:
    if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise BadInput(f'input "{name}": a host scalar has no gradient; detach it, or declare it without "host"')
    if dtype not in (torch.int32, torch.int64):
        return value if isinstance(value, float) else as_number(name, value, float)
    # PyTorch's operators carry the scalars as float64.
    if abs(number := as_number(name, value, int)) > 2**53:
        raise BadInput(
            f'input "{name}": {number} is over the limit of 2^53 for a host scalar; declare it without "host"'
        )
    return float(number)
