"""Packed and blocked tensors, read with plain PyTorch."""

import torch

FLOAT4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def bits_of(packed):
    """Along the last axis."""
    return (packed[..., None] >> torch.arange(8, device=packed.device) & 1).flatten(-2).bool()


def values_of(q):
    if q.dtype != torch.float4_e2m1fn_x2:
        return q.float()
    codes = q.view(torch.uint8).long()
    return FLOAT4.to(q.device)[torch.stack([codes & 15, codes >> 4], -1).flatten(-2)]


def unblocked(scale):
    """With its padding."""
    rows, columns = scale.shape
    return scale.float().view(rows // 128, columns // 4, 32, 4, 4).permute(0, 3, 2, 1, 4).reshape(rows, columns)


def dequantized(q, scale, block):
    values = values_of(q)
    rows, columns = values.shape
    scale = scale if scale.dtype == torch.float32 else unblocked(scale)[:rows, : columns // block]
    return values * scale.repeat_interleave(block, 1)
