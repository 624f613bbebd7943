"""Where results are written: over inputs, through links, to standard output, and onto a full disk."""

import io
import json
import os
import resource
import subprocess

import numpy as np
import pytest
from conftest import PROGRAM
from safetensors.numpy import load, load_file, save_file

COUNTER = {
    "version": 1,
    "inputs": {
        "count": {"shape": [1000], "dtype": "float32", "init": {"constant": 0}},
        "step": {"shape": [], "dtype": "float32", "init": {"constant": 1}},
    },
    "nodes": [{"op": "add", "inputs": ["count", "step"], "outputs": ["next"]}],
    "outputs": {"next": {"dtype": "float32", "updates": "count"}},
}


@pytest.fixture
def run(normrun):
    return ["run", normrun.write("g.json", COUNTER), "--device=cpu"]


def call(normrun, *words, **keys):
    return subprocess.run(
        [PROGRAM, *words], cwd=normrun.folder, env=normrun.environment, stderr=subprocess.PIPE, **keys
    )


@pytest.mark.parametrize("state", ["state.safetensors", "state.npz", "state.npy"])
def test_a_run_saves_into_the_file_that_it_resumes_from(normrun, run, state):
    normrun(*run, "--steps=2", "--output", state)
    normrun(*run, "--resume", state, "--output", state)
    normrun(*run, f"--input=count={state}", "--output", state)
    assert normrun.json(*run, "--resume", state)["outputs"]["next"]["mean"] == 5


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_output_costs_an_input(normrun, run, tmp_path, link):
    save_file({"count": np.zeros(1000, np.float32), "step": np.float32([3])}, tmp_path / "in.safetensors")
    link(tmp_path / "in.safetensors", tmp_path / "alias.safetensors")
    before = {file: file.read_bytes() for file in (tmp_path / "in.safetensors", tmp_path / "g.json")}
    for flag in "--output", "--trace":
        assert "would lose" in normrun.refusal(*run, "--input=in.safetensors", flag, "alias.safetensors")
        assert "being read" in normrun.refusal(*run, flag, "./g.json")
    for words in ["compile", "--output"], ["plan", "--dot"], ["grad", "--of=next", "--wrt=step", "--output"]:
        assert "being read" in normrun.refusal(*words, "g.json", "g.json")
    assert "same file" in normrun.refusal(*run, "--output=both", "--trace=./both")
    assert before == {file: file.read_bytes() for file in before}


def test_the_expected_file_is_renewed_only_if_nothing_is_lost(normrun, run, tmp_path):
    nearly = {"next": np.full(1000, 1 + 1e-6, np.float32)}
    save_file(nearly | {"notes": np.zeros(1)}, tmp_path / "want.safetensors")
    assert "being read" in normrun.refusal(*run, "--expect=want.safetensors", "--output=want.safetensors")
    save_file(nearly, tmp_path / "want.safetensors")
    normrun(*run, "--expect=want.safetensors", "--output=want.safetensors")
    assert (load_file(tmp_path / "want.safetensors")["next"] == 1).all()


def test_an_output_follows_links(normrun, run, tmp_path):
    (tmp_path / "runs").mkdir()
    os.symlink("runs/latest.npy", tmp_path / "out.npy")
    os.symlink("7.npy", tmp_path / "runs/latest.npy")
    for steps in 1, 2:
        normrun(*run, f"--steps={steps}", "--output=out.npy")
        assert (tmp_path / "out.npy").is_symlink() and (np.load(tmp_path / "runs/7.npy") == steps).all()
    os.symlink("loop.npy", tmp_path / "loop.npy")
    assert "loop" in normrun.refusal(*run, "--output=loop.npy")


def test_a_file_on_standard_output_is_all_that_is_there(normrun, run):
    done = call(normrun, *run, "--output=/dev/stdout", stdout=subprocess.PIPE)
    assert (load(done.stdout)["next"] == 1).all() and b"device: cpu" in done.stderr
    derived = normrun("grad", "g.json", "--of=next", "--wrt=step", "--output=/dev/stdout").stdout
    assert "grad_step" in json.loads(derived)["outputs"]


def test_an_archive_goes_into_a_pipe(normrun, run, tmp_path):
    os.mkfifo(tmp_path / "pipe.npz")
    process = normrun.start(*run, "--output=pipe.npz")
    assert (np.load(io.BytesIO((tmp_path / "pipe.npz").read_bytes()))["next"] == 1).all()
    process.communicate()
    assert process.returncode == 0


def test_standard_output_is_appended_to(normrun, run, tmp_path):
    (tmp_path / "log").write_text("monday\n")
    with open(tmp_path / "log", "a") as log:
        call(normrun, "plan", *run[1:], "--dot=/dev/stdout", stdout=log, check=True)
    assert (tmp_path / "log").read_text().startswith("monday\ndigraph")


@pytest.mark.parametrize("command", ["run", "check", "plan"])
def test_a_report_that_cannot_be_written_is_a_failure(normrun, run, command):
    with open("/dev/full", "w") as full:
        for words in [], ["--json"]:
            assert call(normrun, command, *run[1:], *words, stdout=full).returncode == 3


@pytest.mark.parametrize("name", ["out.safetensors", "out.npz", "out.npy"])
@pytest.mark.parametrize("room", [100, 4050])
def test_a_failed_write_keeps_the_old_file(normrun, run, tmp_path, name, room):
    (tmp_path / name).write_text("old")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # noqa: E731
    done = call(normrun, *run, "--no-cache", "--output", name, preexec_fn=limit)
    assert done.returncode == 3 and name.encode() in done.stderr
    assert {file.name for file in tmp_path.iterdir()} == {name, "g.json"} and (tmp_path / name).read_text() == "old"


def test_a_read_only_file_is_not_replaced(normrun, run, tmp_path):
    (tmp_path / "kept").write_text("old")
    (tmp_path / "kept").chmod(0o444)
    os.symlink("kept", tmp_path / "link")
    for words in run, ["compile", *run[1:]], ["grad", "g.json", "--of=next", "--wrt=step"]:
        for name in "kept", "link":
            assert "read-only" in normrun(*words, "--output", name, status=3).stderr
    assert (tmp_path / "kept").read_text() == "old"
