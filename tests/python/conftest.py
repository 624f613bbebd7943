import normrun
import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NORMRUN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def graph():
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("rows", 4), 8], "float32")
    y, mean, _ = graph.layernorm(x, graph.input("scale", [8], "float32"), epsilon=1e-3)
    graph.output("y", y, "float32")
    graph.output("mean", mean, "float32")
    return graph
