import json

import numpy as np
import pytest
from conftest import ROOT, graph_of, node
from safetensors.numpy import load_file

NETWORK = ROOT / "graphs/examples/mlp_with_norms.json"
PARAMETERS = "w1,gamma1,beta1,w2,b2,gamma2,beta2"


@pytest.mark.parametrize("optimizer", [["sgd", "--momentum=0.9"], ["adamw", "--weight-decay=0.01"]])
def test_resuming_gives_the_same_bits(normrun, tmp_path, optimizer):
    normrun(
        "grad",
        NETWORK,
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
        NETWORK,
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


@pytest.fixture
def trained(normrun):
    """Trains w1 and w2 in all.json, and derives last.json, which trains w2 alone."""

    def train(state):
        for wrt, file in ("w1,w2", "all.json"), ("w2", "last.json"):
            normrun(
                "grad",
                NETWORK,
                "--of=loss",
                "--wrt",
                wrt,
                "--optimizer=adamw",
                "--learning-rate=0.05",
                "--output",
                file,
            )
        normrun("run", "all.json", "--steps=20", "--output", state)
        return read(normrun.folder / state)

    return train


def read(file):
    return dict(np.load(file)) if file.suffix == ".npz" else load_file(file)


def loss_of(normrun, *words):
    return normrun.json("run", *words)["outputs"]["loss"]["mean"]


@pytest.mark.parametrize("state", ["state.safetensors", "state.npz"])
def test_saving_into_the_resumed_file_keeps_what_the_graph_does_not_write(normrun, trained, tmp_path, state):
    before = trained(state)
    normrun("run", "last.json", "--resume", state, "--output", state)
    after = read(tmp_path / state)
    assert after.keys() == before.keys()
    kept = {name for name in before if np.array_equal(before[name], after[name])}
    assert kept == {"next_w1", "next_w1.exp_avg", "next_w1.exp_avg_sq"}


def test_a_tensor_that_cannot_be_written_back_is_refused(normrun, trained, tmp_path):
    np.savez(tmp_path / "state.npz", **trained("state.npz"), pixels=np.zeros(3, np.uint8))
    assert "pixels" in normrun.refusal("run", "all.json", "--resume=state.npz", "--output=state.npz")
    normrun("run", "all.json", "--resume=state.npz", "--output=other.npz")


def test_resuming_takes_the_weights_that_the_graph_no_longer_trains(normrun, trained, tmp_path):
    first = trained("state.npz")["next_w1"]
    want = loss_of(normrun, "all.json", "--resume=state.npz")
    for graph in "last.json", NETWORK:
        assert loss_of(normrun, graph, "--resume=state.npz") == pytest.approx(want, rel=1e-5)
    normrun("run", "last.json", "--resume=state.npz", "--output=next.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "next.npz")["next_w1"], first)


@pytest.mark.parametrize("source", ["--resume=state.npy", "--input=w=state.npy", "--resume=older.npy"])
def test_a_diverged_run_replaces_no_state(normrun, tmp_path, source):
    graph = graph_of({"w": [2]}, [node("mul", ["w", "w"], "next")], {"next": "float32"})
    graph["outputs"]["next"]["updates"] = "w"
    for file in "state.npy", "older.npy":
        np.save(tmp_path / file, np.float32([2, np.inf]))
    run = "run", normrun.write("g.json", graph), source, "--output=state.npy"
    assert "diverged" in normrun(*run, "--steps=9", status=1).stdout
    assert np.load(tmp_path / "state.npy").tolist() == [2, np.inf]
    normrun(*run, "--steps=2")
    assert np.load(tmp_path / "state.npy").tolist() == [16, np.inf]


def test_dim_sets_the_size_that_gradients_are_held_at(normrun):
    nodes = [node("reshape", ["x"], "parts", shape=[3, -1]), node("softmax", ["parts"], "y")]
    graph = normrun.write("g.json", graph_of({"x": (["n"], "float32")}, nodes, {"y": "float32"}, symbols={"n": 6}))
    assert "n = 9" in normrun("grad", graph, "--of=y", "--wrt=x", "--dim=n=9", "--output=grad.json").stderr
    assert normrun.json("run", "grad.json", "--verify")["outputs"]["grad_x"]["shape"] == [9]
