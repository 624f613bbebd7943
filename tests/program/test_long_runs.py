"""--set, --batches and --checkpoint."""

import json
import os
import pty
import signal
import subprocess

import numpy as np
import pytest
from conftest import PROGRAM, graph_of, node
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

DATA = np.arange(14, dtype=np.float32).reshape(7, 2)


@pytest.fixture
def run(normrun, tmp_path):
    """The words that run a graph whose state `total` shows every batch that it has seen, and their order."""
    nodes = [
        node("reduce_sum", ["x"], "sum", keepdims=False),
        node("mul", ["total", "decay"], "kept"),
        node("add", ["kept", "sum"], "next_total"),
    ]
    inputs = {"x": (["batch", "width"], "float32"), "total": [], "decay": []}
    graph = graph_of(inputs, nodes, {"sum": "float32", "next_total": "float32"}, symbols={"batch": 3, "width": 9})
    graph["inputs"]["total"]["init"], graph["inputs"]["decay"]["init"] = {"constant": 0}, {"constant": 0.999}
    graph["outputs"]["next_total"]["updates"] = "total"
    save_file({"x": DATA}, tmp_path / "data.safetensors")
    return ["run", normrun.write("g.json", graph), "--batches=data.safetensors"]


def steps_in(file):
    with safe_open(file, "np") as opened:
        return json.loads(opened.metadata()["normrun.position"])["steps"]


@pytest.mark.parametrize(
    ("dtype", "shape", "text", "want"),
    [
        ("float32", ["n"], "2.5", [2.5, 2.5]),
        ("float32", ["n"], "[-inf]", [-np.inf]),
        ("float32", ["n", 2], "1, 2,3 4,5,6", [[1, 2], [3, 4], [5, 6]]),
        ("float32", ["m", "n"], "[[1], [2], [3]]", [[1], [2], [3]]),
        ("int64", ["n"], str(2**62 + 1), [2**62 + 1] * 2),
        ("bool", ["m", "n"], "true,0,False", [[True, False, False]]),
        ("int32", ["n"], "1.5", "cannot hold 1.5"),
        ("int32", ["n"], str(2**31), "cannot hold"),
        ("float16", ["n"], "1e9", "cannot hold"),
        ("float32", ["n"], "1,two", 'found "two"'),
        ("float32", ["n"], "", "expected a number"),
        ("float32", ["n", 2], "1,2,3", "do not fill"),
        ("float32", ["m", "n"], "[[1, 2], [3], [4, 5, 6]]", "equal lengths"),
    ],
)
def test_set(normrun, tmp_path, dtype, shape, text, want):
    graph = graph_of({"a=b": (shape, dtype)}, [node("identity", ["a=b"], "y")], {"y": dtype}, symbols={"m": 1, "n": 2})
    words = "run", normrun.write("g.json", graph), f"--set=a=b={text}", "--output=y.npy"
    if isinstance(want, str):
        assert want in normrun.refusal(*words)
    else:
        normrun(*words)
        assert np.load(tmp_path / "y.npy").tolist() == want


@pytest.mark.parametrize(
    "save",
    [
        lambda file: np.savez(file, x=DATA, other=np.ones(3)),
        lambda file: np.savez(file, x=DATA.astype(np.uint8)),
        lambda file: np.savez(file, x=np.asfortranarray(DATA.astype(">f8"))),
        lambda file: np.savez_compressed(file, x=DATA),
    ],
)
def test_batches_start_over_at_the_end(normrun, run, tmp_path, save):
    save(tmp_path / "data.npz")
    checks = "--verify", "--paranoid", "--check-finite"
    report = normrun.json(*run[:2], "--batches=data.npz", "--steps=5", "--watch=sum", *checks)
    assert report["watched"]["sum"] == [DATA[np.arange(3 * step, 3 * step + 3) % 7].sum() for step in range(5)]


def test_batches_that_do_not_fit_are_refused(normrun, run, tmp_path):
    graph = graph_of({"x": [3, 2], "t": [3, 1]}, [node("add", ["x", "t"], "y")], {"y": "float32"})
    for tensors, words in [
        ({"x": DATA, "t": DATA[:6, :1]}, "out of step"),
        ({"x": DATA, "t": DATA}, "only in the first axis"),
        ({"x": DATA[:0]}, "no rows"),
        ({"z": DATA}, "named like an input"),
    ]:
        np.savez(tmp_path / "data.npz", **tensors)
        assert words in normrun.refusal("run", normrun.write("two.json", graph), "--batches=data.npz")
    assert "would lose" in normrun.refusal(*run, "--output=data.safetensors")
    assert "gives this input too" in normrun.refusal(*run, "--set=x=1")


def test_a_checkpoint_continues_and_keeps_what_is_not_its_own(normrun, run, tmp_path):
    others = {"codes": np.arange(3, dtype=np.uint8), "short": np.arange(5, dtype=np.int16)}
    save_file(others | {"decay": np.array(0.5, np.float32)}, tmp_path / "s.safetensors", {"author": "me"})
    for steps in 2, 3:
        lines = normrun(*run, "--checkpoint=s.safetensors", "--set=total=64", f"--steps={steps}", "--watch=sum").stdout
    assert lines.startswith("step 3 ")
    want = normrun.json(*run, "--set=total=64", "--set=decay=0.5", "--steps=5")["outputs"]["next_total"]["max"]
    saved = load_file(tmp_path / "s.safetensors")
    assert saved.keys() == {"codes", "short", "decay", "total"} and saved["total"] == want
    assert all(saved[name].dtype == kept.dtype and (saved[name] == kept).all() for name, kept in others.items())
    with safe_open(tmp_path / "s.safetensors", "np") as opened:
        assert opened.metadata()["author"] == "me"


def test_a_graph_without_state_only_reads_a_checkpoint(normrun, run, tmp_path):
    graph = normrun.write("read.json", graph_of({"total": []}, [node("neg", ["total"], "y")], {"y": "float32"}))
    assert "no checkpoint" in normrun.refusal("run", graph, "--checkpoint=s.safetensors")
    normrun(*run, "--checkpoint=s.safetensors")
    before = (tmp_path / "s.safetensors").read_bytes()
    assert normrun.json("run", graph, "--checkpoint=s.safetensors")["outputs"]["y"]["max"] == -15
    assert (tmp_path / "s.safetensors").read_bytes() == before


def test_a_file_that_is_no_checkpoint_is_left_alone(normrun, run, tmp_path):
    (tmp_path / "notes.txt").write_text("These are my notes, and they matter.")
    normrun(*run, "--output=out.safetensors")
    for file, words in ("notes.txt", "is not a"), ("s.npz", "safetensors"), ("out.safetensors", "--resume"):
        assert words in normrun.refusal(*run, f"--checkpoint={file}")
    assert "same file" in normrun.refusal(*run, "--checkpoint=s.safetensors", "--output=./s.safetensors")


def test_a_diverged_run_stops_and_keeps_the_last_finite_state(normrun, run, tmp_path):
    words = *run, "--checkpoint=s.safetensors", "--set=decay=1e10"
    assert "diverged by step 6" in normrun(*words, "--steps=1000", "--checkpoint-every=2", status=1).stdout
    assert "diverged" in normrun(*words, status=1).stdout
    assert steps_in(tmp_path / "s.safetensors") == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_resumes_to_the_same_bits(normrun, run, tmp_path, number):
    every = ["--checkpoint-every=3"] if number == signal.SIGKILL else []
    process = normrun.start(*run, "--checkpoint=s.safetensors", f"--steps={2**60}", "--watch=sum", *every)
    for _ in range(20):
        process.stdout.readline()
    process.send_signal(number)
    process.communicate(timeout=60)
    assert process.returncode == -number
    done = steps_in(tmp_path / "s.safetensors")
    assert done >= 18
    normrun(*run, "--checkpoint=s.safetensors", "--steps=10")
    normrun(*run, "--checkpoint=whole.safetensors", f"--steps={done + 10}")
    assert (tmp_path / "s.safetensors").read_bytes() == (tmp_path / "whole.safetensors").read_bytes()


def test_a_terminal_shows_the_rate_the_time_left_and_the_watched_values(normrun, run, tmp_path):
    ours, theirs = pty.openpty()
    words = [PROGRAM, *run, f"--steps={2**40}", "--watch=sum", f"--watch-every={2**40}"]
    with subprocess.Popen(words, cwd=tmp_path, env=normrun.environment, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        try:
            while b"\033[K" not in shown:
                shown += os.read(ours, 4096)
        finally:
            process.kill()
            os.close(ours)
    assert b"steps/s" in shown and b" left  sum " in shown


@pytest.mark.parametrize(("optimizer", "want"), [("sgd", -3 * (1 + 2 + 3)), ("adamw", -(1 + 2 + 3))])
def test_the_graph_may_compute_its_learning_rate_from_the_step(normrun, optimizer, want):
    nodes = [node("mul", ["w", 3], "loss"), node("add", ["step", 1], "learning_rate")]
    graph = graph_of({"w": [], "step": ([1], "int64")}, nodes, {"loss": "float32"})
    graph["inputs"]["step"]["init"] = {"constant": 0}
    grad = "grad", normrun.write("g.json", graph), "--of=loss", "--wrt=*", f"--optimizer={optimizer}", "--output=t.json"
    normrun(*grad)
    assert normrun.json("run", "t.json", "--set=w=0", "--steps=3")["outputs"]["next_w"]["max"] == pytest.approx(
        want, 1e-5
    )
    assert "its own" in normrun.refusal(*grad, "--learning-rate=0.5")
