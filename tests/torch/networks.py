"""Small networks with the usual arrangements of norms."""

import torch
from support import channels_last, draw, shuffled
from torch import nn


class HandWrittenNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.epsilon = nn.Parameter(torch.ones(width)), 1e-6

    def forward(self, x):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.epsilon)).to(x.dtype)


class Transformer(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norms = nn.ModuleList(norm(16) for _ in range(3))
        self.mixers = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))

    def forward(self, x):
        for norm, mixer in zip(self.norms, self.mixers, strict=True):
            x = x + mixer(norm(x))
        return x


class Residual(nn.Module):
    def __init__(self, norm, activation, bias):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1, bias=bias) for _ in range(3))
        self.norms, self.activation = nn.ModuleList(norm() for _ in range(2)), activation

    def forward(self, x):
        h = self.activation(self.norms[0](self.convolutions[0](x)))
        return self.convolutions[2](self.activation(self.norms[1](self.convolutions[1](h)) + x))


def by_slices(x):
    return torch.cat((-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]), dim=-1)


def by_chunks(x):
    front, back = x.chunk(2, -1)
    return torch.cat((-back, front), -1)


def by_pairs(x):
    real, imaginary = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack((-imaginary, real), -1).flatten(-2)


class Attention(nn.Module):
    """Two layers of normed and rotated heads, with one key for each two queries, as Hugging Face writes them."""

    def __init__(self, rotate_half):
        super().__init__()
        self.norms, self.rotate_half = nn.ModuleList(HandWrittenNorm(16) for _ in range(4)), rotate_half
        self.mixers = nn.ModuleList(nn.Linear(64, width, bias=False) for width in (64, 32) * 2)

    def forward(self, x):
        angles = torch.arange(x.shape[1], device=x.device)[:, None] * x.new_tensor(range(16)) / 16
        cos, sin = ((table * 0.5).to(x.dtype)[None, None] for table in (angles.cos(), angles.sin()))

        def heads(index):
            y = self.norms[index](self.mixers[index](x).unflatten(-1, (-1, 16))).transpose(1, 2)
            return y * cos + self.rotate_half(y) * sin

        for layer in 0, 2:
            q, k = heads(layer), heads(layer + 1)[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
            x = (q @ k.mT @ k).transpose(1, 2).flatten(2)
        return x


NETWORKS = {
    "layernorm": lambda: Transformer(nn.LayerNorm),
    "rmsnorm": lambda: Transformer(lambda width: nn.RMSNorm(width, eps=1e-6)),
    "by_hand": lambda: Transformer(HandWrittenNorm),
    "batchnorm": lambda: Residual(lambda: nn.BatchNorm2d(8), nn.ReLU6(), False),
    "groupnorm": lambda: Residual(lambda: nn.GroupNorm(2, 8), nn.SiLU(), True),
    "instancenorm": lambda: Residual(lambda: nn.InstanceNorm2d(8, affine=True), nn.LeakyReLU(), False),
}


def network(name, dtype=torch.float64):
    model = shuffled(NETWORKS[name]().to(dtype))
    return model.to(memory_format=torch.channels_last)


def input_for(model, batch=3, length=5):
    dtype = next(model.parameters()).dtype
    if isinstance(model, Transformer):
        return draw(batch, length, 16, dtype=dtype)
    return channels_last(draw(batch, 8, length, 6, dtype=dtype))


class ModulatedBlock(nn.Module):
    """A block of a diffusion transformer. With several `streams`, as Flux has, their heads attend together."""

    def __init__(self, streams, width=256, head=64):
        super().__init__()

        def each(make):
            return nn.ModuleList(make() for _ in range(streams))

        self.head, self.modulations = head, each(lambda: nn.Linear(width, 6 * width))
        self.queries, self.keys, self.mixers, self.feeds = (each(lambda: nn.Linear(width, width)) for _ in range(4))
        self.query_norms, self.key_norms = (each(lambda: nn.RMSNorm(head, 1e-6)) for _ in range(2))

    def forward(self, condition, cos, sin, *streams):
        def modulated(x, shift, scale):
            return nn.functional.layer_norm(x, x.shape[-1:]) * (1 + scale[:, None]) + shift[:, None]

        def heads(projections, norms):
            each = zip(projections, norms, normed, strict=True)
            joined = torch.cat([norm(to(x).unflatten(-1, (-1, self.head))) for to, norm, x in each], 1)
            return (joined * cos[:, None] + by_pairs(joined) * sin[:, None]).transpose(1, 2)

        terms = [modulation(nn.functional.silu(condition)).chunk(6, 1) for modulation in self.modulations]
        normed = [modulated(x, *own[:2]) for x, own in zip(streams, terms, strict=True)]
        q, k = heads(self.queries, self.query_norms), heads(self.keys, self.key_norms)
        attended = nn.functional.scaled_dot_product_attention(q, k, k).transpose(1, 2).flatten(2)
        results = []
        for index, part in enumerate(attended.split([x.shape[1] for x in streams], 1)):
            x = streams[index] + terms[index][2][:, None] * self.mixers[index](part)
            results.append(x + terms[index][5][:, None] * self.feeds[index](modulated(x, *terms[index][3:5])))
        return results
