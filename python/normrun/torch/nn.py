"""The norm layers of `torch.nn`, with the same arguments, state dicts and behaviour, on normrun's kernels.

Each is a subclass of PyTorch's layer. It also takes an `activation`, and a call takes a `residual`; the result is then
`activation(norm(input) + residual)`. All attributes are read at each call.
"""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor

from ..errors import BadInput
from . import functional
from ._activations import Activation, ActivationLike, as_activation
from ._layers.norm_reference import finish_in_torch
from ._layers.norms import is_servable
from ._layers.symbolic_trace import is_in_trace, record_call
from ._layers.timm import has_timms_forward
from ._private import AnyBatchNorm, check_batch_norm_input

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
    "SyncBatchNorm",
    "functional",
]


def _publish_signature(layer: Any) -> None:
    """Shows PyTorch's arguments and ours in place of `*args, **kwargs`, for callers such as `skip_init` that look."""
    initialize, signatures = layer.__init__, [inspect.signature(base.__init__) for base in layer.__mro__[1:]]
    theirs = inspect.signature(getattr(torch.nn, layer.__name__).__init__)
    ours = {name: one for each in signatures for name, one in each.parameters.items() if one.kind is one.KEYWORD_ONLY}

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)

    parameters = list((dict(theirs.parameters) | ours).values())
    __init__.__signature__ = theirs.replace(parameters=parameters)  # type: ignore[attr-defined]
    layer.__init__ = __init__


class _Fusing(torch.nn.Module):
    fused_activation: Activation | None = None

    def __init_subclass__(cls, **keys: Any) -> None:
        super().__init_subclass__(**keys)
        if cls.__module__ == __name__ and cls.__name__ in __all__:
            _publish_signature(cls)

    def __init__(self, *args: Any, activation: ActivationLike = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fused_activation = as_activation(activation)

    def extra_repr(self) -> str:
        activation = f", activation={self.fused_activation.name}" if self.fused_activation else ""
        return f"{super().extra_repr()}{activation}"


class _KeepingLayout(_Fusing):
    #: A channels-last input gives a channels-last result, even where PyTorch's is contiguous.
    keep_layout = False

    def __init__(self, *args: Any, keep_layout: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.keep_layout = keep_layout


def _insist_on_call(module: torch.nn.Module, inputs: object) -> None:
    """TransformerEncoderLayer's fast path computes its norms itself, unless one has a hook."""


class LayerNorm(_Fusing, torch.nn.LayerNorm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.fused_activation:
            self.register_forward_pre_hook(_insist_on_call)

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        arguments = input, self.normalized_shape, self.weight, self.bias, self.eps
        return functional.layer_norm(*arguments, residual=residual, activation=self.fused_activation)


class RMSNorm(_Fusing, torch.nn.RMSNorm):
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        arguments = x, self.normalized_shape, self.weight, self.eps
        return functional.rms_norm(*arguments, residual=residual, activation=self.fused_activation)


class GroupNorm(_KeepingLayout, torch.nn.GroupNorm):
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        arguments = input, self.num_groups, self.weight, self.bias, self.eps
        return functional.group_norm(
            *arguments, residual=residual, activation=self.fused_activation, keep_layout=self.keep_layout
        )


def begin_batch(layer: torch.nn.Module) -> tuple[Tensor | None, Tensor | None, float]:
    """Counts the batch as PyTorch's batchnorm layers do, and gives the running statistics and momentum for it."""
    momentum = layer.momentum
    if layer.training and not layer.track_running_stats:
        return None, None, momentum or 0.0
    if layer.training and (count := layer.num_batches_tracked) is not None:
        count.add_(1)
        momentum = 1 / float(count) if momentum is None else momentum
    return layer.running_mean, layer.running_var, 0.0 if momentum is None else momentum


def run_batch_norm(layer: torch.nn.Module, input: Tensor, residual: Tensor | None, activation: Any) -> Tensor:
    mean, variance, momentum = begin_batch(layer)
    measures = layer.training or (mean is None and variance is None)
    arguments = input, mean, variance, layer.weight, layer.bias, measures, momentum, layer.eps
    return functional.batch_norm(*arguments, residual=residual, activation=activation)


class _FusedActivation(torch.nn.Module):
    """A batchnorm's activation, as its child. It is never called.

    PyTorch's and timm's `convert_sync_batchnorm` make a plain `SyncBatchNorm`, and give it only the old layer's tensors
    and children. When this child arrives there, `_adopt` makes the new layer normrun's.
    """

    def __init__(self, activation: Activation) -> None:
        super().__init__()
        self.activation = activation


def _adopt(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    if isinstance(child, _FusedActivation) and type(parent) is torch.nn.SyncBatchNorm:
        parent.__class__, parent.fused_activation = SyncBatchNorm, child.activation


@functools.cache
def _watch_conversions() -> None:
    torch.nn.modules.module.register_module_module_registration_hook(_adopt)


class _BatchNorm(_Fusing):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._outlast_conversions()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._outlast_conversions()

    def _outlast_conversions(self) -> None:
        if self.fused_activation:
            _watch_conversions()
            self.fused = _FusedActivation(self.fused_activation)

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if is_in_trace(self, input):
            return record_call(self, input, residual)
        if not isinstance(input, torch.fx.Proxy):
            check_batch_norm_input(self, input)
        return run_batch_norm(self, input, residual, self.fused_activation)


class BatchNorm1d(_BatchNorm, torch.nn.BatchNorm1d):
    pass


class BatchNorm2d(_BatchNorm, torch.nn.BatchNorm2d):
    pass


class BatchNorm3d(_BatchNorm, torch.nn.BatchNorm3d):
    pass


class SyncBatchNorm(_BatchNorm, torch.nn.SyncBatchNorm):
    """Unlike PyTorch's, it also runs on the CPU."""

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if is_in_trace(self, input):
            return record_call(self, input, residual)
        if not is_servable(input, self.weight, self.bias, residual, None):
            return finish_in_torch(torch.nn.SyncBatchNorm.forward(self, input), residual, self.fused_activation)
        check_batch_norm_input(self, input)
        if not self.training:
            return run_batch_norm(self, input, residual, self.fused_activation)
        mean, variance, momentum = begin_batch(self)
        arguments = input, mean, variance, self.weight, self.bias, momentum, self.eps, self.process_group
        return functional.sync_batch_norm(*arguments, residual=residual, activation=self.fused_activation)

    @classmethod
    def convert_sync_batchnorm(cls, module: torch.nn.Module, process_group: Any = None) -> torch.nn.Module:
        """As PyTorch's, but it gives these layers, and never drops what a layer does beside its norm."""
        for name, layer in module.named_modules():
            if isinstance(layer, AnyBatchNorm) and not (
                _synced_kind(layer) or isinstance(layer, torch.nn.SyncBatchNorm)
            ):
                raise BadInput(
                    f'convert_sync_batchnorm: "{name}" is a {type(layer).__name__} with a forward of its own, which a '
                    "SyncBatchNorm would drop; derive it from SyncBatchNorm"
                )
        return _synced(module, process_group)


class _SyncBatchNormAct(SyncBatchNorm):
    """What timm's `BatchNormAct2d` becomes."""

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        return record_call(self, input) if is_in_trace(self, input) else self.act(self.drop(super().forward(input)))


def _synced_kind(layer: torch.nn.Module) -> type | None:
    """The class that computes what this batchnorm does, over all ranks. None if it has a forward of its own."""
    if has_timms_forward(type(layer)):
        return _SyncBatchNormAct
    plain = AnyBatchNorm, torch.nn.SyncBatchNorm, _BatchNorm, SyncBatchNorm
    return SyncBatchNorm if any(inspect.unwrap(type(layer).forward) is kind.forward for kind in plain) else None


def _synced(module: torch.nn.Module, process_group: Any) -> torch.nn.Module:
    if not isinstance(module, AnyBatchNorm):
        for name, child in module.named_children():
            module.add_module(name, _synced(child, process_group))
    elif kind := _synced_kind(module):
        module = torch.nn.SyncBatchNorm.convert_sync_batchnorm(module, process_group)
        module.__class__ = kind
    else:
        module.process_group = process_group
    return module


class _InstanceNorm(_KeepingLayout):
    batched_rank: int

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if is_in_trace(self, input):
            return record_call(self, input, residual)
        is_tensor = isinstance(input, Tensor)
        if is_tensor and input.dim() == self.batched_rank - 1 and input.shape[0] == self.num_features:
            return finish_in_torch(
                _run_instance_norm(self, input[None], None, None)[0], residual, self.fused_activation
            )
        # PyTorch's layer words the refusal of a wrong input.
        if is_tensor and (input.dim() != self.batched_rank or input.shape[1] != self.num_features):
            return finish_in_torch(super().forward(input), residual, self.fused_activation)
        return _run_instance_norm(self, input, residual, self.fused_activation)


def _run_instance_norm(layer: _InstanceNorm, input: Tensor, residual: Tensor | None, activation: Any) -> Tensor:
    measures, momentum = layer.training or not layer.track_running_stats, layer.momentum or 0.0
    arguments = input, layer.running_mean, layer.running_var, layer.weight, layer.bias, measures, momentum, layer.eps
    return functional.instance_norm(*arguments, residual=residual, activation=activation, keep_layout=layer.keep_layout)


class InstanceNorm1d(_InstanceNorm, torch.nn.InstanceNorm1d):
    batched_rank = 3


class InstanceNorm2d(_InstanceNorm, torch.nn.InstanceNorm2d):
    batched_rank = 4


class InstanceNorm3d(_InstanceNorm, torch.nn.InstanceNorm3d):
    batched_rank = 5
