"""Runs the commands and snippets of the docs. The tutorial, the README's Python and PyTorch have tests of their own."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import PROGRAM, ROOT, build_program
from safetensors.numpy import load_file, save_file

PAGES = {file.name: file.read_text() for file in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
#: These commands install, build, test or benchmark the project itself. tests/wheel and tests/torch try some.
ABOUT_THE_PROJECT = re.compile(r"pip install|ctest|normrun_tests|pytest|python -m (peers|models)")
MODEL = """<ir_version: 10, opset_import: ["": 21]> m (float[2, 4] x) => (float[2, 4] y) <float[4] g = {1, 2, 3, 4}> {
    y = LayerNormalization(x, g)
}"""


def blocks_of(page, language):
    return re.findall(f"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.fixture
def checkout(normrun, tmp_path):
    """A folder with the files that the pages name."""
    (tmp_path / "graphs").symlink_to(ROOT / "graphs")
    (tmp_path / "build").symlink_to(Path(PROGRAM).resolve().parent)
    for name in "block.json", "GRAPH":
        (tmp_path / name).write_text(blocks_of("tutorial.md", "json")[0])
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.ones((2, 4), np.float32))
    folders = tmp_path / "build", Path(sys.executable).parent, os.environ["PATH"]
    normrun.environment["PATH"] = os.pathsep.join(map(str, folders))
    return tmp_path


# The pages that are left out have tests of their own: below, in test_tutorial.py and in test_ranks.py.
@pytest.mark.parametrize(
    "page", sorted(PAGES.keys() - {"cookbook.md", "models.md", "training.md", "tutorial.md", "ranks.md"})
)
def test_the_commands_of_a_page_run(compiler, checkout, page):
    for line in "".join(blocks_of(page, "sh")).splitlines():
        if line.startswith("make"):
            command = f"make --dry-run -C {ROOT} {re.split('[&#]', line)[0].removeprefix('make')}"
        else:
            command = line.replace("--device cuda", "--device cpu").replace("input_ids=8,128", "x=2,4")
        if not ABOUT_THE_PROJECT.search(command):
            done = subprocess.run(command, shell=True, cwd=checkout, env=compiler.environment, capture_output=True)
            assert done.returncode == 0, f"{line}\n{done.stdout.decode()}{done.stderr.decode()}"


@pytest.mark.parametrize("page", ["architecture.md", "calls.md", "graph-format.md"])
def test_the_graph_of_a_page_is_valid(normrun, tmp_path, page):
    (tmp_path / "graph.json").write_text(blocks_of(page, "json")[0])
    assert "float16" in normrun("check", "graph.json").stdout


@pytest.mark.parametrize("page", ["calls.md", "importing.md", "python.md"])
def test_the_python_of_a_page_makes_a_plan(checkout, monkeypatch, graph, normrun, page):
    monkeypatch.chdir(checkout)
    normrun.write("block.json", graph)
    names = {"x": np.ones((3, 8), np.float32), "w": np.ones(8, np.float32)}
    exec("import normrun\n" + "".join(blocks_of(page, "python")), names)
    assert names["plan"].outputs == ["y"]


@pytest.mark.parametrize(("page", "example"), [("library.md", 2), ("ranks.md", 0)])
def test_an_example_that_needs_a_gpu_compiles(page, example):
    declarations = "#include <normrun/normrun.hpp>\nextern void *nccl_comm, *MPI_COMM_WORLD;"
    code = f"{declarations} void use() {{ {blocks_of(page, 'cpp')[example]} }}"
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/runtime/include", "-xc++", "-"]
    assert subprocess.run(command, input=code, text=True).returncode == 0


AROUND_THE_EXAMPLE = """#include <cstdio>
#include <normrun/normrun.hpp>
#include <vector>

int main() {
  std::vector<float> ones(37 * 768, 1), threes(768, 3), result(37 * 768);
  const float *x = ones.data(), *residual = ones.data(), *weight = threes.data();
  float* y = result.data();
  void* stream = nullptr;
  EXAMPLE
  std::printf("%g", result.back());
}"""


@pytest.mark.parametrize("example", [0, 1], ids=["Function", "Executor"])
def test_the_examples_of_the_library_run_the_tutorials_graph(normrun, checkout, tmp_path, example):
    code = blocks_of("library.md", "cpp")[example].replace('"cuda"', '"cpu"')
    (tmp_path / "use.cpp").write_text(AROUND_THE_EXAMPLE.replace("EXAMPLE", code))
    printed = subprocess.check_output(
        build_program(tmp_path / "use.cpp", tmp_path), cwd=tmp_path, env=normrun.environment
    )
    assert float(printed) == pytest.approx(3)


def test_the_commands_of_the_cookbook_verify_each_block(normrun, checkout):
    commands = [line.split()[1:] for line in "".join(blocks_of("cookbook.md", "sh")).splitlines()]
    for words in commands:
        normrun(*words)
    verified = {ROOT / words[1] for words in commands if "--verify" in words}
    assert verified == set(ROOT.glob("graphs/examples/blocks/*.json"))


def test_the_example_of_a_session_runs_the_tutorials_graph(normrun, checkout, tmp_path):
    save_file({"weight": np.full(768, 3, np.float32)}, tmp_path / "weights.safetensors")
    code = blocks_of("library.md", "cpp")[3].replace('"cuda"', '"cpu"')
    (tmp_path / "use.cpp").write_text(f"#include <normrun/normrun.hpp>\nint main() {{ {code} }}")
    subprocess.run(build_program(tmp_path / "use.cpp", tmp_path), cwd=tmp_path, env=normrun.environment, check=True)
    np.testing.assert_allclose(load_file(tmp_path / "y.safetensors")["y"], np.full((2, 768), 3), rtol=1e-3)


def run_commands(normrun, block):
    """Returns what the last command prints."""
    return [normrun(*shlex.split(command, comments=True)[1:]) for command in block.splitlines()][-1].stdout


def test_the_example_of_training_keeps_all_its_steps(normrun, checkout):
    run_commands(normrun, blocks_of("training.md", "sh")[0])
    assert load_file(checkout / "state.safetensors")["step"] == 200


def test_the_classifier_learns_the_spirals(normrun, checkout):
    subprocess.run([sys.executable, "-c", blocks_of("models.md", "python")[2]], cwd=checkout, check=True)
    normrun.environment["OMP_NUM_THREADS"] = "1"
    assert float(re.search(r"accuracy (\S+)", run_commands(normrun, blocks_of("models.md", "sh")[1]))[1]) > 0.95
