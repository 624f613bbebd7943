import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import ROOT, node
from safetensors.numpy import load_file, save_file


@pytest.fixture
def case(tmp_path, graph):
    def make(name, contents=graph, **spec):
        folder = tmp_path / "cases" / name
        folder.mkdir(parents=True)
        (folder / "graph.json").write_text(json.dumps(contents))
        (folder / "case.json").write_text(json.dumps(spec))
        return folder

    return make


def statuses(report):
    return {entry["name"]: entry["status"] for entry in report["cases"]}


def children_of(process):
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            found += [int(status.parent.name)] * (f"PPid:\t{process.pid}\n" in status.read_text())
    return found


def endless(case, name, graph):
    graph = json.loads(json.dumps(graph))
    graph["outputs"]["y"]["updates"] = "x"
    return case(name, graph, steps=10**15)


@pytest.mark.parametrize("fault", ["epsilon", "variance", "nan"])
def test_planted_faults_are_reported(normrun, tmp_path, fault):
    folder = Path(shutil.copytree(ROOT / "graphs/corpus/pytorch/layernorm", tmp_path / "it's <here>"))
    normrun("corpus", folder)
    graph, expected = json.loads((folder / "graph.json").read_text()), load_file(folder / "expected.safetensors")
    if fault == "epsilon":
        graph["nodes"][0]["inputs"]["epsilon"] = 1e-2
    elif fault == "variance":
        expected["inv_variance"] *= np.sqrt(1 - 1 / expected["y"].shape[-1])
    else:
        expected["y"][2, 3] = np.nan
    (folder / "graph.json").write_text(json.dumps(graph))
    save_file(expected, folder / "expected.safetensors")

    text = normrun("corpus", folder, "--junit", "report.xml", status=1).stdout
    assert "0 passed, 1 failed" in text and "against" in text and "allowed" in text
    assert ('"y"' in text and "[2, 3]" in text) if fault == "nan" else '"inv_variance"' in text
    assert ElementTree.parse(tmp_path / "report.xml").find("testcase/failure") is not None
    again = subprocess.run(text.split("repeat: ")[1].splitlines()[0], shell=True, capture_output=True, text=True)
    assert again.returncode == 1 and "1 failed" in again.stdout


def test_each_way_of_ending_is_counted_apart(normrun, case, graph, tmp_path):
    endless(case, "a_killed", graph)
    endless(case, "b_slow", graph)
    case("c_good")
    case("d_skipped", skip="not <today>")
    case("e_wrong", error="cycle")
    process = normrun.start(
        "corpus", "cases", "--timeout=2", "--report=report.json", "--junit=report.xml", "--device=cpu"
    )
    assert process.stdout.readline().startswith("device")
    while not (workers := children_of(process)):
        time.sleep(0.01)
    os.kill(workers[0], signal.SIGSEGV)
    assert "1 passed, 1 failed, 1 skipped, 1 crashed, 1 timed out" in process.communicate()[0]
    assert process.returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert list(statuses(report).values()) == ["crashed", "timed_out", "passed", "skipped", "failed"]
    suite = ElementTree.parse(tmp_path / "report.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["5", "1", "2", "1"]


def test_filters_and_shards(normrun, case):
    names = [f"{family}/{number}" for family in ("rows", "channels") for number in range(3)]
    for name in names:
        case(name)
    shards = [list(statuses(normrun.json("corpus", "cases", f"--shard={shard}/4", "-j2"))) for shard in (1, 2, 3, 4)]
    assert sorted(sum(shards, [])) == sorted(names)
    assert list(statuses(normrun.json("corpus", "cases", "--filter=r*/", "--exclude=1"))) == ["rows/0", "rows/2"]
    assert "none of the 6" in normrun.refusal("corpus", "cases", "--filter=nothing")
    assert "K/N" in normrun.refusal("corpus", "cases", "--shard=0/2")


def test_nothing_run_is_a_failure(normrun, case, tmp_path):
    assert "graph.json" in normrun.refusal("corpus", ".")
    case("only", skip="broken")
    assert "skipped" in normrun("corpus", "cases", status=1).stderr
    assert "cuda:99" in normrun("corpus", "cases", "--device=cuda:99", status=3).stderr


def test_recording_is_on_request(normrun, case, graph):
    folder = case("one", seed=5)
    normrun("corpus", "cases")
    assert not (folder / "expected.safetensors").exists()
    normrun("corpus", "cases", "--record")
    normrun("run", folder / "graph.json", "--seed=5", "--expect", folder / "expected.safetensors")
    (folder / "case.json").write_text('{"seed": 6}')
    normrun("corpus", "cases", status=1)


def test_a_baseline_flags_what_is_slower(normrun, case, graph, tmp_path):
    case("one", graph | {"symbols": {"rows": 50_000}})
    report = normrun.json("corpus", "cases", "--device=cpu")
    for claimed, status in ((1e9, 0), (1e-3, 1)):
        report["cases"][0].update(median_us=claimed, spread_us=0)
        result = normrun.json(
            "corpus", "cases", "--device=cpu", "--baseline", normrun.write("old.json", report), status=status
        )
        assert result["slower"] == status and result["passed"] == 1
    assert "was timed on" in normrun.refusal("corpus", "cases", "--device=reference", "--baseline=old.json")


def test_a_case_that_has_vanished_since_the_baseline_fails(normrun, case):
    case("stays")
    graph = case("goes") / "graph.json"
    normrun("corpus", "cases", "--device=cpu", "--report=old.json")
    graph.unlink()
    for words, names in ([], {"goes": "failed"}), (["--exclude=goes"], {}):
        process = normrun.start("corpus", "cases", "--device=cpu", "--baseline=old.json", "--json", *words)
        report = json.loads(process.communicate()[0])
        assert statuses(report) == {"stays": "passed", **names}
        assert process.returncode == int(bool(names or report["slower"]))


def test_only_a_whole_run_that_passed_renews_its_baseline(normrun, case, graph, tmp_path):
    for name in "one", "two":
        case(name, graph | {"symbols": {"rows": 50_000}})
    report = normrun.json("corpus", "cases", "--device=cpu")
    for claimed, words, status, is_kept in (1e-3, [], 1, True), (1e9, ["--filter=one"], 0, True), (1e9, [], 0, False):
        for entry in report["cases"]:
            entry.update(median_us=claimed, spread_us=0)
        normrun.write("old.json", report)
        normrun("corpus", "cases", "--device=cpu", "--baseline=old.json", "--report=old.json", *words, status=status)
        assert (json.loads((tmp_path / "old.json").read_text()) == report) == is_kept
    assert "being read" in normrun.refusal("corpus", "cases", "--baseline=old.json", "--junit=old.json")


def test_a_tensor_that_is_no_input_fails_a_case_that_draws_one(normrun, case):
    file, x, scale = case("one") / "inputs.npz", np.ones((3, 8)), np.ones(8)
    np.savez(file, x=x, scael=scale)
    assert '"scael"' in normrun("corpus", "cases", status=1).stdout
    np.savez(file, x=x, scale=scale, labels=scale)
    assert '"labels"' in normrun("corpus", "cases").stderr


def test_check_finite_names_the_first_node(normrun, graph, case):
    graph["nodes"] = [
        {"op": "log", "inputs": ["x"], "outputs": ["dead"]},
        {"op": "relu", "inputs": ["x"], "outputs": ["h"]},
        {"op": "log", "name": "culprit", "inputs": ["h"], "outputs": ["l"]},
        {"op": "sigmoid", "inputs": ["l"], "outputs": ["y"]},
    ]
    text = normrun("run", normrun.write("g.json", graph), "--check-finite", "--paranoid", status=1).stdout
    assert "culprit" in text and "infinity" in text and "--paranoid found nothing" in text
    case("one", graph)
    assert "culprit" in normrun("corpus", "cases", "--check-finite", status=1).stdout
    graph["nodes"][2]["op"] = "exp"
    normrun("run", normrun.write("g.json", graph), "--check-finite", "--dim=rows=0")
    normrun("run", "g.json", "--check-finite")


def test_each_pass_says_what_it_was_compared_with(normrun, case, graph, tmp_path):
    normrun("corpus", case("recorded"), "--record")
    case("drawn")
    case("refused", graph | {"version": 2}, error="version")
    partial = case("partial", graph | {"outputs": graph["outputs"] | {"h": {"dtype": "float32"}}})
    shutil.copy(tmp_path / "cases/recorded/expected.safetensors", partial)
    report = normrun.json("corpus", "cases", "--device=cpu", "--junit=report.xml")
    assert {entry["name"]: entry["compared_with"] for entry in report["cases"]} == {
        "drawn": "the reference device",
        "partial": "expected.safetensors and the reference device",
        "recorded": "expected.safetensors",
        "refused": "the refusal in case.json",
    }
    assert 'lacks the output "h"' in report["cases"][1]["warnings"][0]
    assert "the refusal" in ElementTree.parse(tmp_path / "report.xml").findall("testcase/system-out")[3].text
    assert "nothing was compared" in normrun("corpus", "cases/drawn", "--device=reference", status=1).stdout


def test_an_output_left_out_of_the_expected_file_must_match_the_reference(normrun, case, graph):
    """With no tolerance, the float32 norm differs from the reference's."""
    graph["nodes"].append({"op": "neg", "inputs": ["x"], "outputs": ["exact"]})
    folder = case("partial", graph | {"outputs": graph["outputs"] | {"exact": {"dtype": "float32"}}}, rtol=0, atol=0)
    assert '"y"' in normrun("corpus", "cases", "--device=cpu", "--record", status=1).stdout
    save_file({"exact": load_file(folder / "expected.safetensors")["exact"]}, folder / "expected.safetensors")
    assert '"y"' in normrun("corpus", "cases", "--device=cpu", status=1).stdout


def test_an_expected_tensor_that_is_no_output_fails_its_case(normrun, case):
    folder = case("one")
    normrun("corpus", "cases", "--record")
    save_file(load_file(folder / "expected.safetensors") | {"stray": np.zeros(1)}, folder / "expected.safetensors")
    assert '"stray": no output' in normrun("corpus", "cases", status=1).stdout


def test_expected_values_in_npy_are_compared(normrun, case):
    folder = case("one")
    normrun("run", folder / "graph.json", "--output", folder / "expected.npy")
    assert "compared with expected.npy" in normrun("corpus", "cases").stdout
    np.save(folder / "expected.npy", np.load(folder / "expected.npy") + 1)
    normrun("corpus", "cases", status=1)


def test_whatever_is_not_read_is_named(normrun, case, graph, tmp_path):
    folder = case("one")
    normrun("corpus", "cases", "--record")
    strays = [folder / name for name in ("expected.npz", "Inputs.safetensors", "weights.npy", "case.json.txt")]
    strays += [case("refused", graph | {"version": 2}, error="version") / "expected.npy", folder.parent / "Graph.json"]
    for file in *strays, folder / "README.md":
        file.touch()
    os.symlink("gone", tmp_path / "cases/moved")
    warnings = normrun("corpus", "cases").stderr
    assert all(name in warnings for name in ("moved", *(file.name for file in strays)))
    assert "README" not in warnings


@pytest.mark.parametrize("name", ["graph.json", "case.json", "inputs.npz", "expected.safetensors"])
def test_a_link_to_nowhere_fails_its_case(normrun, case, name):
    file = case("one") / name
    file.unlink(missing_ok=True)
    os.symlink("gone", file)
    assert name in normrun("corpus", "cases", status=1).stdout


def test_cases_behind_links_run_once(normrun, case, tmp_path):
    case("own")
    (tmp_path / "store").mkdir()
    case("far", error="nothing of the kind").rename(tmp_path / "store/far")
    for name, target in ("linked", "../store"), ("again", "own"), ("loop", "."):
        os.symlink(target, tmp_path / "cases" / name)
    assert statuses(normrun.json("corpus", "cases", status=1)) == {"own": "passed", "linked/far": "failed"}


def test_a_report_replaces_no_file_of_a_case(normrun, case):
    folder = case("one")
    normrun("corpus", "cases", "--record")
    for name in "graph.json", "expected.safetensors":
        assert "being read" in normrun.refusal("corpus", "cases", "--report", folder / name)


def test_check_finite_lets_a_declared_mask_pass(normrun, graph):
    graph["inputs"]["mask"] = {"shape": [8], "dtype": "float32", "value": [0] * 7 + [{"number": "-inf"}]}
    for masking in node("add", ["x", "mask"], "h"), node("where", ["mask", {"number": "-inf"}, "x"], "h"):
        graph["nodes"] = [masking, node("softmax", ["h"], "y")]
        normrun("run", normrun.write("g.json", graph), "--check-finite")
    graph["nodes"][1] = node("exp", ["h"], "y")
    assert "(exp)" in normrun("run", normrun.write("g.json", graph), "--check-finite", "--set=x=100", status=1).stdout


def test_a_report_gives_margins_the_release_and_the_processor(normrun, case):
    case("one")
    report = normrun.json("corpus", "cases", "--device=cpu", "--junit=report.xml")
    assert report["version"] == normrun("--version").stdout.strip() and report["processor"] not in (
        "",
        report["device"],
    )
    assert report["cases"][0]["margins"].keys() == {"y"} and 0 <= report["cases"][0]["margins"]["y"] < 1
    assert f'name="version" value="{report["version"]}"' in (normrun.folder / "report.xml").read_text()
