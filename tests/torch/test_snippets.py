"""Runs the snippets of docs/pytorch.md, one after another."""

import re
from pathlib import Path

import normrun
import normrun.torch
import pytest
import torch
from support import DEVICE, draw

PAGE = (Path(__file__).parents[2] / "docs/pytorch.md").read_text()
SNIPPETS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("code", SNIPPETS, ids=lambda code: code.split("(")[0].split()[-1])
def test_a_snippet_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Packaging takes a C++ build, which test_enable.py pays for.
    monkeypatch.setattr(torch._inductor, "aoti_compile_and_package", lambda program: program)
    graph = normrun.Graph()
    x, scale = graph.input("x", [2, 64, 3, 8], "float32"), graph.input("scale", [8], "float32")
    graph.output("y", graph.rmsnorm(x, scale).y, "float32")
    names = {"normrun": normrun, "torch": torch, "graph": graph, "model": torch.nn.LayerNorm(8, device=DEVICE)}
    names |= {"x": draw(2, 64, 3, 8), "residual": draw(2, 64, 3, 8), "weight": draw(8), "w": draw(8, grad=True)}
    names |= {"inputs": (names["x"],), "eps": 1e-6}
    # Undoing this also undoes a snippet's own `enable`.
    with normrun.torch.enable(), torch.device(DEVICE):
        exec(code, names)
    results = [names[name] for name in ("y", "x") if name in names]
    assert all(result.shape == (2, 64, 3, 8) and result.isfinite().all() for result in results)
