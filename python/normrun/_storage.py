"""The arrays of tensors that no library can describe: those with several elements in a byte, and blocked ones."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from . import _core
from .errors import BadInput

#: A shape, and strides in elements.
Geometry: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]

ELEMENTS_PER_BYTE = {"float4_e2m1fn": 2, "bit": 8}
_ARRAY_DTYPES = {"float4_e2m1fn": ("uint8", "float4_e2m1fn_x2"), "bit": ("uint8",)}
_BLOCK_ROWS, _BLOCK_COLUMNS = 128, 4


def round_up(size: Any, multiple: int) -> Any:
    return (size + multiple - 1) // multiple * multiple


def array_dtypes(dtype: str) -> tuple[str, ...]:
    """Those of the arrays that can hold a graph's dtype."""
    return _ARRAY_DTYPES.get(dtype, (dtype,))


class Storage(NamedTuple):
    """How an input or output lies in its array. Sizes may be PyTorch's symbolic ones."""

    #: Of an input, as the graph declares it.
    shape: Sequence[int | str]
    #: Of a packed tensor, the axis along which elements share a byte, or -1 if there is no such axis.
    packed_axis: int
    is_blocked: bool
    per_byte: int

    @property
    def is_plain(self) -> bool:
        return self.per_byte == 1 and not self.is_blocked

    def array_geometry(self, shape: Sequence[Any], strides: Sequence[Any]) -> Geometry:
        """From that of the tensor."""
        if self.is_blocked:
            columns = round_up(shape[-1], _BLOCK_COLUMNS)
            return (round_up(math.prod(shape[:-1]), _BLOCK_ROWS), columns), (columns, 1)
        if self.per_byte == 1:
            return tuple(shape), tuple(strides)
        axis, per_byte = self.packed_axis, self.per_byte
        steps = [step for other, step in enumerate(strides) if other != axis and step % per_byte and shape[other] != 1]
        if axis >= 0 and shape[axis] % per_byte == 0 and not steps:
            return (
                tuple(size // per_byte if other == axis else size for other, size in enumerate(shape)),
                tuple(step if other == axis else step // per_byte for other, step in enumerate(strides)),
            )
        last = sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        return (last // per_byte + 1 if all(shape) else 0,), (1,)


def storages_of(source: _core.Source, dtypes: Mapping[str, str]) -> dict[str, Storage]:
    described = _core.describe_storage(source)
    return {name: Storage(*described[name], ELEMENTS_PER_BYTE.get(dtype, 1)) for name, dtype in dtypes.items()}


def tensor_geometries(storages: Mapping[str, Storage], inputs: Mapping[str, Geometry]) -> dict[str, Geometry]:
    """For the inputs whose arrays tell. A blocked or a flat one does not, and must fit the others' sizes."""
    known = {name: geometry for name, geometry in inputs.items() if storages[name].is_plain}
    symbols = {size for name in known for size in storages[name].shape}
    for name, (shape, strides) in inputs.items():
        declared, axis, is_blocked, per_byte = storages[name]
        if per_byte == 1 or is_blocked or axis < 0 or len(shape) != len(declared):
            continue
        if len(shape) == 1 and (isinstance(declared[0], int) or declared[0] in symbols):
            continue  # Its last byte may be partly used.
        if isinstance(declared[axis], int) and shape[axis] * per_byte != declared[axis]:
            raise BadInput(
                f'input "{name}": its shape is {list(shape)}, but the graph says {list(declared)}, '
                f"with {per_byte} elements of axis {axis} in each byte"
            )
        if strides[axis] != 1 and shape[axis] > 1 and all(shape):
            raise BadInput(f'input "{name}": the graph packs its axis {axis}, so that needs the stride 1')
        known[name] = (
            tuple(size * per_byte if other == axis else size for other, size in enumerate(shape)),
            tuple(1 if other == axis else step * per_byte for other, step in enumerate(strides)),
        )
    return known


def check_geometry(place: str, storage: Storage, given: Geometry, tensor: Geometry) -> None:
    """For an array whose strides the plan does not follow. Its bytes may also come as a vector."""
    shape, strides = storage.array_geometry(*tensor)
    span = sum((size - 1) * step for size, step in zip(shape, strides, strict=True)) + 1 if all(shape) else 0
    for sizes, steps in (shape, strides), ((span,), (1,)):
        if given[0] == sizes and all(
            size == 1 or step == own or not span for size, step, own in zip(sizes, steps, given[1], strict=True)
        ):
            return
    kind = "in blocked_128x4" if storage.is_blocked else f"with {storage.per_byte} elements in each byte"
    raise BadInput(
        f"{place}: it has shape {list(given[0])} and strides {list(given[1])}, but a tensor of shape {list(tensor[0])} "
        f"{kind} needs {list(shape)} and {list(strides)}"
    )
