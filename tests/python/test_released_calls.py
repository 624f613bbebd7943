"""Python programs that were written against a release in tests/releases keep working."""

import inspect
import json
import pkgutil
import runpy
from pathlib import Path

import pytest

RELEASES = sorted((Path(__file__).parents[1] / "releases").iterdir())


def parameters_of(function):
    """Each as a caller meets it: with a * if it goes by name alone, a / if by position alone, and its default."""
    marks = {"KEYWORD_ONLY": "*", "POSITIONAL_ONLY": "/", "VAR_KEYWORD": "**"}
    return [
        marks.get(one.kind.name, "") + one.name + ("" if one.default is one.empty else f"={one.default!r}")
        for one in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_every_call_is_still_accepted(release):
    for name, spelled in json.loads((release / "interface.json").read_text())["python"].items():
        old, new = spelled.split(), parameters_of(pkgutil.resolve_name(name))
        in_order = [parameter for parameter in old if not parameter.startswith("*")]
        assert new[: len(in_order)] == in_order and set(old) <= set(new), name
        assert all("=" in parameter for parameter in set(new) - set(old)), name


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_program_prints_the_same(release, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(release / "user.py"))
    printed = capsys.readouterr().out.splitlines()
    assert printed == json.loads((release / "interface.json").read_text())["prints"]["user.py"]
