"""Converts a model's norm layers in place."""

import dataclasses
import functools
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.parametrize import is_parametrized
from torch.overrides import TorchFunctionMode

from ..errors import BadInput
from . import functional, nn
from ._activations import of_module
from ._function.modes import is_intercepting
from ._layers.timm import has_timms_forward, is_timms_layer_norm
from ._layers.traced import TracedForward
from ._private import AnyTrackingNorm, has_hooks
from ._translation.writer import Unsupported

_LAYERS = {getattr(torch.nn, name): getattr(nn, name) for name in nn.__all__ if name != "functional"}
_NORM_TYPES = *_LAYERS, AnyTrackingNorm
_FUNCTIONS = {
    getattr(torch.nn.functional, name): getattr(functional, name)
    for name in ("layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm")
}
_FUNCTIONS_KEEPING_LAYOUT = _FUNCTIONS | {
    torch.nn.functional.group_norm: functools.partial(functional.group_norm, keep_layout=True),
    torch.nn.functional.instance_norm: functools.partial(functional.instance_norm, keep_layout=True),
}

_REPLACED = "replaced by normrun's layer"
_FUSED = "fused with its activation"
_REDIRECTED = "its own forward runs, on normrun's functional norms"
_TRACED = "its forward runs as one graph"


@dataclasses.dataclass
class Report:
    """By the names of `model.named_modules()`."""

    #: How each module was changed.
    changed: dict[str, str]
    #: Why each other norm was not.
    left: dict[str, str]

    def __str__(self) -> str:
        lines = [f"normrun changed {len(self.changed)} norms, and left {len(self.left)}."]
        lines += [f"{count:5} {how}" for how, count in Counter(self.changed.values()).items()]
        return "\n".join(lines + [f"left {name or 'the model'}: {reason}" for name, reason in self.left.items()])


class _Redirect(TorchFunctionMode):
    """Sends the calls of some functions to others."""

    def __init__(self, functions: dict[Any, Any]) -> None:
        super().__init__()
        self._functions = functions

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._functions.get(func, func)(*args, **(kwargs or {}))


def _is_eager() -> bool:
    return not (torch.compiler.is_compiling() or is_intercepting())


def _redirected(original: Callable[..., Any], keep_layout: bool) -> Callable[..., Any]:
    functions = _FUNCTIONS_KEEPING_LAYOUT if keep_layout else _FUNCTIONS

    def forward(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not _is_eager():
            return original(self, *args, **kwargs)
        with _Redirect(functions):
            return original(self, *args, **kwargs)

    return forward


def _layer_norm(original: Callable[..., Any], keep_layout: bool) -> Callable[..., Any]:
    """For timm's LayerNorm. Redirecting its one call would take longer than the launch."""
    redirected = _redirected(original, keep_layout)

    def forward(self: Any, x: Tensor) -> Any:
        if self._fast_norm:
            return redirected(self, x)
        return functional.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)

    return forward


def _traced(base: Any, traced: TracedForward) -> Callable[..., Any]:
    def forward(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        y = None if torch.compiler.is_compiling() or kwargs or len(args) != 1 else traced(self, args[0])
        return base.forward(self, *args, **kwargs) if y is None else y

    return forward


def _fused(original: Callable[..., Any], keep_layout: bool) -> Callable[..., Any]:
    """For timm's layers that give `act(drop(norm(x)))`. Programs swap both children, and hook them to get features."""
    redirected = _redirected(original, keep_layout)

    def forward(self: torch.nn.Module, x: Tensor) -> Any:
        if not _is_eager() or not isinstance(x, Tensor) or x.dim() != 4:
            return original(self, x)
        act, drop = self.act, self.drop
        activation = of_module(act)
        is_known = type(drop) is torch.nn.Identity and (activation or type(act) is torch.nn.Identity)
        if not is_known or has_hooks(act) or has_hooks(drop) or getattr(self, "_fast_norm", False):
            return redirected(self, x)
        if isinstance(self, torch.nn.BatchNorm2d):
            return nn.run_batch_norm(self, x, None, activation)
        arguments = x, self.num_groups, self.weight, self.bias, self.eps
        return functional.group_norm(*arguments, activation=activation, keep_layout=keep_layout)

    return forward


@functools.cache
def _traced_forward(base: Any, names: tuple[tuple[str, ...], tuple[str, ...]]) -> TracedForward:
    return TracedForward(base, *names)


@functools.cache
def _subclass(base: Any, how: str, detail: Any) -> type:
    """It keeps the base's name, by which libraries such as Transformers find their norms."""
    if how == _TRACED:
        forward = _traced(base, _traced_forward(base, detail))
    else:
        wrap = _fused if how == _FUSED else _layer_norm if is_timms_layer_norm(base) else _redirected
        forward = wrap(base.forward, detail)

    def reduce(self: torch.nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_converted, (base, how, detail), self.__getstate__()

    members = {"forward": functools.wraps(base.forward)(forward), "__reduce_ex__": reduce, "_normrun_converted": True}
    return type(base.__name__, (base,), members | {"__module__": __name__})


def _new_converted(base: Any, how: str, detail: Any) -> Any:
    """For pickles and copies, which cannot find a class that was made at run time."""
    return object.__new__(_subclass(base, how, detail))


def _sample_inputs(module: torch.nn.Module) -> list[Tensor]:
    """Rows and images that its weight may fit, to try its forward on."""
    weight = next(module.parameters(), torch.empty(8))
    dtype = weight.dtype if weight.is_floating_point() else torch.float32
    shapes = (2, 3, *weight.shape), (2, 3, 5, weight.numel()), (2, weight.numel(), 3, 5)
    return [torch.empty(shape, dtype=dtype, device=weight.device) for shape in shapes]


def _calls_functional_norm(module: torch.nn.Module) -> bool:
    """A wrong guess costs nothing but speed, so the names in its code are enough."""
    names = getattr(getattr(type(module).forward, "__code__", None), "co_names", ())
    return any(function.__name__ in names for function in _FUNCTIONS)


def _check_traceable(module: torch.nn.Module) -> None:
    base: Any = type(module)
    names = TracedForward.names_of(module)
    own = [getattr(module, name) for name in names[0]]
    # A model that has no memory yet is tried as if it were on the CPU.
    own = [
        torch.empty_like(tensor, device="cpu") if tensor is not None and tensor.is_meta else tensor for tensor in own
    ]
    refusals = []
    for x in _sample_inputs(module):
        try:
            _traced_forward(base, names).trace(module, [torch.empty_like(x, device="cpu") if x.is_meta else x, *own])
            return
        except Unsupported as refusal:
            refusals.append(refusal)
    raise next((refusal for refusal in refusals if not str(refusal).startswith("tracing")), refusals[0])


def _check_convertible(module: torch.nn.Module) -> None:
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if isinstance(module, nn._Fusing) or hasattr(module, "_normrun_converted"):
        raise Unsupported("it is normrun's already")
    if "forward" in vars(module):
        raise Unsupported("another library has replaced its forward")
    if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
        raise Unsupported("it is lazy; run the model once first")
    is_sharded = isinstance(module, getattr(fsdp, "FSDPModule", ()))
    if is_sharded or is_parametrized(module) or isinstance(module, torch.jit.ScriptModule):
        raise Unsupported("it is parametrized, sharded or scripted; convert the model before that")


def _convert(module: torch.nn.Module, keep_layout: bool, tried: dict[Any, Unsupported | None]) -> str:
    _check_convertible(module)
    base: Any = type(module)
    if base in _LAYERS:
        module.__class__ = _LAYERS[base]
        if keep_layout and isinstance(module, nn._KeepingLayout):
            module.keep_layout = True
        return _REPLACED
    if isinstance(module, torch.nn.SyncBatchNorm):
        raise Unsupported("it is a subclass of SyncBatchNorm, which calls no functional norm")
    if isinstance(module, _NORM_TYPES) or _calls_functional_norm(module):
        how = _FUSED if has_timms_forward(base) else _REDIRECTED
        module.__class__ = _subclass(base, how, keep_layout)
        return how
    names = TracedForward.names_of(module)
    if (base, names) not in tried:
        try:
            tried[base, names] = _check_traceable(module)  # type: ignore[func-returns-value]
        except Unsupported as refusal:
            tried[base, names] = refusal
    if known := tried[base, names]:
        raise known
    module.__class__ = _subclass(base, _TRACED, names)
    return _TRACED


def _looks_like_norm(module: torch.nn.Module) -> bool:
    """A block that only holds norms, such as a `ConvNormAct`, is none."""
    is_leaf = next(module.children(), None) is None
    return isinstance(module, _NORM_TYPES) or (is_leaf and "norm" in type(module).__name__.lower())


def accelerate(model: torch.nn.Module, *, keep_layout: bool = False) -> Report:
    """Converts the model's norms in place. Each keeps its parameters, buffers and hooks, and what it computes.

    With `keep_layout`, groupnorm and instancenorm keep a channels-last input's layout, where PyTorch's give a
    contiguous result. That saves two copies between convolutions, but breaks code that calls `view` on the result.
    """
    if not isinstance(model, torch.nn.Module):
        raise BadInput(f"accelerate: expected a torch.nn.Module, found {type(model).__name__}")
    report = Report({}, {})
    tried: dict[Any, Unsupported | None] = {}
    for name, module in model.named_modules():
        if _looks_like_norm(module):
            try:
                report.changed[name] = _convert(module, keep_layout, tried)
            except Unsupported as refusal:
                report.left[name] = str(refusal)
    return report
