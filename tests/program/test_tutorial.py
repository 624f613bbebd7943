"""Follows docs/tutorial.md: saves its files, runs its console blocks, and compares what they print."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PROGRAM, ROOT, build_program

PAGE = (ROOT / "docs/tutorial.md").read_text()


def test_the_tutorial_prints_what_it_shows(normrun, tmp_path):
    (tmp_path / "build").symlink_to(Path(PROGRAM).resolve().parent)
    (tmp_path / "runtime").symlink_to(ROOT / "runtime")
    files = dict(re.findall(r"Save this as `(\S+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))
    assert files.keys() == {"block.json", "block.cpp", "block.py"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    session = "".join(re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL))
    steps = [step.partition("\n") for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]
    assert len(steps) == PAGE.count("\n$ ") > 0
    environment = normrun.environment | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command, _, shown in steps:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, text=True, **pipes)
        assert result.returncode == 0, f"{command}\n{result.stdout}"
        # The page writes ... for what differs between machines.
        matches = doctest.OutputChecker().check_output(
            shown, result.stdout, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        )
        assert matches, f"{command}\n{result.stdout}"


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


def blocks_of(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("example", [0, 1], ids=["Function", "Executor"])
def test_the_examples_of_the_library_run_the_tutorials_graph(normrun, tmp_path, example):
    (tmp_path / "block.json").write_text(blocks_of("tutorial.md", "json")[0])
    code = blocks_of("library.md", "cpp")[example].replace('"cuda"', '"cpu"')
    (tmp_path / "use.cpp").write_text(AROUND_THE_EXAMPLE.replace("EXAMPLE", code))
    printed = subprocess.check_output(
        build_program(tmp_path / "use.cpp", tmp_path), cwd=tmp_path, env=normrun.environment
    )
    assert float(printed) == pytest.approx(3)


def test_the_commands_of_the_cookbook_verify_each_block(normrun, tmp_path):
    (tmp_path / "graphs").symlink_to(ROOT / "graphs")
    commands = [line.split()[1:] for line in "".join(blocks_of("cookbook.md", "sh")).splitlines()]
    for words in commands:
        normrun(*words)
    verified = {ROOT / words[1] for words in commands if "--verify" in words}
    assert verified == set(ROOT.glob("graphs/examples/blocks/*.json"))


def test_the_example_of_training_keeps_all_its_steps(normrun, tmp_path):
    (tmp_path / "graphs").symlink_to(ROOT / "graphs")
    for command in blocks_of("training.md", "sh")[0].splitlines():
        normrun(*command.split()[1:])
    assert normrun.json("run", "train.json", "--resume=state.safetensors")["outputs"]["next_step"]["max"] == 201
