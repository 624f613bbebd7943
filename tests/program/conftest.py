import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = os.environ.get("NORMRUN", str(ROOT / "build/normrun"))


def build_program(source, folder, *flags):
    """Compiles a C or C++ file against the library that was built beside the program."""
    library = Path(PROGRAM).parent
    compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++20"]
    linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-lnormrun", *flags]
    subprocess.run([*compiler, f"-I{ROOT}/runtime/include", source, "-o", folder / source.stem, *linking], check=True)
    return folder / source.stem


def node(op, inputs, outputs, **attributes):
    return {"op": op, "inputs": inputs, "outputs": [outputs] if isinstance(outputs, str) else outputs, **attributes}


def graph_of(inputs, nodes, outputs, **keys):
    """`inputs` gives each input's shape, or a pair of its shape and a dtype other than float32."""
    typed = {name: spec if spec and isinstance(spec[-1], str) else (spec, "float32") for name, spec in inputs.items()}
    return {
        "version": 1,
        "inputs": {name: {"shape": shape, "dtype": dtype} for name, (shape, dtype) in typed.items()},
        "nodes": nodes,
        "outputs": {name: {"dtype": dtype} for name, dtype in outputs.items()},
        **keys,
    }


class Normrun:
    """The program, with a folder and a cache of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache"
        self.environment = {**os.environ, "NORMRUN_CACHE_DIR": str(self.cache)}

    def start(self, *words):
        command = [PROGRAM, *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, **pipes)

    def __call__(self, *words, status=0):
        process = self.start(*words)
        out, err = process.communicate(timeout=120)
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(words, status, out, err)

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)

    def refusal(self, *words):
        return self(*words, status=2).stderr

    def write(self, name, graph):
        (self.folder / name).write_text(json.dumps(graph))
        return name


@pytest.fixture
def normrun(tmp_path):
    return Normrun(tmp_path)


@pytest.fixture
def compiler(normrun, graph):
    """The same, where it can compile kernels."""
    probe = normrun.start("plan", normrun.write("probe.json", graph), "--arch=sm_90", "--no-cache")
    reason = probe.communicate()[1]
    if probe.returncode == 3 and "Toolkit" in reason:
        pytest.skip(reason)
    return normrun


@pytest.fixture
def graph():
    return {
        "version": 1,
        "symbols": {"rows": 3},
        "inputs": {
            "x": {"shape": ["rows", 8], "dtype": "float32"},
            "scale": {"shape": [8], "dtype": "float32", "init": {"constant": 2}},
        },
        "nodes": [
            {"op": "relu", "inputs": ["x"], "outputs": ["h"]},
            {"op": "rmsnorm", "inputs": ["h", "scale"], "outputs": ["y"]},
        ],
        "outputs": {"y": {"dtype": "float32"}},
    }
