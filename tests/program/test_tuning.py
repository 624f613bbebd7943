import pytest


def test_the_cpu_has_one_trial_and_its_plan_file_runs(normrun, graph):
    name = normrun.write("g.json", graph)
    report = normrun.json("tune", name, "--device=cpu", "--output=g.plan")
    assert report["trials"] == [report["default"]] == [report["tuned"]]
    normrun("run", "g.plan", "--device=cpu", "--verify")
    normrun("run", name, "--device=cpu", "--tune", "--verify")
    assert normrun("tune", name, name, "--device=cpu").stdout.count("after 1 trial\n") == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["g.json", "--output=g.plan"], "a plan file holds one graph"),
        (["--output=g.json"], "g.json"),
        (["--output=absent/g.plan"], "absent"),
        (["--candidates=0"], "--candidates"),
    ],
)
def test_tune_refuses_before_it_starts(normrun, graph, words, cause):
    assert cause in normrun.refusal("tune", normrun.write("g.json", graph), *words, "--device=cpu")
    assert not normrun.cache.exists()


def test_an_architecture_alone_cannot_be_tuned(compiler, graph):
    name = compiler.write("g.json", graph)
    assert "cannot be timed" in compiler.refusal("compile", name, "--arch=sm_90", "--tune", "--output=g.plan")
    assert not (compiler.folder / "g.plan").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ring", "no kernel 0 that takes a schedule"),
        ("7:ring", "no kernel 7 that"),
        ("-1:ring", "no kernel -1 that"),
        ("99999999999:ring", "a kernel's number before the colon"),
        ("first:ring", "a kernel's number before the colon"),
        (":ring", "a kernel's number before the colon"),
    ],
)
def test_a_schedule_needs_a_kernel_that_takes_one(normrun, graph, text, cause):
    assert cause in normrun.refusal("bench", normrun.write("g.json", graph), "--device=cpu", f"--schedule={text}")
