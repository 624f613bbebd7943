import json

import numpy as np
import pytest
from conftest import ROOT

PARAMETERS = "w1,gamma1,beta1,w2,b2,gamma2,beta2"


@pytest.mark.parametrize("optimizer", [["sgd", "--momentum=0.9"], ["adamw", "--weight-decay=0.01"]])
def test_resuming_gives_the_same_bits(normrun, tmp_path, optimizer):
    network = ROOT / "graphs/examples/mlp_with_norms.json"
    normrun(
        "grad",
        network,
        "--of=loss",
        "--wrt",
        PARAMETERS,
        "--output=train.json",
        "--learning-rate=0.01",
        "--optimizer",
        *optimizer,
    )
    whole = normrun.json("run", "train.json", "--steps=200", "--watch=loss", "--output=whole.safetensors")
    normrun("run", "train.json", "--steps=100", "--output=state.safetensors")
    rest = normrun.json(
        "run", "train.json", "--steps=100", "--watch=loss", "--resume=state.safetensors", "--output=state.safetensors"
    )
    losses = whole["watched"]["loss"]
    assert len(losses) == 200 and losses[-1] < losses[0] / 2
    assert rest["watched"]["loss"] == losses[100:]
    assert (tmp_path / "state.safetensors").read_bytes() == (tmp_path / "whole.safetensors").read_bytes()


def test_training_follows_pytorch(normrun):
    """tools/make_corpus.py trained the same network with torch.nn and torch.optim."""
    folder = ROOT / "graphs/corpus/pytorch/mlp_training"
    normrun(
        "grad",
        ROOT / "graphs/examples/mlp_with_norms.json",
        "--of=loss",
        "--wrt",
        PARAMETERS,
        "--output=train.json",
        "--optimizer=adamw",
        "--weight-decay=0.01",
    )
    report = normrun.json(
        "run",
        "train.json",
        "--input",
        folder / "inputs.safetensors",
        "--steps=200",
        "--watch=loss",
    )
    np.testing.assert_allclose(report["watched"]["loss"], json.loads((folder / "losses.json").read_text()), rtol=1e-3)


def test_watching_and_resuming_refuse_what_cannot_work(normrun, graph):
    normrun("run", normrun.write("g.json", graph), "--output=y.npz")
    assert "scalar" in normrun.refusal("run", "g.json", "--watch=y")
    assert "unknown output" in normrun.refusal("run", "g.json", "--watch=loss")
    assert "nothing to resume" in normrun.refusal("run", "g.json", "--resume=y.npz")
    assert "lacks the output" in normrun.refusal("run", ROOT / "graphs/examples/sgd_step.json", "--resume=y.npz")


def test_norms_become_their_own_backward_ops(normrun, tmp_path):
    normrun("grad", ROOT / "graphs/examples/batchnorm_add_relu.json", "--of=y", "--wrt=x,scale,skip", "--output=g.json")
    graph = json.loads((tmp_path / "g.json").read_text())
    (backward,) = (node for node in graph["nodes"] if node["op"] == "batchnorm_backward")
    assert {"mean", "inv_variance"} <= backward["inputs"].keys() and len(graph["nodes"]) <= 6
    assert "grad_y" in graph["inputs"] and {"grad_x", "grad_scale", "grad_skip"} <= graph["outputs"].keys()
