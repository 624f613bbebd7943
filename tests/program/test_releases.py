"""The programs, scripts and stored files of each release in tests/releases keep working."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
from conftest import ROOT, build_program

RELEASES = sorted((ROOT / "tests/releases").iterdir())
#: CHANGELOG.md says what to use instead.
REMOVED_KEYS = re.compile(r"\.launches\[\]\.tilings")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    """What the release promised. Its files are copied to where the program runs."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return json.loads((tmp_path / "interface.json").read_text())


def flags_of(normrun, command):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", normrun(command, "--help").stdout))


def keys_of(value, path=""):
    """The path of every key, with the kind of its value."""
    if isinstance(value, dict):
        return {found for key, member in value.items() for found in keys_of(member, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}: array"} | {found for element in value for found in keys_of(element, path + "[]")}
    return {f"{path}: { {bool: 'boolean', str: 'string', type(None): 'null'}.get(type(value), 'number') }"}


def test_flags_stay(normrun, release):
    for command, flags in release["flags"].items():
        assert flags_of(normrun, command) >= set(flags.split()), command


def test_keys_of_json_stay(normrun, release):
    for command, keys in release["json"].items():
        promised = {key for key in keys if not REMOVED_KEYS.match(key)}
        assert keys_of(normrun.json(*shlex.split(command))) >= promised, command


def test_hashes_stay(normrun, release):
    assert {file: normrun.json("check", file)["hash"] for file in release["hashes"]} == release["hashes"]


def test_stored_files_give_the_stored_results(normrun, release):
    for command in release["runs"]:
        report = normrun.json("run", *shlex.split(command), "--device=cpu")
        assert {entry["output"] for entry in report["comparisons"]} == report["outputs"].keys(), command


def test_a_stored_corpus_passes(normrun, release):
    report = normrun.json("corpus", "corpus", "--device=cpu")
    assert {entry["name"]: entry["status"] for entry in report["cases"]} == release["corpus"]
    assert not any(entry["warnings"] for entry in report["cases"])


@pytest.mark.parametrize("source", ["user.c", "user.cpp"])
def test_programs_build_and_print_the_same(normrun, release, tmp_path, source):
    program = build_program(tmp_path / source, tmp_path)
    printed = subprocess.check_output([program, "norm.json"], cwd=tmp_path, env=normrun.environment, text=True)
    assert printed.splitlines() == release["prints"][source]
    normrun("run", "norm.plan", "--dim=rows=2", "--expect=norm.npy")
    if source == "user.cpp":
        normrun("run", "every_op.json", "--expect=every_op.safetensors")
