"""Steps as PyTorch operators, and under autograd and `torch.func`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _core
from .checkpoints import is_recomputing, recall_generator
from .modes import PLAIN_TYPES, is_intercepting, is_transforming
from .step import Step, step_for, step_of_region

# `torch.library.custom_op` would put several layers of Python around each call.
_library = torch.library.Library("normrun", "DEF")
_TAGS = torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag


def _define(name: str, kernel: Callable[..., list[Tensor]]) -> Any:
    def fake(handle: str, tensors: list[Tensor], scalars: object) -> list[Tensor]:
        return step_for(handle).empty_results(tensors)

    _library.define(f"{name}(str step, Tensor[] tensors, float[] scalars) -> Tensor[]", tags=_TAGS)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"normrun::{name}", fake, lib=_library)
    return getattr(torch.ops.normrun, name).default


run = _define("run", lambda handle, tensors, scalars: step_for(handle).run(tensors, scalars))


def _fake_region(handle: str, tensors: list[Tensor], sizes: object) -> list[Tensor]:
    step = step_of_region(handle)
    return step.empty_results(tensors[: len(step.inputs)])


for _schema in _core.region_schemas:
    _library.define(_schema, tags=_TAGS)
_core.implement_region_operator()
torch.library.register_fake("normrun::region", _fake_region, lib=_library)
torch.library.register_fake("normrun::region.single", lambda *given: _fake_region(*given)[0], lib=_library)
#: For the backend's graphs, which autograd is done with. The core implements it, so no Python runs before its kernels.
region = torch.ops.normrun.region.default


def _run_into(handle: str, tensors: list[Tensor], written: list[Tensor], scalars: list[float]) -> None:
    step = step_for(handle)
    updated = [step.updates[name] for name in sorted(step.updates)]
    names = [name for name in step.inputs if name not in updated] + updated
    names += [name for name in step.outputs if name not in step.updates]
    step.run_named(dict(zip(names + step.scalars, (*tensors, *written, *step.typed(scalars)), strict=True)))


# torch.compile can follow an operator that writes into its arguments only if it returns no list. So another allocates.
empty_results = _define("empty_results", lambda handle, tensors, scalars: step_for(handle).empty_results(tensors))
_library.define(
    "run_into(str step, Tensor[] tensors, Tensor(a!)[] written, float[] scalars) -> ()",
    tags=(torch.Tag.needs_fixed_stride_order, torch.Tag.pt2_compliant_tag),
)
_library.impl("run_into", _run_into, "CompositeExplicitAutograd")
torch.library.register_fake("normrun::run_into", lambda handle, tensors, written, scalars: None, lib=_library)
#: Takes the inputs that are only read. `written` has the updated ones, by their outputs' names in sorted order,
#: and then a tensor for each other output.
run_into = torch.ops.normrun.run_into.default

_library.define("copy(Tensor tensor) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("copy", Tensor.clone, "CompositeExplicitAutograd")
torch.library.register_fake("normrun::copy", torch.empty_like, lib=_library)


def _recall(counters: list[Tensor]) -> list[Tensor]:
    return [counter.clone() for counter in recall_generator(counters)]


def _advance(counter: Tensor, advanced: Tensor) -> Tensor:
    return (counter if is_recomputing() else advanced).clone()


# Compiled code may be run by a checkpoint that it was not traced under, so these two ask when they run.
_library.define("recall(Tensor[] counters) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("recall", _recall, "CompositeExplicitAutograd")
torch.library.register_fake("normrun::recall", lambda counters: list(map(torch.empty_like, counters)), lib=_library)
#: Copies of what `recall_generator` gives.
recall = torch.ops.normrun.recall.default

_library.define("advance(Tensor counter, Tensor advanced) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("advance", _advance, "CompositeExplicitAutograd")
torch.library.register_fake("normrun::advance", lambda counter, advanced: torch.empty_like(counter), lib=_library)
#: The value that a counter takes after a call. A recomputation leaves it as it is.
advance = torch.ops.normrun.advance.default


def old_value(tensor: Tensor, is_saved: bool) -> Tensor:
    """A copy of a tensor that is about to change."""
    # Inductor drops a clone of a tensor that has no gradient, and the backward pass would find the new value.
    is_hidden = is_saved and torch.compiler.is_compiling() and not tensor.requires_grad
    return torch.ops.normrun.copy(tensor) if is_hidden else tensor.clone()


def call(step: Step, tensors: Sequence[Tensor], scalars: Sequence[float]) -> Sequence[Tensor]:
    """By the shortest way that is right in PyTorch's present mode."""
    results: Sequence[Tensor]
    if is_transforming():
        results = _Transformed.apply(step, tuple(scalars), *tensors)
    elif not is_direct(tensors):
        results = run(step.handle, tensors, scalars)
    elif needs_gradient(tensors):
        results = _Eager.apply(step, scalars, *tensors)
    else:
        results = step.run(tensors, scalars)
    return results


def is_direct(tensors: Sequence[Tensor]) -> bool:
    """Whether a plan may read the tensors itself, unseen by the dispatcher."""
    return PLAIN_TYPES.issuperset(map(type, tensors)) and not tensors[0].is_meta and not is_intercepting()


def needs_gradient(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any([tensor.requires_grad for tensor in tensors])


def _save(context: Any, step: Step, tensors: Sequence[Tensor], scalars: Sequence[float]) -> None:
    context.step, context.scalars = step, scalars
    context.save_for_backward(*tensors)
    context.set_materialize_grads(False)


def _gradients(
    step: Step,
    tensors: Sequence[Tensor],
    scalars: Sequence[float],
    seeds: Sequence[Tensor | None],
    wanted: tuple[bool, ...],
    runner: Callable[[Step, list[Tensor], list[float]], Sequence[Tensor]] = call,
) -> list[Tensor | None]:
    seeded = tuple([seed is not None and seed.is_floating_point() for seed in seeds])
    if not (any(seeded) and any(wanted)):
        return [None] * len(wanted)
    backward, sources, numbers, places = step.derivative(seeded, wanted)
    known = (*tensors, *seeds)
    results = runner(backward, [known[index] for index in sources], [scalars[index] for index in numbers])
    return [None if place is None else results[place] for place in places]


class _Eager(torch.autograd.Function):
    """The operator without the dispatcher, which costs more than most kernels."""

    @staticmethod
    def forward(context: Any, step: Step, scalars: Sequence[float], *tensors: Tensor) -> tuple[Tensor, ...]:
        _save(context, step, tensors, scalars)
        return tuple(step.run(tensors, scalars))

    @staticmethod
    def backward(context: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = context.needs_input_grad[2:]
        return None, None, *_gradients(context.step, context.saved_tensors, context.scalars, seeds, wanted)


class _Transformed(torch.autograd.Function):
    """The form that `torch.func` demands. PyTorch inspects its signature at each call, which is slow."""

    @staticmethod
    def forward(step: Step, scalars: Sequence[float], *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(run(step.handle, tensors, scalars))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        step, scalars, *tensors = inputs
        _save(context, step, tensors, scalars)
        context.save_for_forward(*tensors)
        context.shapes = [result.shape for result in output]

    backward = staticmethod(_Eager.backward)

    @staticmethod
    def jvp(context: Any, _step: None, _scalars: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        """The backward pass is linear in its seeds, so its own gradient by them is the forward derivative."""
        step, tensors = context.step, context.saved_tensors
        dtypes = [step.dtypes[name] for name in step.outputs]
        seeded = tuple(dtype.is_floating_point for dtype in dtypes)
        wanted = tuple(tangent is not None for tangent in tangents)
        backward, sources, numbers, places = step.derivative(seeded, wanted)
        zeros = [
            torch.zeros(shape, dtype=dtype, device=tensors[0].device)
            for shape, dtype in zip(context.shapes, dtypes, strict=True)
        ]
        known, by_place = (*tensors, *zeros), dict(zip(places, tangents, strict=True))
        results = _gradients(
            backward,
            [known[index] for index in sources],
            [context.scalars[index] for index in numbers],
            [by_place[place] for place in range(len(backward.outputs))],
            tuple(index >= len(tensors) for index in sources),
        )
        by_source = dict(zip(sources, results, strict=True))
        return tuple(by_source.get(len(tensors) + index) for index in range(len(dtypes)))

    @staticmethod
    def vmap(
        info: Any, axes: tuple[Any, ...], step: Step, scalars: Sequence[float], *tensors: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        return tuple(_map_over(step, tensors, scalars, axes[2:], info.batch_size)), 0


def _map_over(
    step: Step, tensors: Sequence[Tensor], scalars: Sequence[float], axes: Sequence[int | None], count: int
) -> list[Tensor]:
    """A run for each index, since a graph may reduce over any of its own axes."""
    batches = [
        [tensor] * count if axis is None else tensor.unbind(axis) for tensor, axis in zip(tensors, axes, strict=True)
    ]
    runs = [call(step, sample, scalars) for sample in zip(*batches, strict=True)]
    return [torch.stack(results) for results in zip(*runs, strict=True)]


def _setup_operator(ctx: Any, inputs: tuple[str, list[Tensor], list[float]], output: object) -> None:
    handle, tensors, scalars = inputs
    _save(ctx, step_for(handle), tensors, scalars)
    ctx.wanted = tuple(tensor.requires_grad for tensor in tensors)


def _differentiate_operator(context: Any, seeds: Sequence[Tensor | None]) -> tuple[Any, ...]:
    def runner(step: Step, tensors: list[Tensor], scalars: list[float]) -> Any:
        return run(step.handle, tensors, scalars)

    gradients = _gradients(context.step, context.saved_tensors, context.scalars, seeds, context.wanted, runner)
    # PyTorch takes an empty list for one of tensors.
    return None, gradients, None if context.scalars else []


torch.library.register_autograd("normrun::run", _differentiate_operator, setup_context=_setup_operator, lib=_library)
torch.library.register_vmap(
    "normrun::run",
    lambda info, axes, handle, tensors, scalars: (
        _map_over(step_for(handle), tensors, scalars, axes[1], info.batch_size),
        0,
    ),
    lib=_library,
)
