"""The norm layers of `torch.nn`, with the same arguments, state dicts and behaviour, on normrun's kernels.

Each is a subclass of PyTorch's layer. It also takes an `activation`, and a call takes a `residual`; the result is then
`activation(norm(input) + residual)`. All attributes are read at each call.
"""

from typing import Any

import torch
from torch import Tensor

from . import functional
from ._activations import Activation, ActivationLike, as_activation
from ._norm_reference import finish_in_torch
from ._norms import is_servable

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


class _Fusing(torch.nn.Module):
    fused_activation: Activation | None = None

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


class _BatchNorm(_Fusing):
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        # A symbolic tracer cannot answer this, and PyTorch's own layers are opaque to it.
        if not isinstance(input, torch.fx.Proxy):
            self._check_input_dim(input)
        return run_batch_norm(self, input, residual, self.fused_activation)


class BatchNorm1d(_BatchNorm, torch.nn.BatchNorm1d):
    pass


class BatchNorm2d(_BatchNorm, torch.nn.BatchNorm2d):
    pass


class BatchNorm3d(_BatchNorm, torch.nn.BatchNorm3d):
    pass


class SyncBatchNorm(_Fusing, torch.nn.SyncBatchNorm):
    """Unlike PyTorch's, it also runs on the CPU."""

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if not is_servable(input, self.weight, self.bias, residual, None):
            return finish_in_torch(super().forward(input), residual, self.fused_activation)
        self._check_input_dim(input)
        self._check_non_zero_input_channels(input)
        if not self.training:
            return run_batch_norm(self, input, residual, self.fused_activation)
        mean, variance, momentum = begin_batch(self)
        arguments = input, mean, variance, self.weight, self.bias, momentum, self.eps, self.process_group
        return functional.sync_batch_norm(*arguments, residual=residual, activation=self.fused_activation)

    @classmethod
    def convert_sync_batchnorm(cls, module: torch.nn.Module, process_group: Any = None) -> torch.nn.Module:
        """As PyTorch's, but it gives these layers, and keeps a fused activation."""
        activations = {
            name: layer.fused_activation for name, layer in module.named_modules() if isinstance(layer, _Fusing)
        }
        converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(module, process_group)
        for name, layer in converted.named_modules():
            if type(layer) is torch.nn.SyncBatchNorm:
                layer.__class__, layer.fused_activation = SyncBatchNorm, activations.get(name)
        return converted


class _InstanceNorm(_KeepingLayout):
    batched_rank: int

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        is_tensor = isinstance(input, Tensor)
        # PyTorch's layer deals with an input that has no batch axis, or that is wrong.
        if is_tensor and (input.dim() != self.batched_rank or input.shape[1] != self.num_features):
            return finish_in_torch(super().forward(input), residual, self.fused_activation)
        return _run_instance_norm(self, input, residual, self.fused_activation)

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        return _run_instance_norm(self, input, None, None)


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
