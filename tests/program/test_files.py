"""Tensor files as people save them, and as they get damaged."""

import io
import resource
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import pytest
from conftest import PROGRAM
from safetensors.numpy import save_file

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


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_with_the_records_of_a_large_archive(normrun, tmp_path, monkeypatch, save):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    save(tmp_path / "in.npz", first=X[0], x=X[1])
    assert b"PK\6\6" in (tmp_path / "in.npz").read_bytes()
    normrun("run", normrun.write("g.json", identity("x", shape=X[1].shape)), "--input=in.npz", "--output=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), X[1])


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


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_npy_of_narrow_floats(normrun, tmp_path, dtype):
    x = np.float32([[0.5, -1.5, 448], [0, 3, -0.125]])
    np.save(tmp_path / "x.npy", np.asfortranarray(x.astype(getattr(ml_dtypes, dtype))))
    normrun("run", normrun.write("g.json", identity("x", shape=[2, 3], dtype=dtype)), "--input=x.npy", "--output=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x)


def test_npy_of_bytes_is_not_guessed_at(normrun, tmp_path):
    """NumPy saves most 8-bit floats as nameless bytes, so only a graph's input can say which they are."""
    np.save(tmp_path / "x.npy", np.ones(2, ml_dtypes.float8_e4m3fnuz))
    assert "names no format" in normrun.refusal(
        "run", normrun.write("g.json", identity("x", shape=[2])), "--input=x.npy"
    )


FLOAT4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
CODES = np.arange(100, 124, dtype=np.uint8).reshape(4, 6)


@pytest.mark.parametrize("file", ["in.safetensors", "in.npz"])
@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float8_e8m0fnu", 2 ** (CODES - 127.0)),
        ("float8_e4m3fn", CODES.view(ml_dtypes.float8_e4m3fn).astype(np.float32)),
        ("float4_e2m1fn", FLOAT4[np.stack([CODES & 15, CODES >> 4], -1)].reshape(4, 12)),
        ("float16", CODES),
    ],
)
def test_unsigned_bytes_are_the_codes_of_narrow_floats(normrun, tmp_path, file, dtype, values):
    arrays = {"x": CODES}
    np.savez(tmp_path / file, **arrays) if file.endswith("npz") else save_file(arrays, tmp_path / file)
    graph = identity("x", shape=[4, "columns"], dtype=dtype) | {"symbols": {"columns": 2}}
    normrun("run", normrun.write("g.json", graph), "--input", file, "--output=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), values)


@pytest.mark.parametrize(
    ("dtype", "saved", "cause"),
    [
        ("float4_e2m1fn", CODES, "two float4 a byte"),
        ("float4_e2m1fn", np.asfortranarray(CODES[:, :3]), "C order"),
        ("float8_e8m0fnu", CODES.view(np.int8), "signed bytes"),
        ("int64", np.full((4, 6), 2**63, np.uint64), "past the largest int64"),
    ],
)
def test_integers_that_would_be_misread_are_refused(normrun, tmp_path, dtype, saved, cause):
    np.save(tmp_path / "x.npy", saved)
    assert cause in normrun.refusal(
        "run", normrun.write("g.json", identity("x", shape=[4, 6], dtype=dtype)), "--input=x.npy"
    )


def test_safetensors_header_padded_in_front(normrun, tmp_path):
    header = b'\n  {"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}} '
    (tmp_path / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + np.float32([4, 5]).tobytes())
    normrun("run", normrun.write("g.json", identity("x", shape=[2])), "--input=x.safetensors", "--output=y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [4, 5]


def test_npz_members_that_cannot_be_read_matter_only_if_used(normrun, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.float32([4, 5]), table=np.zeros(2, [("años", "f4"), ("it's", "i2")]))
    normrun("run", normrun.write("g.json", identity("x", shape=[2])), "--input=in.npz", "--output=y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [4, 5]
    assert "in.npz" in normrun.refusal("run", "g.json", "--input=x=in.npz:table")


def test_sharded_checkpoint(normrun, tmp_path):
    (tmp_path / "model").mkdir()
    save_file({"a": np.float32([1, 2])}, tmp_path / "model/one.safetensors")
    save_file({"layers.0.b": np.float16([3, 4]), "a": np.float32([9, 9])}, tmp_path / "model/two.safetensors")
    shards = {"a": "one", "layers.0.b": "two", "far": "absent", "lost": "one"}
    weight_map = {name: shard + ".safetensors" for name, shard in shards.items()}
    index = normrun.write("model/model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map})
    run = ["run", normrun.write("g.json", identity("a", "b", shape=[2])), "--input", index]
    normrun(*run, f"--input=b={index}:layers.0.b", "--output=out.npz")
    with np.load(tmp_path / "out.npz") as results:
        assert [results[name + " ü/out"].tolist() for name in "ab"] == [[1, 2], [3, 4]]
    assert "absent.safetensors" in normrun.refusal(*run, f"--input=b={index}:far")
    assert "lacks this tensor" in normrun.refusal(*run, f"--input=b={index}:lost")
    assert "would lose" in normrun.refusal(*run, f"--input=b={index}:a", "--output=model/two.safetensors")
    assert "weight_map" in normrun.refusal("run", "g.json", "--input", normrun.write("config.json", {}))
