"""Runs the code of docs/cookbook.md, and compares what each section leaves with plain PyTorch."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from narrow import bits_of, dequantized
from support import DEVICE_TYPE, error

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/cookbook.md").read_text()
CODE = {
    section.partition("\n")[0]: "".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL))
    for section in re.split(r"^#+ ", PAGE, flags=re.MULTILINE)[1:]
}
scaled_mm = torch._scaled_mm


def scaled_mm_on_cpu(a, b, a_scale, b_scale, out_dtype):
    """PyTorch checks the arguments, and the product is computed here."""
    scaled_mm(*(tensor.to("meta") for tensor in (a, b, a_scale, b_scale)), out_dtype=out_dtype)
    block = {torch.float32: 128, torch.float8_e8m0fnu: 32, torch.float8_e4m3fn: 16}[a_scale.dtype]
    b_scale = b_scale.t() if block == 128 else b_scale
    return (dequantized(a, a_scale, block) @ dequantized(b.t(), b_scale, block).t()).to(out_dtype)


@pytest.fixture(scope="module")
def after():
    """By section, the script's variables when it ends."""
    variables, states = {}, {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        torch.manual_seed(0)
        if DEVICE_TYPE == "cpu":
            patch.setattr(torch.cuda, "is_available", lambda: False)
            patch.setattr(torch, "_scaled_mm", scaled_mm_on_cpu)
            # oneDNN's int8 products saturate on processors without VNNI.
            patch.setattr(torch, "_int_mm", lambda a, b: a.int() @ b.int())
        for title, code in CODE.items():
            if DEVICE_TYPE == "cpu":
                variables["sm"] = 9 if "sm == 9" in code else 10
            variables["z"] = None
            exec(code, variables)
            states[title] = SimpleNamespace(**variables)
    return states


def assert_rounded(got, exact):
    """To bfloat16."""
    torch.testing.assert_close(got.double(), exact.double(), rtol=2**-7, atol=2e-4 * exact.abs().max().item())


def rms_norm(x, weight):
    return F.rms_norm(x.double(), weight.shape, weight.double(), 1e-6)


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def assert_quantized(got, exact, block, step):
    """Each element lies within half of the widest `step`, which is a part of its block's largest magnitude."""
    distance, size = ((one.unflatten(1, (-1, block)).abs().amax(-1)) for one in (got - exact, exact))
    assert (distance <= size * step / 2 * 1.001).all()


def test_the_page_shows_each_block():
    assert set(re.findall(r'block\("(\w+)"\)', PAGE)) == {file.stem for file in ROOT.glob("graphs/examples/blocks/*")}


@pytest.mark.parametrize(
    ("title", "block", "step"),
    [
        ("FP8 in groups of 128", 128, 1 / 8),
        ("MXFP8", 32, 1 / 8),
        ("NVFP4", 16, 0.4),
        ("int8 for each token", 512, 1 / 127),
    ],
)
def test_quantized_norms(after, title, block, step):
    page = after[title]
    torch.testing.assert_close(page.a["sum"], page.x + page.residual, rtol=0, atol=0)
    a, b = (dequantized(side["q"], side["scale"], block) for side in (page.a, page.b))
    if title == "NVFP4":
        a, b = a / page.a_global, b / page.b_global
    assert_quantized(a, rms_norm(page.x + page.residual, page.weight), block, step)
    assert_quantized(b, page.projection.double(), block, step)
    assert page.z is None and DEVICE_TYPE != "cpu" or error(page.z, a.double() @ b.double().t()) < 2**-8


def test_swiglu(after):
    page = after["SwiGLU into FP8"]
    gate, up = page.gate_up.double().chunk(2, 1)
    a, b = (dequantized(side["q"], side["scale"], 128) for side in (page.a, page.b))
    assert_quantized(a, F.silu(gate) * up, 128, 1 / 8)
    assert page.z is None and DEVICE_TYPE != "cpu" or error(page.z, a.double() @ b.double().t()) < 2**-8


@pytest.mark.parametrize("title", ["QK norm and RoPE", "A paged cache"])
def test_heads_are_rotated_in_place(after, title):
    page = after[title]
    q, k, v = page.projected.view(4, 48, 128).split([32, 8, 8], 1)
    angles = page.tables["cos_sin"][page.positions].chunk(2, -1)
    q, k = (rotated(rms_norm(x, page.tables[name]), *angles) for x, name in ((q, "q_weight"), (k, "k_weight")))
    assert_rounded(page.qkv, torch.cat([q, k, v], 1).flatten(1))


def test_only_the_slots_are_written(after):
    page = after["A paged cache"]
    for pages, heads in zip((page.k_pages, page.v_pages), page.qkv.view(4, 48, 128)[:, 32:].chunk(2, 1), strict=True):
        wanted = torch.zeros_like(pages)
        wanted[[5, 2, 0], [1, 8, 3]] = heads[:3]
        assert torch.equal(pages, wanted)


def test_pages_that_are_not_contiguous(after):
    page = after["Pages that are not contiguous"]
    wanted = torch.zeros_like(page.both)
    wanted[[5, 2, 0], 0, :, [1, 8, 3]] = page.keys[:3]
    assert torch.equal(page.both, wanted)


def test_several_axes(after):
    page = after["Positions on several axes"]
    sections = page.frequencies.split([16, 24, 24])
    angles = torch.cat([page.places[..., axis, None] * section for axis, section in enumerate(sections)], -1)
    assert_rounded(page.y, rotated(rms_norm(page.heads, page.tables["q_weight"]), angles.cos(), angles.sin()))


def test_padding(after):
    page = after["Padding rows that hold NaN"]
    assert_rounded(page.results["y"], F.pad(rms_norm(page.padded[:3], page.weight), (0, 0, 0, 1)))
    assert page.results["amax"] == page.results["y"].abs().max()


def test_adaptive_layernorm(after):
    page = after["Adaptive layernorm from one projection"]
    _, _, gate, shift, scale, _ = page.modulation.double()[:, None].chunk(6, -1)
    assert_rounded(page.results["sum"], page.tokens + gate * page.attended)
    assert_rounded(page.results["y"], F.layer_norm(page.results["sum"].double(), [1152]) * (1 + scale) + shift)


def test_joined_groupnorm(after):
    page = after["Groupnorm of a skip connection"]
    weight, bias = (parameter.double() for parameter in page.parameters.values())
    assert_rounded(page.y, F.silu(F.group_norm(torch.cat([page.features, page.skip], 1).double(), 32, weight, bias)))


def test_dropout(after):
    page = after["Dropout, add and layernorm"]
    factor, total = bits_of(page.results["mask"]).double() / 0.9, page.results["sum"].detach().double().requires_grad_()
    assert 0.98 < factor.mean() < 1.02
    assert page.generator["offset"] == 1
    assert_rounded(total, page.branch * factor + page.residual)
    y = F.layer_norm(total, [512], page.weight.double(), page.bias.double())
    assert_rounded(page.results["y"], y)
    assert error(page.branch.grad, torch.autograd.grad(y, total, page.dy.double())[0] * factor) < 2**-8


def test_batchnorm_with_a_mask(after):
    page = after["Batchnorm and ReLU with a mask of bits"]
    x, skip, gamma, beta = (one.double().requires_grad_() for one in (page.convolved, page.skip, page.gamma, page.beta))
    mean, variance = torch.zeros_like(gamma), torch.ones_like(gamma)
    y = F.relu(F.batch_norm(x, mean, variance, gamma, beta, training=True) + skip)
    assert torch.equal(bits_of(page.results["mask"].movedim(1, -1)).movedim(-1, 1), y > 0)
    got = (
        page.results["y"],
        *page.running.values(),
        *(page.gradients[name] for name in ("dx", "dskip", "dweight", "dbias")),
    )
    wanted = y, mean, variance, *torch.autograd.grad(y, (x, skip, gamma, beta), page.dy.double())
    for one, exact in zip(got, wanted, strict=True):
        assert_rounded(one.flatten(), exact.flatten())
