"""Follows docs/tutorial.md: saves its files, runs its console blocks, and compares what they print."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

from conftest import PROGRAM, ROOT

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
