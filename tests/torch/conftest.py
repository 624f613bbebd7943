"""These tests need PyTorch, and some a GPU or a model from the Hugging Face hub. `make test-torch` runs them.

NORMRUN_DEVICE chooses the device: "cpu", the default, or "cuda".
"""

import functools
import os

import pytest
import torch
from support import DEVICE

torch.backends.cudnn.allow_tf32 = False
# Inductor's kernels for the CPU are only checked here, and without vectors they compile far sooner.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NORMRUN_CACHE_DIR", os.environ.get("NORMRUN_CACHE_DIR") or str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fresh_and_seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def gpu():
    if DEVICE == "cpu":
        pytest.skip("it needs NORMRUN_DEVICE=cuda")
    return DEVICE


@pytest.fixture
def core_decides(monkeypatch):
    """Sets how the core decides on regions: with `takes_all=True`, or as for a GPU of some `arch`."""
    from normrun.torch._backend import replace

    return lambda **keys: monkeypatch.setattr(replace, "ask_core", functools.partial(replace.ask_core, **keys))


@pytest.fixture
def no_fallback(monkeypatch):
    """Fails a test in which a layer leaves its forward pass to PyTorch."""

    def refuse(op, *arguments):
        pytest.fail(f"{op} was left to PyTorch")

    monkeypatch.setattr("normrun.torch.functional.norm_in_torch", refuse)


@pytest.fixture
def libraries_multiply(monkeypatch):
    """On a GPU too, so that a model has the same regions on each device."""
    monkeypatch.setattr("normrun.torch._backend.products.DEVICES", ())
