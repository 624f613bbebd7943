"""The generated builder methods keep the signatures that were released."""

import inspect

import normrun
import pytest

RELEASED = {
    "add": "(a, b)",
    "where": "(condition, a, b)",
    "clamp": "(x, min=None, max=None)",
    "gelu_backward": "(dy, x, *, approximate='none')",
    "leaky_relu": "(x, *, negative_slope=0.01)",
    "reduce_sum": "(x, *, axes=None, keepdims=True)",
    "reshape": "(x, shape)",
    "transpose": "(x, perm)",
    "layernorm": "(x, scale=None, bias=None, epsilon=None, *, axes=None)",
    "groupnorm": "(x, scale=None, bias=None, epsilon=None, *, groups)",
    "batchnorm_inference": "(x, scale=None, bias=None, mean=None, variance=None, inv_variance=None, epsilon=None)",
    "din": "(dy, x, scale=None, mean=None, inv_variance=None, epsilon=None)",
}


@pytest.mark.parametrize("op", RELEASED)
def test_signatures(op):
    parameters = inspect.signature(getattr(normrun.Graph(), op)).parameters.values()
    assert str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters])) == RELEASED[op]


def test_a_running_statistic_is_given_only_with_its_input(graph):
    results = graph.batchnorm(graph.tensor("x"), running_variance=graph.tensor("scale"))
    assert type(results).__name__ == "BatchNormalized"
    assert results.next_running_mean is None
    assert isinstance(results.next_running_variance, normrun.Tensor)


def test_an_epsilon_given_as_the_bias_warns_at_the_caller(graph):
    with pytest.warns(UserWarning, match="write epsilon=1e-06") as caught:
        graph.rmsnorm(graph.tensor("x"), None, 1e-6)
    assert caught[0].filename == __file__
