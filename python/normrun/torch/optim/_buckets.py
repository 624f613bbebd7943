"""Parameters, with their gradients and states, as the flat lists that the core takes."""

import collections
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _core
from ..._document import dtype_name
from ...errors import BadInput
from .._translation.strides import order_of

_PLAIN_TYPES = Tensor, torch.nn.Parameter
_DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.float64


class Sharding(NamedTuple):
    mesh: Any
    #: The mesh's axes along which ranks hold different elements.
    axes: tuple[int, ...]


def _is_dtensor(tensor: Tensor) -> bool:
    """No DTensor exists before its module is imported, and importing it takes a second."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local_parts(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], Sharding | None]:
    """This rank's part of a parameter and its companions, as plain tensors of real numbers."""
    param, sharding = tensors["param"], None
    if tensors["grad"].is_sparse:
        tensors = tensors | {"grad": tensors["grad"].to_dense()}
    if type(param) not in _PLAIN_TYPES and _is_dtensor(param):
        axes = tuple(axis for axis, placement in enumerate(param.placements) if not placement.is_replicate())
        sharding = Sharding(param.device_mesh, axes)
        if tensors["grad"].placements != param.placements:
            tensors = tensors | {"grad": tensors["grad"].redistribute(placements=param.placements)}
        tensors = {role: tensor.to_local() for role, tensor in tensors.items()}
    if param.is_complex():
        tensors = {role: torch.view_as_real(tensor.resolve_conj()) for role, tensor in tensors.items()}
    return tensors, sharding


def lies_like(tensor: Tensor, param: Tensor) -> bool:
    """Whether each element of the tensor is at the same place in its memory as the parameter's is."""
    if tensor.shape != param.shape:
        raise BadInput(f"optimizer: a parameter of shape {[*param.shape]} has a state of shape {[*tensor.shape]}")
    if tensor.dtype != param.dtype or tensor.device != param.device or tensor.is_neg():
        return False
    own, wanted = tensor.stride(), param.stride()
    return own == wanted or all(a == b or size == 1 for a, b, size in zip(own, wanted, param.shape, strict=True))


class Bucket:
    """Parameters of one device and dtype that are updated with the same settings."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        if device.type not in ("cpu", "cuda") or dtype not in _DTYPES:
            raise BadInput(f"optimizer: a parameter is {dtype} on {device}, and must be a float on the CPU or CUDA")
        self.device, self._dtype = device, dtype
        self._spare = torch.empty(_core.SPARE_BYTES, dtype=torch.uint8, device=device)
        self._lengths: list[int] = []
        self._addresses: dict[str, list[int]] = collections.defaultdict(list)
        #: All tensors behind those addresses, and the ones that a copy stands in for.
        self._held: list[Tensor] = []
        self._copied: list[tuple[Tensor, Tensor]] = []

    def add(self, tensors: dict[str, Tensor], step: Tensor | None) -> None:
        param = tensors["param"]
        if not param.is_contiguous() and not param.permute(order_of(param)).is_contiguous():
            param = torch.empty_like(param, memory_format=torch.contiguous_format)
        for role, given in tensors.items():
            if type(given) not in _PLAIN_TYPES and type(given).__torch_dispatch__ is not Tensor.__torch_dispatch__:
                raise BadInput(f"optimizer: a {role} is a {type(given).__name__}, and must be a tensor or a DTensor")
            tensor = given
            if given is not param and not lies_like(given, param):
                tensor = torch.empty_like(param).copy_(given)
                self._copied += [(given, tensor)] * (role != "grad")
            self._held.append(tensor)
            self._addresses[role].append(tensor.data_ptr())
        if step is not None:
            self._addresses["step"].append(step.data_ptr())
        self._lengths.append(param.numel())

    def sum_of_squares(self) -> Tensor:
        """Of the gradients, in float64."""
        lists = self._lists("grad")
        partials = torch.zeros(lists.count_partials(), dtype=torch.float64, device=self.device)
        lists.sum_squares(partials.data_ptr())
        return partials.sum()

    def update(self, is_adamw: bool, numbers: dict[str, float], scalars: dict[str, Tensor]) -> None:
        lists = self._lists(*self._addresses)
        scalars = {name: scalar.to(self.device) for name, scalar in scalars.items()}
        scratch = torch.empty(lists.count_scratch(), dtype=torch.float64, device=self.device)
        lists.update(is_adamw, numbers, {name: one.data_ptr() for name, one in scalars.items()}, scratch.data_ptr())
        for given, copy in self._copied:
            given.copy_(copy)

    def _lists(self, *roles: str) -> _core.TensorLists:
        stream = torch.cuda.current_stream(self.device).cuda_stream if self.device.type == "cuda" else 0
        addresses = {role: self._addresses[role] for role in roles}
        return _core.TensorLists(
            str(self.device), stream, self._spare.data_ptr(), dtype_name(self._dtype), self._lengths, addresses
        )
