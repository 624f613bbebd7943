"""Between a tensor's values and the array that holds them, for every dtype and layout of a graph."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .subject import Json, Subject, Tensors, rounded

_FLOAT4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def _bit_axis(spec: Json, like: Tensor) -> int:
    is_channels_last = spec["layout"] == "channels_last" if "layout" in spec else like.dim() > 2 and like.stride(1) == 1
    return 1 if is_channels_last else -1


def _with_strides(tensor: Tensor, strides: list[int]) -> Tensor:
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def stored(values: Tensor, spec: Json) -> Tensor:
    """Takes values that are rounded already. A packed axis must fill whole bytes."""
    if spec["dtype"] == "bit":
        axis = _bit_axis(spec, values)
        bits = values.movedim(axis, -1).unflatten(-1, (-1, 8)).to(torch.uint8)
        shifts = torch.arange(8, dtype=torch.uint8, device=values.device)
        return (bits << shifts).sum(-1, dtype=torch.uint8).movedim(-1, axis)
    if spec["dtype"] == "float4_e2m1fn":
        size = values.abs()
        codes = torch.where(size <= 2, 2 * size, (size + 2).clamp(max=6) + (size > 4)) + 8 * values.signbit()
        return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
    if spec["dtype"] == "float8_e8m0fnu":
        values = (values.view(torch.int32) >> 23).to(torch.uint8)
    if spec.get("layout") == "blocked_128x4":
        matrix = values.flatten(0, -2)
        matrix = matrix.view(torch.uint8) if values.element_size() == 1 else matrix
        padded = F.pad(matrix, (0, -matrix.shape[1] % 4, 0, -matrix.shape[0] % 128))
        tiles = padded.view(-1, 4, 32, padded.shape[1] // 4, 4).transpose(1, 3)
        return tiles.reshape(padded.shape).view(values.dtype)
    return _with_strides(values, spec["strides"]) if spec.get("strides") else values


def values_of(array: Tensor, spec: Json, shape: list[int]) -> Tensor:
    if spec["dtype"] == "bit":
        axis = 1 if array.dim() > 1 and array.shape[1] != shape[1] else -1
        shifts = torch.arange(8, dtype=torch.uint8, device=array.device)
        return (array.movedim(axis, -1)[..., None] >> shifts & 1).flatten(-2).movedim(-1, axis).bool()
    if spec["dtype"] == "float4_e2m1fn":
        pairs = array.view(torch.uint8)
        codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2).int()
        return torch.tensor(_FLOAT4, device=array.device)[codes & 7] * (1 - codes // 8 * 2)
    if spec.get("layout") == "blocked_128x4":
        matrix = array.float().view(-1, array.shape[1] // 4, 32, 4, 4).transpose(1, 3).reshape(array.shape)
        return matrix[: math.prod(shape[:-1]), : shape[-1]].reshape(shape)
    return array


def _drawn(spec: Json, shape: list[int], device: str) -> Tensor:
    ((kind, numbers),) = spec.get("init", {"normal": [0, 1]}).items()
    tensor = torch.empty(shape, device=device)
    if kind == "sequence":
        tensor = numbers[0] + numbers[1] * torch.arange(tensor.numel(), device=device).view(shape)
    else:
        tensor = tensor.fill_(numbers) if kind == "constant" else getattr(tensor, kind + "_")(*numbers)
    tensor = tensor > 0 if spec["dtype"] in ("bool", "bit") else rounded(tensor, spec["dtype"])
    if spec.get("layout") == "channels_last" and tensor.dim() > 2:
        tensor = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    return stored(tensor, spec)


def draw_inputs(subject: Subject) -> Tensors:
    specs = {name: subject.spec(name) for name in subject.document["inputs"]}
    return {name: _drawn(spec, subject.shape(spec["shape"]), subject.device) for name, spec in specs.items()}
