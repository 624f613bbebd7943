"""Writes valid inputs for the fuzzers to start from, into a folder for each reader."""

import io
import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save

ROOT = Path(__file__).parents[2]
ARRAYS = [
    np.arange(6, dtype=dtype).reshape(shape)
    for dtype, shape in [("<f4", (2, 3)), (">f8", (6,)), ("<f2", (1, 2, 3)), ("u1", (3, 2)), (">i2", (6, 1))]
] + [np.asfortranarray(np.eye(3, 2)), np.zeros((0, 2), bool), np.array(1, np.int64)]
SETTINGS = {
    "fuse": True,
    "reuse": True,
    "streams": 8,
    "dims": {"rows": {"least": 1, "most": 64}},
    "target": {"arch": 90, "multiprocessors": 132, "l2_bytes": 1 << 20, "gigabytes_a_second": 3352},
}


def saved(writer, *arrays):
    file = io.BytesIO()
    writer(file, *arrays)
    return file.getvalue()


graphs = [file.read_bytes() for file in sorted(ROOT.glob("graphs/**/*.json")) if file.stat().st_size < 4096]
seeds = {
    "graph": graphs,
    "plan": [json.dumps(SETTINGS).encode() + b"\n" + graph for graph in graphs if b'"rows"' in graph]
    + [(ROOT / "tests/releases/0.1/sm_90.plan").read_bytes()[:8192]],
    "safetensors": [save({"x": np.ascontiguousarray(array), "y": ARRAYS[0]}) for array in ARRAYS],
    "npy": [saved(np.save, array) for array in ARRAYS],
    "npz": [saved(writer, array, ARRAYS[0]) for array in ARRAYS for writer in (np.savez, np.savez_compressed)],
}
for reader, inputs in seeds.items():
    folder = Path(sys.argv[1]) / reader
    folder.mkdir(parents=True, exist_ok=True)
    for number, contents in enumerate(inputs):
        (folder / f"seed-{number}").write_bytes(contents)
