"""Draws a small model, and a way to call it, from a seed. The model is Python source, so a failure can be read."""

import dataclasses
import random
import textwrap

import torch
import torch.nn.functional as F
from networks import HandWrittenNorm, by_chunks, by_pairs
from torch import nn
from torch.utils.checkpoint import checkpoint

SMOOTH = ["F.silu({})", "F.gelu({})", "{}.tanh()", "{}.sigmoid()", "({} * 0.5 + 1)"]
#: In float32, a value may fall on the other side of a kink, and its gradient with it.
KINKED = ["{}.relu()", "F.relu6({})", "F.leaky_relu({}, 0.2)", "{}.abs()", "{}.clone().relu_()"]

#: By rank: an expression that is a view wherever the strides allow it, and its result's rank. The axes that these cut
#: have at least two elements.
VIEWS = {
    4: [
        ("{}.flatten(2)", 3),
        ("{}.flatten(1)", 2),
        ("{}.flatten(0, 1)", 3),
        ("{}.permute(0, 2, 3, 1)", 4),
        ("{}.mT", 4),
        ("{}[:, :, 0, -1]", 2),
        ("{}[:, 1]", 3),
        ("{}[:, :, ::2]", 4),
        ("{}.chunk(2, 1)[1]", 4),
    ],
    3: [("{}.transpose(1, 2)", 3), ("{}.flatten(1)", 2), ("{}[:, 0]", 2), ("{}[..., ::2]", 3), ("{}[-1]", 2)],
    2: [("{}.T", 2), ("{}[:, None].expand(-1, 2, -1)", 3), ("{}[:, ::2]", 2)],
}


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    channels: int
    #: An image is [batch, channels, height, width], and anything else is [batch, tokens, channels].
    is_image: bool
    #: Values of one grid have the same pixels or tokens.
    grid: int = 0


@dataclasses.dataclass
class Case:
    source: str
    channels: int
    dtype: torch.dtype
    #: For each call: the batch, and then the height and width, or the number of tokens.
    sizes: list[tuple[int, ...]]
    #: The input's axes that are dynamic from the start. Others become dynamic when they change.
    marked_axes: list[int]
    input_is_channels_last: bool
    weights_are_channels_last: bool
    is_training: bool
    #: "grad", "no_grad" or "inference_mode".
    mode: str
    input_has_gradient: bool
    #: Whether regions are taken even where Inductor is expected to be faster.
    takes_all: bool

    def model(self):
        names = {"torch": torch, "nn": nn, "F": F, "checkpoint": checkpoint}
        names |= {
            "HandWrittenNorm": HandWrittenNorm,
            "rotate_half": by_chunks,
            "rotate_pairs": by_pairs,
            "__name__": __name__,
        }
        exec(self.source, names)
        return names["Model"]()

    def __str__(self):
        return f"{self.source}\n{ {name: value for name, value in vars(self).items() if name != 'source'} }"


class _Writer:
    def __init__(self, draws, activations, x):
        self.draws, self.activations, self.values = draws, activations, [x]
        self.layers, self.lines, self.count = [], [], 0
        # Eager PyTorch moves a checkpointed layer's statistics twice, and torch.compile moves them once.
        self.may_track = True

    def chance(self, probability):
        return self.draws.random() < probability

    def layer(self, constructor):
        self.layers.append(f"self.layer{len(self.layers)} = {constructor}")
        return f"self.layer{len(self.layers) - 1}"

    def assign(self, expression, like, **changes):
        self.count += 1
        self.lines.append(f"v{self.count} = {expression}")
        self.values.append(dataclasses.replace(like, name=f"v{self.count}", **changes))
        return self.values[-1]

    def mix(self, x):
        channels, bias = self.draws.choice([4, 8, 8, 12]), self.chance(0.5)
        if not x.is_image:
            return self.assign(
                f"{self.layer(f'nn.Linear({x.channels}, {channels}, {bias})')}({x.name})", x, channels=channels
            )
        kernel, stride, groups = (
            self.draws.choice([1, 3]),
            self.draws.choice([1, 1, 1, 2]),
            self.draws.choice([1, 1, 2]),
        )
        # PyTorch 2.16's own backward pass of a strided 1x1 convolution can corrupt the heap on the CPU.
        stride = stride if x.grid == 0 and kernel > 1 else 1
        layer = self.layer(
            f"nn.Conv2d({x.channels}, {channels}, {kernel}, {stride}, {kernel // 2}, 1, {groups}, {bias})"
        )
        return self.assign(f"{layer}({x.name})", x, channels=channels, grid=x.grid + stride - 1)

    def normalize(self, x):
        affine, tracks, width = self.chance(0.8), self.may_track and self.chance(0.7), x.channels
        rows = [f"nn.LayerNorm({width}, 1e-5, {affine})", f"nn.RMSNorm({width}, 1e-5, {affine})"]
        rows += [f"HandWrittenNorm({width})"]
        rank = "2d" if x.is_image else "1d"
        channels = [
            f"nn.{kind}Norm{rank}({width}, affine={affine}, track_running_stats={tracks})"
            for kind in ("Batch", "Instance")
        ]
        channels += [
            f"nn.GroupNorm({groups}, {width}, affine={affine})" for groups in (self.draws.choice([1, width]), 2)
        ]
        if self.chance(0.1):
            axes = self.draws.choice([1, -1, (0, 2), (1, 2)])
            return self.assign(f"{x.name} * ({x.name}.square().mean({axes}, True) + 0.1).rsqrt()", x)
        is_along_rows = self.chance(0.2 if x.is_image else 0.8)
        call = self.layer(self.draws.choice(rows if is_along_rows else channels)) + "({})"
        if is_along_rows == x.is_image:
            there, back = ("1, -1", "-1, 1") if x.is_image else ("-1, 1", "1, -1")
            call = call.format(f"{{}}.movedim({there})") + f".movedim({back})"
        return self.assign(call.format(x.name), x)

    def activate(self, x):
        return self.assign(self.draws.choice(self.activations).format(x.name), x)

    def join(self, x):
        """Combines the value with an earlier one of its shape, or with a summary of itself."""
        peers = [other for other in self.values if other != x and dataclasses.replace(other, name=x.name) == x]
        if not peers:
            return self.assign(f"{x.name} * {x.name}.mean({(2, 3) if x.is_image else 1}, True).sigmoid()", x)
        other = self.draws.choice(peers).name
        if self.chance(0.25):
            return self.assign(f"torch.cat([{x.name}, {other}], {1 if x.is_image else -1})", x, channels=2 * x.channels)
        return self.assign(self.draws.choice(["{} + {}", "{} + {}", "{} * {}.sigmoid()"]).format(x.name, other), x)

    def rearrange(self, x):
        if not x.is_image:
            return self.assign(f"{x.name} * 0.8 + rotate_{self.draws.choice(['half', 'pairs'])}({x.name}) * 0.6", x)
        if self.chance(0.4):
            return self.assign(f"{x.name}.flatten(2).transpose(1, 2)", x, is_image=False)
        layout = self.draws.choice(["torch.contiguous_format", "torch.channels_last"])
        return self.assign(f"{x.name}.contiguous(memory_format={layout})", x)

    def cut(self, x):
        """Takes the channels apart, and puts them together in another way."""
        axis, half = 1 if x.is_image else 2, x.channels // 2
        front, back = f"{x.name}.narrow({axis}, 0, {half})", f"{x.name}.split({half}, {axis})[1]"
        pairs = f"{x.name}.unflatten({axis}, (2, {half}))"
        forms = [
            f"torch.cat([{front} * {back}.sigmoid(), {back}], {axis})",
            f"torch.stack([{back}.tanh(), {front}], {axis + 1}).flatten({axis}, {axis + 1})",
            f"torch.cat([{pairs}.sum({axis}), {pairs}.unbind({axis})[1]], {axis})",
            f"{pairs}.select({axis}, -1).unsqueeze({axis}).expand_as({pairs}).flatten({axis}, {axis + 1})",
            f"{x.name}.slice_scatter({back} * 2, {axis}, 1, {half + 1})",
        ]
        return self.assign(self.draws.choice(forms), x)

    def mask(self, x):
        places = f"torch.arange({x.channels}, device={x.name}.device){'[:, None, None]' * x.is_image}"
        return self.assign(f"torch.where({places} != {self.draws.randrange(4)}, {x.name}, 0.5 * {x.name})", x)

    def feedforward(self, x):
        """Work with no norm near it."""
        return self.mix(self.draws.choice([self.activate, self.rearrange, self.cut])(self.mix(x)))

    def block(self, x):
        for step, probability in (
            (self.feedforward, 0.15),
            (self.mix, 0.85),
            (self.cut, 0.1),
            (self.normalize, 1),
            (self.mask, 0.1),
            (self.cut, 0.15),
            (self.join, 0.25),
            (self.activate, 0.6),
            (self.rearrange, 0.15),
        ):
            x = step(x) if self.chance(probability) else x
        return x

    def checkpointed_block(self, x):
        lines, values, self.lines, self.may_track = self.lines, list(self.values), [], False
        y = self.block(x)
        body = [f"def part{self.count}({x.name}):", *(f"    {line}" for line in (*self.lines, f"return {y.name}"))]
        self.lines, self.values, self.may_track = lines + body, values, True
        return self.assign(f"checkpoint(part{self.count}, {x.name}, use_reentrant=False)", y)

    def viewed(self, x):
        expression, rank = x.name, 4 if x.is_image else 3
        for _ in range(self.draws.choice([0, 1, 1, 2])):
            view, rank = self.draws.choice(VIEWS[rank])
            expression = view.format(expression)
        return expression

    def results(self):
        """The last value comes first. Other results are often views of it too."""
        chosen = [self.values[-1]]
        for _ in range(self.draws.choice([0, 1, 1, 2])):
            chosen.append(self.draws.choice(chosen if self.chance(0.6) else self.values))
        results = [self.viewed(value) for value in chosen]
        return results[:1] + [result + ".detach()" * self.chance(0.1) for result in results[1:]]

    def source(self):
        x = self.values[0]
        for _ in range(self.draws.choice([1, 1, 2])):
            x = self.checkpointed_block(x) if self.chance(0.25) else self.block(x)
        if self.chance(0.3):
            self.mix(x)
        body = [*self.lines, f"return [{', '.join(self.results())}]"]
        parts = ["def __init__(self):", *(f"    {line}" for line in ("super().__init__()", *self.layers))]
        parts += ["def forward(self, x):", *(f"    {line}" for line in body)]
        return "class Model(nn.Module):\n" + textwrap.indent("\n".join(parts), "    ")


def _sizes(draws, is_image):
    """The sizes of each call, and the input's axes that change among them."""
    limits = [(2, 6), (5, 9), (5, 9)] if is_image else [(2, 6), (3, 20)]
    changing = draws.choice([[], [0], [0], [1], range(len(limits))])
    columns = [
        draws.sample(range(least, most + 1), 3) if index in changing else [draws.randint(least, most)] * 3
        for index, (least, most) in enumerate(limits)
    ]
    if 0 in changing and draws.random() < 0.15:
        columns[0][-1] = 1
    axes = [index + (is_image and index > 0) for index in changing]
    return list(zip(*columns, strict=True))[: 3 if changing else 2], axes


def random_case(seed):
    draws = random.Random(seed)
    is_image, channels, dtype = (
        draws.random() < 0.75,
        draws.choice([4, 8]),
        draws.choice([torch.float32, torch.float64]),
    )
    writer = _Writer(draws, SMOOTH + KINKED * (dtype == torch.float64), Value("x", channels, is_image))
    sizes, changing_axes = _sizes(draws, is_image)
    mode = draws.choice(["grad", "grad", "grad", "grad", "no_grad", "inference_mode"])
    return Case(
        source=writer.source(),
        channels=channels,
        dtype=dtype,
        sizes=sizes,
        marked_axes=changing_axes if draws.random() < 0.7 else [],
        input_is_channels_last=draws.random() < 0.4,
        weights_are_channels_last=draws.random() < 0.4,
        is_training=draws.random() < (0.85 if mode == "grad" else 0.3),
        mode=mode,
        input_has_gradient=mode == "grad" and draws.random() < 0.7,
        takes_all=draws.random() < 0.5,
    )
