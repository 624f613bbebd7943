"""Runs a norm layer's graphs, under autograd. Each call comes through here, so it does little."""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor

from ...errors import BadInput, Error, ResourceError
from .._activations import Activation
from .._function.modes import PLAIN_TYPES, is_intercepting
from .._function.step import Step
from .._private import is_any_autocast_enabled, is_legacy_batched, plain_apply
from .._translation.strides import order_of
from .norm_graphs import ROW_NORMS, NormSpec, backward_step, forward_step, statistics_of
from .norm_reference import default_epsilon, finish_in_torch, norm_in_torch, probe_result

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_PLAIN_OR_ABSENT = PLAIN_TYPES | {type(None)}
_GRADIENTS = "dx", "dscale", "dbias", "dresidual"


class _Layer:
    """The steps of one kind of call, each made when it is first needed."""

    def __init__(self, spec: NormSpec, converts: bool, device: torch.device) -> None:
        self.spec, self.statistics = spec, statistics_of(spec)
        #: x must be copied into the result's layout first.
        self.converts = converts
        self._device = device
        self.backward = functools.cache(functools.partial(backward_step, spec))

    @functools.cached_property
    def inference(self) -> Step:
        return forward_step(self.spec)

    @functools.cached_property
    def training(self) -> Step:
        return forward_step(self.spec, saves=True)

    @functools.cached_property
    def in_place(self) -> Step:
        return forward_step(self.spec, in_place=True)

    @functools.cached_property
    def default_epsilon(self) -> float:
        spec = self.spec
        return default_epsilon(torch.promote_types(spec.x, spec.residual) if spec.adds_first else spec.x, self._device)


#: None for a kind of call that is left to PyTorch.
_layers: dict[tuple[Any, ...], _Layer | None] = {}


def _make_layer(key: tuple[Any, ...], x: Tensor) -> _Layer | None:
    op, sizes, groups, activation, adds_first, sync, keep_layout, *dtypes = key[:12]
    x_dtype, scale, bias, residual, running = dtypes
    if not all(dtype is None or dtype in _FLOATS for dtype in dtypes) or x.device.type not in ("cpu", "cuda"):
        return None
    # To PyTorch, an AMD GPU is "cuda" too.
    if x.is_cuda and torch.version.hip:
        return None
    if x.dim() < (len(sizes) if op in ROW_NORMS else 2) or not sizes:
        return None
    normalized = torch.promote_types(x_dtype, residual) if adds_first else x_dtype
    x_order = order_of(x)
    try:
        y, y_order = probe_result(op, len(sizes), normalized, x_order, x.device, (scale, bias, running))
    except (RuntimeError, ValueError, TypeError):
        return None
    y = y if residual is None or adds_first else torch.promote_types(y, residual)
    y_order = x_order if keep_layout else y_order
    # A kernel that reads along one axis and writes along another is slower than a copy followed by one that does not.
    converts = x_order[-1] != y_order[-1]
    op = "batchnorm_inference" if op == "instancenorm_inference" else op
    spec = NormSpec._make((op, sizes, groups, activation, adds_first, sync, *dtypes, y, x_order, y_order))
    return _Layer(spec._replace(x_order=y_order) if converts else spec, converts, x.device)


def is_servable(x: Any, scale: Any, bias: Any, residual: Any, running: Any) -> bool:
    """Whether the tensors are ordinary ones, and PyTorch is doing nothing but run ops on them."""
    return (
        not torch.compiler.is_compiling()
        and type(x) in PLAIN_TYPES
        and type(scale) in _PLAIN_OR_ABSENT
        and type(bias) in _PLAIN_OR_ABSENT
        and type(residual) in _PLAIN_OR_ABSENT
        and (running is None or PLAIN_TYPES.issuperset(map(type, running)))
        and x.layout is torch.strided
        and not (x.is_nested or is_intercepting())
    )


def normalize(
    op: str,
    sizes: tuple[int, ...],
    groups: int,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float | None,
    residual: Tensor | None,
    activation: Activation | None,
    running: tuple[Tensor, Tensor] | None = None,
    momentum: float = 0.0,
    keep_layout: bool = False,
    adds_first: bool = False,
    in_place: bool = False,
    sync: str | None = None,
) -> Any:
    """Gives y, with the sum if it adds first. None means that PyTorch must serve the call, or word its refusal."""
    key = (
        op,
        sizes,
        groups,
        activation,
        adds_first,
        sync,
        keep_layout,
        x.dtype,
        None if scale is None else scale.dtype,
        None if bias is None else bias.dtype,
        None if residual is None else residual.dtype,
        None if running is None else running[0].dtype,
        x.dim() if x.is_contiguous() else order_of(x),
        device := "cuda" if x.is_cuda else "cpu" if x.is_cpu else None,
        is_any_autocast_enabled() and torch.is_autocast_enabled(device or "cpu"),
    )
    try:
        layer = _layers[key]
    except KeyError:
        layer = _layers[key] = _make_layer(key, x)
    if layer is None or (epsilon is None and op != "rmsnorm"):
        return None
    if layer.converts and not in_place:
        x = torch.empty_permuted(x.shape, layer.spec.y_order, dtype=x.dtype, device=x.device).copy_(x)
    arrays = {"x": x, "epsilon": layer.default_epsilon if epsilon is None else float(epsilon)}
    differentiates = x.requires_grad
    for name, tensor in ("scale", scale), ("bias", bias), ("residual", residual):
        if tensor is not None:
            arrays[name] = tensor
            differentiates = differentiates or tensor.requires_grad
    if running is not None:
        if running[0].requires_grad or running[1].requires_grad:
            return None
        arrays["running_mean"], arrays["running_variance"] = running
        if layer.statistics:
            arrays["momentum"] = float(momentum)
    try:
        if differentiates and torch.is_grad_enabled():
            return None if in_place else _apply_norm(x, scale, bias, residual, layer, arrays)
        results = (layer.in_place if in_place else layer.inference).run_named(arrays)
    except Error as error:
        if sync is not None:
            raise
        if isinstance(error, ResourceError):
            warnings.warn(f"normrun leaves this {op} to PyTorch: {error}", stacklevel=2)
            _layers[key] = None
        return None
    return (results["y"], results["sum"]) if adds_first else results["y"]


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, scale: Any, bias: Any, residual: Any, layer: _Layer, arrays: dict[str, Any]
    ) -> Any:
        results, spec = layer.training.run_named(arrays), layer.spec
        context.layer = layer
        # PyTorch's own op, too, lets the running statistics change before the backward pass reads them.
        context.constants = {
            name: arrays[name] for name in ("epsilon", "running_mean", "running_variance") if name in arrays
        }
        context.save_for_backward(
            results["sum"] if spec.adds_first else x,
            scale,
            bias,
            residual if spec.activation else None,
            *[results[name] for name in layer.statistics],
        )
        context.set_materialize_grads(False)
        return (results["y"], results["sum"]) if spec.adds_first else results["y"]

    @staticmethod
    def backward(context: Any, dy: Tensor | None, dsum: Tensor | None = None) -> tuple[Any, ...]:
        layer, wanted = context.layer, context.needs_input_grad[:4]
        spec = layer.spec
        if dy is None:
            return dsum, None, None, dsum if wanted[3] else None, None, None
        # Without an activation, the residual's gradient is one that is there anyway.
        computed = wanted[0] or (spec.adds_first and wanted[3]), *wanted[1:3], wanted[3] and bool(spec.activation)
        x, scale, bias, residual, *statistics = context.saved_tensors
        if not any(computed):
            results = {}
        elif torch.is_grad_enabled() or not is_servable(dy, None, None, dsum, None) or is_legacy_batched(dy):
            results = _gradients_in_torch(spec, computed, (x, scale, bias, residual), context.constants, dy, dsum)
        else:
            step = layer.backward(computed, dsum is not None)
            known = {"x": x, "scale": scale, "bias": bias, "residual": residual, "dy": dy, "dsum": dsum}
            known.update(context.constants)
            known.update(zip(layer.statistics, statistics, strict=True))
            results = step.run_named({name: known[name] for name in step.names})
        dx, dscale, dbias, dresidual = map(results.get, _GRADIENTS)
        if wanted[3] and dresidual is None:
            dresidual = dx if spec.adds_first else dy
        return dx, dscale, dbias, dresidual, None, None


# `_Norm.apply` would first prepare for `torch.func`, which `is_servable` has ruled out.
_apply_norm = plain_apply(_Norm)


def _gradients_in_torch(
    spec: NormSpec, wanted: tuple[bool, ...], saved: tuple[Any, ...], constants: dict[str, Any], dy: Tensor, dsum: Any
) -> dict[str, Tensor]:
    """For second derivatives, and for gradients that are no ordinary tensors."""
    if spec.sync is not None:
        raise BadInput("SyncBatchNorm: as PyTorch's, it has first derivatives only, of ordinary tensors")
    differentiable = torch.is_grad_enabled()
    dtype = torch.promote_types(saved[0].dtype, torch.float32)
    is_frozen = spec.op == "batchnorm_inference"
    running = [constants[name].to(dtype) for name in ("running_mean", "running_variance") if is_frozen]
    with torch.enable_grad(), torch.autocast(dy.device.type, enabled=False):
        # Copies, so that autograd stops here even if one input was computed from another.
        x, scale, bias, residual = inputs = [
            None if tensor is None else tensor.to(dtype, copy=True) for tensor in saved
        ]
        y = norm_in_torch(spec.op, spec.sizes, spec.groups, x, scale, bias, constants["epsilon"], running)
        y = finish_in_torch(y, residual, spec.activation)
        chosen = {name: tensor for name, tensor, is_wanted in zip(_GRADIENTS, inputs, wanted, strict=True) if is_wanted}
        gradients = torch.autograd.grad(y, list(chosen.values()), dy.to(y.dtype), create_graph=differentiable)
    results = dict(zip(chosen, gradients, strict=True))
    if dsum is not None and wanted[0]:
        results["dx"] = results["dx"] + dsum
    return results
