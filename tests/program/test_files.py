"""Tensor files as people save them, and as they get damaged."""

import io
import resource
import subprocess
import zipfile

import numpy as np
import pytest
from conftest import PROGRAM

X = np.random.default_rng(0).normal(size=(5, 300, 200)).astype(np.float32)


def identity(*names, shape=X.shape, **keys):
    return {
        "version": 1,
        "inputs": {name: {"shape": shape, "dtype": "float32", **keys} for name in names},
        "nodes": [{"op": "identity", "inputs": [name], "outputs": [name + " ü/out"]} for name in names],
        "outputs": {name + " ü/out": {"dtype": "float32"} for name in names},
    }


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_npz_in_and_out(normrun, tmp_path, save, layout):
    arrays = {"a": X, "b": np.asfortranarray(X), "c": X.astype(">f8"), "d": (X * 9).astype(np.int16)}
    save(tmp_path / "in.npz", **arrays, labels=np.array(["text"]), anything=np.array([{}]))
    normrun("run", normrun.write("g.json", identity(*arrays, layout=layout)), "--input=in.npz", "--output=out.npz")
    with np.load(tmp_path / "out.npz") as results:
        assert len(results) == len(arrays)
        for name, array in arrays.items():
            np.testing.assert_array_equal(results[name + " ü/out"], array)
    normrun("run", "g.json", "--input=in.npz", "--input=a=in.npz:b", "--expect=out.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_npz(normrun, tmp_path, save):
    whole = io.BytesIO()
    save(whole, x=X)
    good = whole.getvalue()
    flipped = bytearray(good)
    flipped[len(good) // 2] ^= 1
    for bad in (good[: len(good) // 2], good[:-5], flipped):
        (tmp_path / "in.npz").write_bytes(bad)
        message = normrun.refusal("run", normrun.write("g.json", identity("x")), "--input=in.npz")
        assert "in.npz" in message and "damaged" in message


def test_other_archives_are_named(normrun, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", "")
    assert "PyTorch checkpoint" in normrun.refusal("run", normrun.write("g.json", identity("x")), "--input=model.pt")
    with zipfile.ZipFile(tmp_path / "other.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", "")
    assert "other than deflate" in normrun.refusal("run", "g.json", "--input=other.npz")


def test_running_out_of_memory_is_an_error_at_every_point(normrun, tmp_path):
    np.savez_compressed(tmp_path / "in.npz", x=X)
    command = [
        PROGRAM,
        "run",
        normrun.write("g.json", identity("x")),
        "--device=cpu",
        "--threads=1",
        "--verify",
        "--input=in.npz",
        "--output=out.npz",
    ]
    refused = 0
    for limit in range(8 << 20, 1 << 30, 256 << 10):
        (tmp_path / "out.npz").write_text("old")
        cap = lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit))  # noqa: B023, E731
        if not refused and subprocess.run([PROGRAM, "--version"], preexec_fn=cap, capture_output=True).returncode:
            continue
        done = subprocess.run(command, cwd=tmp_path, preexec_fn=cap, capture_output=True, text=True)
        if done.returncode == 0:
            break
        assert done.returncode in (2, 3) and "memory" in done.stderr, (limit, done.stderr)
        assert (tmp_path / "out.npz").read_text() == "old"
        refused += 1
    assert refused > 5 and done.returncode == 0
