import json
import time

import pytest

PLAN = ["plan", "g.json", "--arch", "sm_90"]


def state(plan):
    return plan["cache"], plan["compiled"]


def image(compiler, *words):
    """The bytes of the plan file, which hold the kernels."""
    compiler("compile", "g.json", "--arch", "sm_90", "--output", "g.plan", *words)
    return (compiler.folder / "g.plan").read_bytes()


def test_a_rewritten_graph_is_a_hit(compiler, graph):
    compiler.write("g.json", graph)
    first = compiler.json(*PLAN)
    assert (*state(first), first["kernels"], first["workspace_bytes"]) == ("miss", 1, 1, 0)
    graph["nodes"].reverse()
    graph["nodes"][0]["name"] = "renamed"
    (compiler.folder / "g.json").write_text(json.dumps(graph, indent=3, sort_keys=True))
    second = compiler.json(*PLAN)
    assert (*state(second), second["hash"]) == ("hit", 0, first["hash"])
    assert state(compiler.json(*PLAN, "--dim", "rows=999")) == ("miss", 0)
    assert state(compiler.json(*PLAN, "--no-cache")) == ("miss", 1)

    kinds = [entry["file"].split(".")[-1] for entry in compiler.json("cache", "list")["entries"]]
    assert sorted(kinds) == ["kernel", "plan", "plan"]
    compiler("cache", "clear")
    assert state(compiler.json(*PLAN)) == ("miss", 1)


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:99] + b"\xa5" + data[100:]])
def test_damaged_entries_are_rebuilt(compiler, graph, damage):
    compiler.write("g.json", graph)
    whole = image(compiler)
    for entry in compiler.cache.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert "damaged" in compiler(*PLAN).stderr
    assert image(compiler) == whole


def test_racing_and_killed_writers(compiler, graph):
    compiler.write("g.json", graph)
    whole = image(compiler, "--no-cache")
    racers = [compiler.start("compile", "g.json", "--arch=sm_90", f"--output={index}.plan") for index in range(20)]
    for victim in racers[16:]:
        time.sleep(0.5)
        victim.kill()
    for racer in racers:
        racer.communicate()
    assert [racer.returncode for racer in racers[:16]] == [0] * 16
    assert {(compiler.folder / f"{index}.plan").read_bytes() for index in range(16)} == {whole}
    (compiler.cache / ".normrun-0123.part").write_bytes(whole[:100])
    assert state(compiler.json(*PLAN)) == ("hit", 0)


def test_an_unwritable_cache_is_a_warning(compiler, graph):
    # Not even root can make a file here.
    done = compiler("plan", compiler.write("g.json", graph), "--arch=sm_90", "--cache-dir=/proc/self")
    assert "warning: the cache is not updated" in done.stderr


def test_a_plan_file_needs_no_compiler(compiler, graph):
    compiler.write("g.json", graph)
    whole = image(compiler, "--dim", "rows=1..64")
    compiler.environment["NORMRUN_NVRTC"] = "absent.so"
    assert compiler.json("plan", "g.plan", "--arch=sm_90", "--no-cache")["compiled"] == 0
    assert "NVRTC was not found" in compiler("plan", "g.plan", "--arch=sm_80", "--no-cache", status=3).stderr

    reference = ["--device", "reference"]
    wanted = compiler.json("run", "g.json", *reference)["outputs"]
    (compiler.folder / "g.plan").write_bytes(whole[:-5])
    assert compiler.json("run", "g.plan", *reference)["outputs"] == wanted
    assert compiler.json("run", "g.plan", *reference, "--dim", "rows=9")["outputs"]["y"]["shape"] == [9, 8]
    assert "1..64" in compiler.refusal("run", "g.plan", *reference, "--dim", "rows=65")
    (compiler.folder / "g.plan").write_bytes(whole[:200])
    assert "damaged" in compiler.refusal("run", "g.plan")
    (compiler.folder / "g.plan").write_bytes(whole.replace(b"plan 1", b"plan 2", 1))
    assert 'version "2"' in compiler.refusal("run", "g.plan")


def test_names_stay_text(compiler, graph):
    name = 'a "b" */ \\ &lt;'
    compiler.write("g.json", json.loads(json.dumps(graph).replace('"x"', json.dumps(name))))
    compiler(*PLAN, "--dot", "g.dot", "--source", "source")
    assert 'label="a \\"b\\" */ \\\\ &amp;lt;"' in (compiler.folder / "g.dot").read_text()
    (kernel,) = (compiler.folder / "source").glob("*.cu")
    assert "*/" not in kernel.read_text()
