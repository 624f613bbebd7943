import json
import os
import subprocess
import sys
from pathlib import Path

from support import DEVICE_TYPE


def test_it_compares_ways_and_reports_a_failure(tmp_path):
    path = os.pathsep.join([str(Path(__file__).parents[2] / "tools"), *sys.path])
    command = [sys.executable, "-m", "models", "--device", DEVICE_TYPE, "--json", tmp_path / "figures.json"]

    def run(*words):
        return subprocess.run([*command, *words], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)

    done = run("unet3d", "--ways", "eager", "layers")
    assert done.returncode == 0 and "| unet3d | layers |" in done.stdout, done.stderr
    figures = json.loads((tmp_path / "figures.json").read_text())["unet3d"]["layers"]
    # A GPU runs it in bfloat16.
    assert 0 < figures["result_distance"] < (1e-4 if DEVICE_TYPE == "cpu" else 0.05)
    assert ("gpu" in figures) == (DEVICE_TYPE == "cuda")
    done = run("no_such_model", "--ways", "eager")
    assert done.returncode == 1 and "no_such_model eager failed" in done.stderr
