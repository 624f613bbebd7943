"""Graphs as differentiable PyTorch functions."""

import functools
import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._call import TensorSpec
from ._graph import Graph
from ._plan import GraphLike, Plan, Request, as_graph, check_names
from .errors import BadInput

__all__ = ["Function"]


class _Step:
    """A graph without updates, with its tensors in a fixed order. Its text names it, also in torch.compile's caches."""

    def __init__(self, text: str) -> None:
        self._plan = Plan(request := Request(text.encode(), "graph"), {})
        tensors = [TensorSpec(*fields) for fields in request.open().tensors()]
        self.output_dtypes = {spec.name: getattr(torch, spec.dtype) for spec in tensors if not spec.is_input}
        self.inputs = [spec for spec in tensors if spec.is_input and not spec.host]
        self.scalars = [spec.name for spec in tensors if spec.host]
        self.outputs = [spec.name for spec in tensors if not spec.is_input]
        self._names = [spec.name for spec in self.inputs] + self.scalars

    def run(self, tensors: Sequence[Tensor], scalars: Sequence[float]) -> list[Tensor]:
        # The results come in the order of the outputs.
        return list(self._plan(**dict(zip(self._names, (*tensors, *scalars), strict=True))).values())


_step = functools.cache(_Step)


@functools.cache
def _backward(text: str, seeded: tuple[bool, ...], wanted: tuple[bool, ...]) -> tuple[str, list[int], list[int | None]]:
    """The backward graph, where its inputs are among the forward's inputs and seeds, and where each gradient is."""
    forward = _step(text)
    names = [spec.name for spec in forward.inputs]
    of, wrt = list(itertools.compress(forward.outputs, seeded)), list(itertools.compress(names, wanted))
    backward_text = Graph.from_dict(json.loads(text)).grad(of, wrt, backward_only=True).to_json()
    backward = _step(backward_text)
    known = names + ["grad_" + name for name in forward.outputs]
    places = [backward.outputs.index("grad_" + name) if name in wrt else None for name in names]
    return backward_text, [known.index(spec.name) for spec in backward.inputs], places


def _run(text: str, tensors: list[Tensor], scalars: list[float]) -> list[Tensor]:
    return _step(text).run(tensors, scalars)


def _empty_results(text: str, tensors: list[Tensor], scalars: list[float]) -> list[Tensor]:
    step, document = _step(text), json.loads(text)
    symbols: dict[str, Any] = {}
    for spec, tensor in zip(step.inputs, tensors, strict=True):
        for declared, size in zip(document["inputs"][spec.name]["shape"], tensor.shape, strict=False):
            if isinstance(declared, str):
                symbols.setdefault(declared, size)
    hints = {name: size if isinstance(size, int) else int(size.node.hint) for name, size in symbols.items()}
    outputs = (
        Request(text.encode(), "graph", dims={name: (n, n) for name, n in hints.items()}).open().symbolic_outputs()
    )
    free = {name for shape, _ in outputs.values() for _, names in shape for name in names}
    # int() makes torch.compile guard on a size that the shapes below have built in.
    symbols = document.get("symbols", {}) | {
        name: size if name in free else int(size) for name, size in symbols.items()
    }

    def evaluate(sizes: list[tuple[int, list[str]]]) -> list[Any]:
        return [math.prod((symbols[name] for name in names), start=factor) for factor, names in sizes]

    return [
        tensors[0].new_empty_strided(evaluate(shape), evaluate(strides), dtype=step.output_dtypes[name])
        for name, (shape, strides) in outputs.items()
    ]


def _save(context: Any, inputs: tuple[str, Sequence[Tensor], list[float]], output: object = None) -> None:
    context.text, tensors, context.scalars = inputs
    context.wanted = tuple([tensor.requires_grad for tensor in tensors])
    context.save_for_backward(*tensors)
    context.set_materialize_grads(False)


def _gradients(context: Any, given: Sequence[Tensor | None], run: Callable[..., list[Tensor]]) -> list[Tensor | None]:
    seeded = tuple([seed is not None and seed.is_floating_point() for seed in given])
    if not any(seeded):
        return [None] * len(context.wanted)
    text, sources, places = _backward(context.text, seeded, context.wanted)
    known = (*context.saved_tensors, *given)
    results = run(text, [known[index] for index in sources], context.scalars)
    return [None if place is None else results[place] for place in places]


_operator = torch.library.custom_op("normrun::run", _run, mutates_args=())
_operator.register_fake(_empty_results)
_operator.register_autograd(
    lambda context, given: (None, _gradients(context, given, _operator), None if context.scalars else []),
    setup_context=lambda ctx, inputs, output: _save(ctx, inputs),
)


class _Eager(torch.autograd.Function):
    """The same without the dispatcher, which costs more than most kernels."""

    @staticmethod
    def forward(context: Any, text: str, scalars: list[float], *tensors: Tensor) -> tuple[Tensor, ...]:
        _save(context, (text, tensors, scalars))
        return tuple(_step(text).run(tensors, scalars))

    @staticmethod
    def backward(context: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise BadInput("graph: its backward pass cannot be differentiated again; derive that with Graph.grad")
        return None, None, *_gradients(context, given, _run)


class Function:
    """A graph as a function of tensors that autograd, torch.compile and CUDA graphs all accept.

    Call it as a `Plan`. The backward pass keeps the inputs alone, and computes again what else it needs.
    """

    def __init__(self, graph: GraphLike) -> None:
        built = as_graph(graph)
        document = built.to_dict()
        self._updates = {name: spec.pop("updates") for name, spec in document["outputs"].items() if spec.get("updates")}
        self._text = Graph.from_dict(document).to_json()
        step = _step(self._text)
        if not step.inputs:
            raise BadInput("graph: a PyTorch function needs at least one tensor as an input")
        self._tensors, self._scalars, self._outputs = [spec.name for spec in step.inputs], step.scalars, step.outputs

        self._names = {*self._tensors, *self._scalars}
        self._updated = list(self._updates.values())

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Tensor]:
        if inputs is not None:
            named = {**inputs, **named}
        if named.keys() != self._names:
            check_names(list(named), self._tensors + self._scalars)
        # The backward pass needs an updated input's old value.
        tensors = [named[name].clone() if name in self._updated else named[name] for name in self._tensors]
        scalars = [float(named[name]) for name in self._scalars]
        if torch.compiler.is_compiling():
            results = _operator(self._text, tensors, scalars)
        else:
            results = _Eager.apply(self._text, scalars, *tensors)
        outputs = {name: results[index] for index, name in enumerate(self._outputs)}
        for name, updated in self._updates.items():
            with torch.no_grad():
                named[updated].copy_(outputs[name])
        return outputs
