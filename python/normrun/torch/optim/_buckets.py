"""Parameters, with their gradients and states, as the flat lists that the core takes.

A step looks at every tensor, so the common case is checked for whole lists at once.
"""

import functools
import sys
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ... import _core
from ..._document import dtype_name
from ...errors import BadInput

#: By role, a tensor for each parameter. The roles are "param", "grad", and those of the states.
Columns: TypeAlias = dict[str, list[Tensor]]

_PLAIN_TYPES = {Tensor, torch.nn.Parameter}
_DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.float64
_form_of = attrgetter("shape", "dtype", "device", "layout")


class Sharding(NamedTuple):
    mesh: Any
    #: The mesh's axes along which ranks hold different elements.
    axes: tuple[int, ...]


def sharding_of(param: Tensor) -> Sharding | None:
    """None for all but a DTensor. None of those exists before its module is imported, which takes a second."""
    module = sys.modules.get("torch.distributed.tensor")
    if type(param) in _PLAIN_TYPES or module is None or not isinstance(param, module.DTensor):
        return None
    axes = tuple(axis for axis, placement in enumerate(param.placements) if not placement.is_replicate())
    return Sharding(param.device_mesh, axes)


def _local_parts(columns: Columns) -> Columns:
    pairs = zip(columns["grad"], columns["param"], strict=True)
    grads = [
        grad if grad.placements == param.placements else grad.redistribute(placements=param.placements)
        for grad, param in pairs
    ]
    return {role: [one.to_local() for one in column] for role, column in (columns | {"grad": grads}).items()}


@functools.lru_cache(maxsize=4096)
def _is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether the elements fill their memory, in any order."""
    expected = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def lies_like(tensor: Tensor, param: Tensor) -> bool:
    """Whether each element of the tensor is at the same place in its memory as the parameter's is."""
    if tensor.shape != param.shape:
        raise BadInput(f"optimizer: a parameter of shape {[*param.shape]} has a state of shape {[*tensor.shape]}")
    if _form_of(tensor) != _form_of(param) or tensor.is_neg():
        return False
    return all(a == b or size == 1 for a, b, size in zip(tensor.stride(), param.stride(), param.shape, strict=True))


def _check_types(role: str, column: list[Tensor]) -> None:
    kinds: set[Any] = set(map(type, column))
    for kind in kinds - _PLAIN_TYPES:
        if kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise BadInput(f"optimizer: a {role} is a {kind.__name__}, and must be a plain tensor or a DTensor")


class Bucket:
    """Parameters of one device, dtype and sharding, which are updated with the same settings."""

    def __init__(self, columns: Columns, sharding: Sharding | None) -> None:
        self.sharding = sharding
        columns = columns | {"grad": [grad.to_dense() if grad.is_sparse else grad for grad in columns["grad"]]}
        columns = _local_parts(columns) if sharding else columns
        if columns["param"][0].is_complex():
            columns = {role: [torch.view_as_real(one.resolve_conj()) for one in columns[role]] for role in columns}
        self.device, self._dtype = columns["param"][0].device, columns["param"][0].dtype
        if self.device.type not in ("cpu", "cuda") or self._dtype not in _DTYPES:
            raise BadInput(f"optimizer: a parameter is {self._dtype} on {self.device}, not a float on the CPU or CUDA")
        #: Each tensor that a copy stands in for: its role, its place, and the tensor.
        self.copied: list[tuple[str, int, Tensor]] = []
        self.columns = self._laid_alike(columns)
        self._lengths = list(map(Tensor.numel, self.columns["param"]))
        self._spare = torch.empty(_core.SPARE_BYTES, dtype=torch.uint8, device=self.device)

    def _laid_alike(self, columns: Columns) -> Columns:
        """With copies in place of the tensors that are not dense, or do not lie as their parameters do."""
        for role, column in columns.items():
            _check_types(role, column)
        params, laid = list(columns["param"]), {}
        forms, strides = list(map(_form_of, params)), list(map(Tensor.stride, params))
        for place, (form, stride) in enumerate(zip(forms, strides, strict=True)):
            if not _is_dense(form[0], stride):
                self.copied.append(("param", place, params[place]))
                params[place] = params[place].contiguous()
                strides[place] = params[place].stride()
        for role in list(columns)[1:]:
            column = laid[role] = list(columns[role])
            facts = zip(map(_form_of, column), map(Tensor.stride, column), map(Tensor.is_neg, column), strict=True)
            for place, own in enumerate(facts):
                if own != (forms[place], strides[place], False) and not lies_like(column[place], params[place]):
                    self.copied += [(role, place, column[place])] * (role != "grad")
                    column[place] = torch.empty_like(params[place]).copy_(column[place])
        return {"param": params} | laid

    def sum_of_squares(self) -> Tensor:
        """Of the gradients, in float64."""
        lists = self._lists({"grad": self.columns["grad"]})
        partials = torch.zeros(lists.count_partials(), dtype=torch.float64, device=self.device)
        lists.sum_squares(partials.data_ptr())
        return partials.sum()

    def update(self, steps: list[Tensor] | None, numbers: dict[str, float], scalars: dict[str, Tensor]) -> None:
        """By AdamW if there are `steps`, or else by SGD."""
        lists = self._lists(self.columns | ({"step": steps} if steps else {}))
        scalars = {name: scalar.to(self.device) for name, scalar in scalars.items()}
        scratch = torch.empty(lists.count_scratch(), dtype=torch.float64, device=self.device)
        lists.update(bool(steps), numbers, {name: one.data_ptr() for name, one in scalars.items()}, scratch.data_ptr())
        for role, place, original in self.copied:
            original.copy_(self.columns[role][place])

    def _lists(self, columns: Columns) -> _core.TensorLists:
        stream = torch.cuda.current_stream(self.device).cuda_stream if self.device.type == "cuda" else 0
        addresses = {role: list(map(Tensor.data_ptr, column)) for role, column in columns.items()}
        dtype, spare = dtype_name(self._dtype), self._spare.data_ptr()
        return _core.TensorLists(str(self.device), stream, spare, dtype, self._lengths, addresses)
