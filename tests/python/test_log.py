import json
import logging
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import normrun
import pytest


def graph_with_a_held_symbol():
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("length", 6)], "float32")
    graph.output("loss", graph.reduce_sum(graph.rmsnorm(graph.reshape(x, [3, -1]))[0], keepdims=False), "float32")
    return graph


def test_a_warning_of_the_core_points_at_its_caller():
    with pytest.warns(UserWarning, match="hold only for length = 6") as caught:
        graph_with_a_held_symbol().grad("loss", "x")
    assert [warning.filename for warning in caught] == [__file__]


def test_a_warning_can_be_an_error_and_leaves_nothing_behind(graph):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UserWarning, match="hold only"):
            graph_with_a_held_symbol().grad("loss", "x")
        normrun.compile(graph.grad("y", "x"), "cpu")


def test_threads_may_warn_while_others_compile(graph, tmp_path):
    file = tmp_path / "g.json"
    node = {"op": "layernorm", "inputs": ["x", "scale", 1e-5], "outputs": ["y", "mean"]}
    file.write_text(json.dumps(graph.to_dict() | {"nodes": [node]}))
    with pytest.warns(UserWarning, match="is taken as the bias"), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: normrun.compile(file, "cpu"), range(16)))


def test_other_messages_go_to_the_logger(graph, caplog):
    with caplog.at_level(logging.INFO, "normrun"):
        if normrun.compile(graph).device != "cpu":
            pytest.skip("there is a GPU")
    assert "using the cpu" in caplog.text


def test_a_warning_is_shown_while_the_interpreter_exits(tmp_path):
    graph_with_a_held_symbol().save(tmp_path / "g.json")
    script = "import atexit, sys, normrun; atexit.register(normrun.Graph.load(sys.argv[1]).grad, 'loss', 'x')"
    command = [sys.executable, "-c", script, tmp_path / "g.json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert "UserWarning" in result.stderr
