"""Arrays that are strided, shared or read-only."""

import normrun
import numpy as np
import pytest
from test_plans import Foreign


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.fixture
def sequences():
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("batch", 1), graph.symbol("length", 1), 4], "float32")
    graph.output("y", x - graph.reduce_max(x, axes=[1]), "float32")
    return graph


@pytest.fixture
def accumulation():
    graph = normrun.Graph()
    total, term = (graph.input(name, [graph.symbol(name + "s", 40), 40], "float32") for name in ("total", "term"))
    graph.output("next", total + term, "float32", updates=total)
    return normrun.compile(graph, "cpu")


VIEWS = {
    "packed": lambda batch, length: numbered(batch, length, 12)[..., 4:8],
    "time-major": lambda batch, length: numbered(length, batch, 4).transpose(1, 0, 2),
    "prefix": lambda batch, length: numbered(batch, 100, 4)[:, :length],
    "every other": lambda batch, length: numbered(batch, 2 * length, 4)[:, ::2],
    "fortran": lambda batch, length: np.asfortranarray(numbered(batch, length, 4)),
    "broadcast": lambda batch, length: np.broadcast_to(numbered(length, 4), (batch, length, 4)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_range_takes_strided_arrays(sequences, view):
    plan = normrun.compile(sequences, "cpu", dims={"batch": (1, 8), "length": (1, 200)})
    for sizes in (3, 5), (1, 9), (2, 1), (8, 100), (3, 5):
        x = VIEWS[view](*sizes)
        np.testing.assert_array_equal(plan(x=x)["y"], x - x.max(1, keepdims=True))


@pytest.mark.parametrize("view", ["packed", "time-major", "prefix", "every other"])
def test_a_range_updates_strided_arrays(view):
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("batch", 1), graph.symbol("length", 1), 4], "float32")
    graph.output("next", -x, "float32", updates=x)
    plan = normrun.compile(graph, "cpu", dims={"batch": (1, 8), "length": (1, 200)})
    for sizes in (3, 5), (2, 7):
        x = VIEWS[view](*sizes)
        rest = x.base.sum() - x.sum()
        plan(x=x)
        np.testing.assert_array_equal(x, -VIEWS[view](*sizes))
        assert x.base.sum() - x.sum() == rest


def test_declared_strides_follow_symbols():
    graph = normrun.Graph()
    rows = graph.symbol("rows", 2)
    x = graph.input("x", [rows, 3], "float32")
    graph.output("columns", x + 1, "float32", strides=[1, rows])
    document = graph.to_dict()
    document["nodes"].append({"op": "neg", "inputs": ["x"], "outputs": ["gapped"]})
    document["outputs"]["gapped"] = {"dtype": "float32", "strides": [2, [2, rows]]}
    for plan in normrun.compile(document, "cpu"), normrun.compile(document, "cpu", dims={rows: (1, 9)}):
        for size in 2, 5:
            got = plan(x=numbered(size, 3))
            assert (got["columns"].strides, got["gapped"].strides) == ((4, 4 * size), (8, 8 * size))
            np.testing.assert_array_equal(got["columns"], numbered(size, 3) + 1)
            np.testing.assert_array_equal(got["gapped"], -numbered(size, 3))
    for strides, message in ([1, "row"], 'did you mean "rows"'), ([1, [rows, -1]], "-1"), ([rows, rows], "overlap"):
        document["outputs"]["gapped"]["strides"] = strides
        with pytest.raises(normrun.BadInput, match=message):
            normrun.compile(document, "cpu")


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
@pytest.mark.parametrize(
    "pick",
    [lambda x: x[:40], lambda x: x[:40].T, lambda x: x[1:], lambda x: x[:1], lambda x: x[39::-1]],
    ids=["itself", "transposed", "shifted", "one row", "reversed"],
)
def test_an_update_reads_old_values_under_any_name(accumulation, pick, wrap):
    # The first call's arrays are apart, so the second takes the quick path for known layouts.
    accumulation(total=wrap(numbered(41, 40)[:40]), term=wrap(pick(numbered(41, 40))))
    memory = numbered(41, 40)
    want = memory[:40] + pick(memory)
    accumulation(total=wrap(memory[:40]), term=wrap(pick(memory)))
    np.testing.assert_array_equal(memory[:40], want)


def test_updated_arrays_may_interleave_but_not_meet():
    graph = normrun.Graph()
    a, b = graph.input("a", [3], "float32"), graph.input("b", [3], "float32")
    graph.output("next_a", graph.identity(b), "float32", updates=a)
    graph.output("next_b", graph.identity(a), "float32", updates=b)
    plan, memory = normrun.compile(graph, "cpu"), numbered(7)
    plan(a=memory[0:6:2], b=memory[1:6:2])
    with pytest.raises(normrun.BadInput, match="shares memory"):
        plan(a=memory[0:6:2], b=memory[2::2])
    assert memory.tolist() == [1, 0, 3, 2, 5, 4, 6]


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_a_read_only_array_is_read_and_never_written(accumulation, wrap):
    frozen, total = numbered(40, 40), numbered(40, 40)
    frozen.flags.writeable = False
    accumulation(total=wrap(total), term=wrap(frozen))
    np.testing.assert_array_equal(total, 2 * frozen)
    with pytest.raises(normrun.BadInput, match='"total".*writable'):
        accumulation(total=wrap(frozen), term=wrap(frozen.copy()))
    np.testing.assert_array_equal(frozen, numbered(40, 40))


def test_an_updated_array_may_not_overlap_itself(accumulation):
    row = numbered(40)
    with pytest.raises(normrun.BadInput, match="overlap"):
        accumulation(total=np.lib.stride_tricks.as_strided(row, (40, 40), (0, 4)), term=numbered(40, 40))
    np.testing.assert_array_equal(row, numbered(40))
