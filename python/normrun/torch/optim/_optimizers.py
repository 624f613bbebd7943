"""The optimizers' arguments and states, which are PyTorch's. The core has their formulas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ...errors import BadInput
from .. import _private
from ._buckets import Bucket, Sharding, lies_like, local_parts

_Group = dict[str, Any]


class _Key(NamedTuple):
    """What the parameters of one bucket have in common."""

    group: int
    device: torch.device
    dtype: torch.dtype
    sharding: Sharding | None
    has_new_state: bool


def _total_norm(buckets: dict[_Key, Bucket]) -> Tensor:
    sums: dict[Sharding | None, list[Tensor]] = {}
    device = next(iter(buckets)).device
    for key, bucket in buckets.items():
        sums.setdefault(key.sharding, []).append(bucket.sum_of_squares().to(device))
    totals = []
    for sharding, parts in sums.items():
        total = sum(parts[1:], parts[0])
        if sharding is not None:
            total = total.to(sharding.mesh.device_type)
            for axis in sharding.axes:
                dist.all_reduce(total, group=sharding.mesh.get_group(axis))
        totals.append(total.to(device))
    return sum(totals[1:], totals[0]).sqrt()


class _Optimizer(torch.optim.Optimizer):
    #: GradScaler then sets `grad_scale` and `found_inf` for the step, and does not wait for the GPU.
    _step_supports_amp_scaling = True

    #: The norm of all gradients in the last step, before clipping. None without `max_grad_norm`.
    grad_norm: Tensor | None = None

    def __init__(self, *arguments: Any, max_grad_norm: float | None = None, **keywords: Any) -> None:
        if max_grad_norm is not None and not max_grad_norm >= 0:
            raise BadInput(f"max_grad_norm: {max_grad_norm} must be 0 or more")
        super().__init__(*arguments, **keywords)
        self.max_grad_norm = max_grad_norm

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "max_grad_norm": self.max_grad_norm}

    def _state_keys(self, group: _Group) -> dict[str, str]:
        """For each of the core's roles, the key in PyTorch's state."""
        raise NotImplementedError

    def _numbers(self, group: _Group, has_new_state: bool) -> dict[str, Any]:
        raise NotImplementedError

    def _step_of(self, state: dict[str, Any], device: torch.device) -> Tensor | None:
        return None

    def _is_skipped(self) -> bool:
        return False

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step()
        return loss

    @torch.compiler.disable
    @torch.no_grad()
    def _step(self) -> None:
        buckets = {} if self._is_skipped() else self._fill_buckets()
        of_scaler = {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}
        scalars = {name: scalar.float() for name, scalar in of_scaler.items() if scalar is not None}
        if self.max_grad_norm is not None and buckets:
            norm = _total_norm(buckets)
            self.grad_norm = norm / scalars["grad_scale"].to(norm.device) if "grad_scale" in scalars else norm
            scalars["grad_norm"] = self.grad_norm
        for key, bucket in buckets.items():
            group = self.param_groups[key.group]
            numbers = self._numbers(group, key.has_new_state) | {"max_grad_norm": self.max_grad_norm or 0}
            numbers |= {name: group[name] for name in ("lr", "weight_decay", "maximize")}
            # A rate on a GPU stays there, so that a CUDA graph follows its changes.
            rate = {"lr": numbers.pop("lr").double()} if getattr(group["lr"], "is_cuda", False) else {}
            numbers = {name: float(number) for name, number in numbers.items()}
            bucket.update(isinstance(self, AdamW), numbers, scalars | rate)

    def _fill_buckets(self) -> dict[_Key, Bucket]:
        buckets: dict[_Key, Bucket] = {}
        written = []
        for number, group in enumerate(self.param_groups):
            if group["differentiable"]:
                raise BadInput("differentiable: normrun's optimizers have no gradients; use PyTorch's")
            keys = self._state_keys(group)
            for param in group["params"]:
                if param.grad is None:
                    continue
                if self.max_grad_norm is not None and _private.is_flat_shard(param):
                    raise BadInput("max_grad_norm: under FullyShardedDataParallel, use the model's clip_grad_norm_")
                state = self.state[param] if keys else {}
                has_new_state = any(state.get(key) is None for key in keys.values())
                tensors = {"param": param, "grad": param.grad}
                for role, key in keys.items():
                    tensors[role] = _state_like(param, state, key)
                tensors, sharding = local_parts(tensors)
                local = tensors["param"]
                place = _Key(number, local.device, local.dtype, sharding, has_new_state)
                if place not in buckets:
                    buckets[place] = Bucket(local.device, local.dtype)
                buckets[place].add(tensors, self._step_of(state, place.device))
                written.append(param)
        torch.autograd.graph.increment_version(written)
        return buckets


def _state_like(param: Tensor, state: dict[str, Any], key: str) -> Tensor:
    """A state that was loaded may lie in another order than its parameter does."""
    tensor = state.get(key)
    if tensor is None:
        tensor = state[key] = torch.zeros_like(param)
    elif tensor.stride() != param.stride() and not lies_like(tensor, param):
        tensor = state[key] = torch.empty_like(param).copy_(tensor)
    return tensor


class AdamW(_Optimizer, torch.optim.AdamW):
    """`torch.optim.AdamW`. With `max_grad_norm`, a step first clips the gradients as `clip_grad_norm_` would."""

    def _state_keys(self, group: _Group) -> dict[str, str]:
        return {key: key for key in ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"])}

    def _numbers(self, group: _Group, has_new_state: bool) -> dict[str, Any]:
        return {"beta1": group["betas"][0], "beta2": group["betas"][1], "eps": group["eps"]}

    def _step_of(self, state: dict[str, Any], device: torch.device) -> Tensor:
        step = state.get("step", 0)
        if not isinstance(step, Tensor) or step.device != device or step.dtype != torch.float32:
            step = state["step"] = torch.full((), float(step), dtype=torch.float32, device=device)
        return step


class SGD(_Optimizer, torch.optim.SGD):
    """`torch.optim.SGD`. With `max_grad_norm`, a step first clips the gradients as `clip_grad_norm_` would."""

    def _state_keys(self, group: _Group) -> dict[str, str]:
        return {"momentum": "momentum_buffer"} if group["momentum"] != 0 else {}

    def _numbers(self, group: _Group, has_new_state: bool) -> dict[str, Any]:
        # A parameter's first gradient is not dampened.
        dampening = 0 if has_new_state else group["dampening"]
        return {"momentum": group["momentum"], "dampening": dampening, "nesterov": group["nesterov"]}

    def _is_skipped(self) -> bool:
        """A step that GradScaler skips must not count as the first, so with dampening the host has to know."""
        found_inf = getattr(self, "found_inf", None)
        if found_inf is None:
            return False
        dampened = (param for group in self.param_groups if group["dampening"] for param in group["params"])
        return any(param.grad is not None and param not in self.state for param in dampened) and bool(found_inf)
