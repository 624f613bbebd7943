"""The backend with Inductor itself. Each kernel that is left to Inductor takes seconds to compile."""

import copy
import json
import re
from importlib.metadata import entry_points
from pathlib import Path

import normrun
import normrun.torch
import pytest
import torch
from networks import NETWORKS, input_for, network
from support import DEVICE, assert_same, channels_last, draw, run_script, shuffled, step
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.select_algorithm import extern_kernels
from torch.testing import assert_close


def count_calls(run):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = run()
    return result, sum(event.name == "normrun::region" for event in profile.events())


def test_the_package_declares_the_entry_point():
    (entry,) = entry_points(group="torch_dynamo_backends", name="normrun")
    declared = f'[project.entry-points.torch_dynamo_backends]\nnormrun = "{entry.value}"'
    assert declared in (Path(__file__).parents[2] / "pyproject.toml").read_text()


@pytest.mark.parametrize("name", NETWORKS if DEVICE != "cpu" else ["groupnorm"])
def test_training(name):
    model = network(name)
    compiled, eager, x = torch.compile(model, backend="normrun"), copy.deepcopy(model), input_for(model)
    assert_same(step(compiled, x, module=model), step(eager, x))
    got, calls = count_calls(lambda: step(compiled, x, module=model))
    assert_same(got, step(eager, x))
    assert calls == 2 * len(model.norms)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_head_with_an_odd_number_of_classes_and_its_loss(dynamic, core_decides):
    core_decides(takes_all=True)
    head, target = (
        torch.nn.Linear(8, 1031).to(DEVICE, torch.float64),
        torch.tensor([7, -100, 1030, 0, 1, 2], device=DEVICE),
    )

    def loss(x):
        return torch.nn.functional.cross_entropy(head(x).flatten(0, 1), target)

    x, compiled = draw(2, 3, 8, dtype=torch.float64), torch.compile(loss, backend="normrun", dynamic=dynamic)
    assert_same(step(compiled, x, module=head), step(loss, x, module=head))
    assert count_calls(lambda: step(compiled, x, module=head))[1] == 2


def test_a_saved_image_serves_every_size(core_decides):
    """PyTorch 2.11 holds the backward pass to the first strides of a saved tensor that has left its traced layout."""
    core_decides(takes_all=True)
    layers = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 1), torch.nn.GroupNorm(2, 8), torch.nn.Conv2d(8, 8, 1))
    layers.to(DEVICE, torch.float64)

    def model(x):
        return layers[1:](layers[0](x).contiguous())

    compiled = torch.compile(model, backend="normrun", dynamic=True)
    for height, width in (9, 11), (7, 10), (6, 5):
        x = channels_last(draw(3, 4, height, width, dtype=torch.float64))
        assert_same(step(compiled, x, module=layers), step(model, x, module=layers))


def test_a_row_norm_after_dropout_is_taken_only_on_a_gpu():
    def model(x):
        return torch.nn.functional.layer_norm(x + torch.nn.functional.dropout(x, 0.5), [16])

    (decision,) = normrun.torch.explain(model, draw(4, 16)).passes["forward"]
    assert "dropout_mask" in (decision.reason if DEVICE == "cpu" else decision.ops)
    assert (decision.reason is None) == (DEVICE != "cpu")


def test_a_relus_mask_is_computed_again_and_not_read():
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(8, track_running_stats=False), torch.nn.ReLU())
    model = shuffled(model.append(torch.nn.Conv2d(8, 4, 3, bias=False)).double()).to(memory_format=torch.channels_last)
    x = channels_last(draw(4, 8, 5, 6, dtype=torch.float64, grad=True))
    (backward,) = normrun.torch.explain(model, x).passes["backward"]
    assert [tensor["shape"] for tensor in backward.graph["inputs"].values()].count(list(x.shape)) == 2
    assert_same(step(torch.compile(model, backend="normrun"), x, module=model), step(model, x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_table_of_transposed_angles_comes_contiguous(dynamic, monkeypatch):
    def model(x, angles):
        table = torch.cat([angles.T] * 2, -1).cos()
        return torch.nn.functional.batch_norm(x * table, None, None, training=True)

    x, angles, compiled = draw(3, 6, 16), draw(8, 6), torch.compile(model, backend="normrun", dynamic=dynamic)
    compiled(x, angles)
    layouts, run = [], extern_kernels.normrun_region

    def watched(handle, tensors, sizes):
        layouts.extend(tensor.stride() for tensor in tensors)
        return run(handle, tensors, sizes)

    monkeypatch.setattr(extern_kernels, "normrun_region", watched)
    assert_close(compiled(x, angles), model(x, angles))
    assert sorted(layouts) == [(16, 1), (96, 16, 1)]


def test_dynamic_shapes_and_the_callers_strides():
    model = shuffled(torch.nn.BatchNorm1d(6, track_running_stats=False).double())
    compiled = torch.compile(model, backend="normrun", dynamic=True)
    step(compiled, draw(3, 7, 6, dtype=torch.float64).transpose(1, 2), module=model)
    for rows in 5, 9, 40:
        x = draw(rows, 7, 6, dtype=torch.float64).transpose(1, 2)
        (got, calls), wanted = count_calls(lambda x=x: step(compiled, x, module=model)), step(model, x)
        assert_same(got, wanted)
        # On a GPU the traced op is cuDNN's, whose result is contiguous.
        assert calls == 2 and got["result"].stride() == (x if DEVICE == "cpu" else wanted["result"]).stride()


@pytest.mark.parametrize("kind", [float, lambda number: torch.tensor(number, dtype=torch.float64)])
def test_a_dynamic_epsilon(kind):
    def norm(x, epsilon):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon)

    compiled, x = torch.compile(norm, backend="normrun", dynamic=True), draw(5, 16)
    for epsilon in kind(0.1), kind(0.7):
        assert_close(compiled(x, epsilon), norm(x, epsilon))
    assert count_calls(lambda: compiled(x, epsilon))[1] == 1


def test_a_programs_own_pass_still_runs():
    class Own(CustomGraphPass):
        graphs = 0

        def __call__(self, graph):
            Own.graphs += 1

        def uuid(self):
            return None

    model, x = torch.nn.LayerNorm(8, device=DEVICE), draw(4, 8)
    with torch.no_grad():
        compiled = torch.compile(model, backend="normrun", options={"post_grad_custom_post_pass": Own()})
        compiled(x)
        y, calls = count_calls(lambda: compiled(x))
    assert_close(y, model(x))
    assert (Own.graphs, calls) == (1, 1)


def test_reduce_overhead():
    model = shuffled(torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.GELU(), torch.nn.Linear(8, 8, False)).double())
    compiled, eager = torch.compile(model, backend="normrun", mode="reduce-overhead"), copy.deepcopy(model)
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x = draw(4, 8, dtype=torch.float64)
        got, calls = count_calls(lambda x=x: step(compiled, x, module=model))
        assert_same(got, step(eager, x))
    # A replay runs no operator.
    assert calls == (2 if DEVICE == "cpu" else 0)


def test_a_second_process_needs_no_import_and_finds_all_cached(tmp_path):
    first, second = (json.loads(run_script("compile_once.py", TORCHINDUCTOR_CACHE_DIR=str(tmp_path))) for _ in range(2))
    assert first == {"cached": False, "regions": 1} and second == {"cached": True, "regions": 1}


def test_explain(tmp_path, libraries_multiply):
    model = torch.nn.Sequential(torch.nn.Linear(16, 16, False), torch.nn.LayerNorm(16), torch.nn.Linear(16, 16, False))
    model.append(torch.nn.LayerNorm(16)).append(torch.nn.Linear(16, 16, False)).to(DEVICE)
    explanation = normrun.torch.explain(model, draw(4, 16))
    assert [decision.modules for decision in explanation.passes["forward"]] == [["1"], ["3"]]
    assert len(explanation.taken) == 4 and not explanation.left
    assert re.search(r"takes 4 regions.*\nforward +1 \[4, 16\]: taken", str(explanation))
    assert all(parameter.grad is None for parameter in model.parameters())
    files = explanation.save(tmp_path / "regions")
    assert [file.name for file in files] == ["forward_000_4x16.json", "backward_000_4x16.json"]
    assert json.loads(files[0].read_text())["doc"] == "Runs in a step: 2."
    assert normrun.compile(files[0], "cpu").describe()["kernels"] == 1


def test_explain_with_a_dynamic_size_and_a_graph_break():
    def model(x):
        x = torch.nn.functional.layer_norm(x, [16])
        torch._dynamo.graph_break()
        return x.sum(0)

    torch._dynamo.mark_dynamic(x := draw(4, 16), 0)
    explanation = normrun.torch.explain(model, x)
    assert [isinstance(size, str) for size in explanation.taken[0].shape] == [True, False]
    assert re.search(r"\ngraph break at .*test_backend.py:\d+: .*graph_break", str(explanation))


def test_a_region_that_is_left_is_logged(caplog):
    with caplog.at_level("INFO", "normrun"):
        torch.compile(lambda x: x.sum(0), backend="normrun", options={"fx_graph_cache": False})(draw(4, 16))
    assert "[4, 16]: left: it is no part of a norm" in caplog.text


def test_enable_serves_a_program_that_names_no_backend():
    model, x = shuffled(torch.nn.LayerNorm(16).double()), draw(4, 16, dtype=torch.float64)

    def regions(**keys):
        torch.compiler.reset()
        step(compiled := torch.compile(model, **keys), x, module=model)
        got, calls = count_calls(lambda: step(compiled, x, module=model))
        assert_same(got, step(model, x))
        return calls

    with normrun.torch.enable():
        assert regions() == regions(backend="normrun") == 2
    assert regions() == 0 and torch._inductor.config.post_grad_custom_post_pass is None


@pytest.mark.parametrize("is_direct", [False, True])
def test_a_region_refuses_what_its_graph_does_not_take(is_direct):
    assert normrun.torch.backend
    region = extern_kernels.normrun_region if is_direct else torch.ops.normrun.region.default
    graph = normrun.Graph()
    graph.output("y", graph.rmsnorm(graph.input("x", [graph.symbol("rows", 2), 8], "float32")).y, "float32")
    handle, x = normrun._core.region_handle(graph._parsed(), False), draw(5, 16)[:, ::2]
    assert_close(region(handle, [x], [])[0], torch.nn.functional.rms_norm(x, [8], eps=1e-5))
    for arguments, cause in (
        ((handle, [x.double()], []), "must be float32"),
        ((handle, [x[0, 0]], []), "of rank 2"),
        ((handle, [x.T], []), "its shape is"),
        ((handle, [x, x], []), "2 tensors and 0 sizes"),
        (("0" + handle, [x], []), "damaged"),
    ):
        with pytest.raises(normrun.BadInput if is_direct else RuntimeError, match=cause):
            region(*arguments)


def test_explain_leaves_buffers_as_they_were():
    class Tracking(torch.nn.BatchNorm1d):
        def forward(self, x):
            return torch.nn.functional.batch_norm(x, self.running_mean, self.running_var, training=True)

    model = Tracking(8, affine=False, device=DEVICE)
    before = copy.deepcopy(model.state_dict())
    assert len(normrun.torch.explain(model, draw(4, 8)).taken) == 1
    assert_close(model.state_dict(), before)
