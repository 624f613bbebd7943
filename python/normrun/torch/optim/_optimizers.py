"""The optimizers' arguments and states, which are PyTorch's. The core has their formulas."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ...errors import BadInput
from .. import _private
from ._buckets import Bucket, Sharding, lies_like, sharding_of

_Group = dict[str, Any]
_State = dict[str, Any]


class _Part(NamedTuple):
    """The parameters of a group that go into one bucket."""

    group: _Group
    states: list[_State]
    has_new_state: bool
    bucket: Bucket


def _total_norm(buckets: list[Bucket]) -> Tensor:
    sums: dict[Sharding | None, list[Tensor]] = {}
    device = buckets[0].device
    for bucket in buckets:
        sums.setdefault(bucket.sharding, []).append(bucket.sum_of_squares().to(device))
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

    def _steps(self, states: list[_State], device: torch.device) -> list[Tensor] | None:
        return None

    def _is_skipped(self) -> bool:
        return False

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        # A decorator would import Dynamo along with this module.
        torch.compiler.disable(self._step)() if torch.compiler.is_compiling() else self._step()
        return loss

    @torch.no_grad()
    def _step(self) -> None:
        parts = [] if self._is_skipped() else [part for group in self.param_groups for part in self._parts_of(group)]
        of_scaler = {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}
        scalars = {name: scalar.float() for name, scalar in of_scaler.items() if scalar is not None}
        if self.max_grad_norm is not None and parts:
            norm = _total_norm([part.bucket for part in parts])
            self.grad_norm = norm / scalars["grad_scale"].to(norm.device) if "grad_scale" in scalars else norm
            scalars["grad_norm"] = self.grad_norm
        for group, states, has_new_state, bucket in parts:
            numbers = self._numbers(group, has_new_state) | {"max_grad_norm": self.max_grad_norm or 0}
            numbers |= {name: group[name] for name in ("lr", "weight_decay", "maximize")}
            # A rate on a GPU stays there, so that a CUDA graph follows its changes.
            rate = {"lr": numbers.pop("lr").double()} if getattr(group["lr"], "is_cuda", False) else {}
            numbers = {name: float(number) for name, number in numbers.items()}
            bucket.update(self._steps(states, bucket.device), numbers, scalars | rate)

    def _parts_of(self, group: _Group) -> Iterator[_Part]:
        if group["differentiable"]:
            raise BadInput("differentiable: normrun's optimizers have no gradients; use PyTorch's")
        keys = self._state_keys(group)
        alike: dict[tuple[Any, ...], list[tuple[Tensor, Tensor, _State]]] = {}
        for param in group["params"]:
            if (grad := param.grad) is not None:
                state = self.state[param] if keys else {}
                has_new_state = _add_missing(state, keys.values(), param)
                kind = has_new_state, sharding_of(param), param.device, param.dtype
                alike.setdefault(kind, []).append((param, grad, state))
        for (has_new_state, sharding, *_), rows in alike.items():
            params, grads, states = map(list, zip(*rows, strict=True))
            if self.max_grad_norm is not None and any(map(_private.is_flat_shard, params)):
                raise BadInput("max_grad_norm: under FullyShardedDataParallel, use the model's clip_grad_norm_")
            columns = {role: [state[key] for state in states] for role, key in keys.items()}
            bucket = Bucket({"param": params, "grad": grads} | columns, sharding)
            # A state that was loaded may lie in another order than its parameter. It would be copied at every step.
            for role, place, _ in bucket.copied:
                copy, param = bucket.columns[role][place], params[place]
                if role != "param" and not sharding and not param.is_complex() and lies_like(copy, param):
                    states[place][keys[role]] = copy
            torch.autograd.graph.increment_version(params)
            yield _Part(group, states, has_new_state, bucket)


def _add_missing(state: _State, keys: Iterable[str], param: Tensor) -> bool:
    missing = [key for key in keys if state.get(key) is None]
    for key in missing:
        state[key] = torch.zeros_like(param)
    return bool(missing)


class AdamW(_Optimizer, torch.optim.AdamW):
    """`torch.optim.AdamW`. With `max_grad_norm`, a step first clips the gradients as `clip_grad_norm_` would."""

    def _state_keys(self, group: _Group) -> dict[str, str]:
        return {key: key for key in ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"])}

    def _numbers(self, group: _Group, has_new_state: bool) -> dict[str, Any]:
        return {"beta1": group["betas"][0], "beta2": group["betas"][1], "eps": group["eps"]}

    def _steps(self, states: list[_State], device: torch.device) -> list[Tensor]:
        for state in states:
            step = state.get("step", 0)
            if not isinstance(step, Tensor) or step.dtype != torch.float32 or step.device != device:
                state["step"] = torch.full((), float(step), dtype=torch.float32, device=device)
        return [state["step"] for state in states]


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
