"""Plans beside other processes and libraries: copies, forks, the GPU's driver and OpenBLAS."""

import copy
import os
import pickle
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import normrun
import numpy as np
import pytest
from test_plans import SCALE, X, assert_layernorm

DUPLICATES = [copy.copy, copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))]


def run_script(source, **environment):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_duplicate_keeps_weights_and_options(graph, duplicate):
    graph.weights["scale"] = SCALE
    plan = normrun.compile(graph, "reference", dims={"rows": (2, 12)})
    plan(x=X[:, :8])
    twin = duplicate(plan)
    assert twin.device == "reference"
    assert_layernorm(twin(x=X[:, 8:])["y"], X[:, 8:])
    with pytest.raises(normrun.BadInput, match=r"2\.\.12"):
        twin(x=X[:1, :8])


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_duplicate_needs_no_file(graph, tmp_path, duplicate):
    normrun.compile(graph, "cpu").save(tmp_path / "g.plan")
    plan = normrun.compile(tmp_path / "g.plan", cache_dir=tmp_path / "cache")
    (tmp_path / "g.plan").unlink()
    assert_layernorm(duplicate(plan)(x=X[:4, :8], scale=SCALE)["y"], X[:4, :8])


def test_a_deep_copy_updates_weights_of_its_own():
    graph = normrun.Graph()
    count = graph.input("count", [1], "float32")
    graph.output("next", count + 1, "float32", updates=count)
    graph.weights["count"] = np.zeros(1, np.float32)
    plan = normrun.compile(graph, "cpu")
    plan()
    twin = copy.deepcopy(plan)
    assert [twin()["next"].item(), twin()["next"].item(), plan()["next"].item()] == [2, 3, 2]


@pytest.mark.parametrize("duplicate", DUPLICATES[1:])
def test_a_duplicate_of_a_graph_grows_by_itself(graph, duplicate):
    before, twin = graph.hash(), duplicate(graph)
    twin.output("z", -twin.tensor("y"), "float32")
    assert graph.hash() == before
    assert_layernorm(-normrun.compile(twin)(x=X[:, :8], scale=SCALE)["z"], X[:, :8])


def test_forked_workers_run_a_plan_that_has_used_its_threads():
    source = """
        import multiprocessing, numpy as np, normrun
        graph = normrun.Graph()
        x = graph.input("x", [4096, 256], "float32")
        graph.output("y", graph.rmsnorm(x, epsilon=0).y @ graph.input("w", [256, 64], "float32", value=1), "float32")
        plan = normrun.compile(graph, "cpu", threads=2)
        def total(level):
            return round(plan(x=np.full((4096, 256), level, np.float32))["y"].mean())
        before = total(1)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(before, *pool.map_async(total, [-2, 4]).get(60), total(-1))
    """
    assert run_script(source).stdout == "256 -256 256 -256\n"


def test_the_module_loads_after_the_old_openmp_of_pytorch_2_6():
    versions = set(re.findall(rb"\0G?OMP_(\d)\.\d", Path(normrun._core.__file__).read_bytes()))
    assert max(versions) == b"4"


def test_auto_looks_for_no_gpu_while_the_arrays_are_on_the_cpu():
    source = """
        import pickle, numpy as np, normrun
        graph = normrun.Graph()
        graph.output("y", -graph.input("x", [1], "float32"), "float32")
        plan = pickle.loads(pickle.dumps(normrun.compile(graph)))
        print(plan.inputs, plan(x=np.ones(1, np.float32))["y"])
    """
    # The loader then names each library that is looked for, found or not.
    done = run_script(source, LD_DEBUG="libs")
    assert done.stdout == "['x'] [-1.]\n"
    assert "find library=" in done.stderr and "libcuda.so" not in done.stderr


def test_matmul_leaves_the_thread_count_of_openblas():
    source = """
        import ctypes, numpy as np, normrun
        blas = ctypes.CDLL("libopenblas.so.0")
        graph = normrun.Graph()
        x = graph.input("x", [64, 64], "float64")
        graph.output("y", x @ x, "float64")
        for own, plans in (2, 1), (1, 2):
            blas.openblas_set_num_threads(own)
            y = normrun.compile(graph, "cpu", threads=plans)(x=np.ones((64, 64)))["y"]
            print(y.mean(), blas.openblas_get_num_threads())
    """
    assert run_script(source).stdout == "64.0 2\n64.0 1\n"


def test_a_limit_on_sms_is_checked(graph):
    assert_layernorm(normrun.compile(graph, "cpu", sms=16)(x=X[:, :8], scale=SCALE)["y"], X[:, :8])
    with pytest.raises(normrun.BadInput, match="sms: -1 is negative"):
        normrun.compile(graph, sms=-1)
