import io
import pickle
from operator import itemgetter

import normrun
import normrun.torch
import pytest
import torch
import torch.nn.functional as F
from normrun.torch import Function
from normrun.torch._function import operators
from support import DEVICE, DEVICE_TYPE, draw
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace as jit_trace
from torch.testing import assert_close


def residual_norm(dtype="float32", width=64):
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("rows", 1), width], dtype)
    h = x + graph.input("skip", ["rows", width], dtype)
    epsilon = graph.input("epsilon", [], dtype, host=True)
    y = graph.layernorm(h, graph.input("scale", [width], dtype), epsilon=epsilon).y
    graph.output("h", h, dtype)
    graph.output("y", graph.gelu(y), dtype)
    graph.output("mask", graph.gt(y, 0), "bool")
    return graph


def in_torch(x, skip, scale, epsilon):
    return {"h": x + skip, "y": F.gelu(F.layer_norm(x + skip, [64], scale, None, epsilon))}


def leaves(rows):
    return {"x": draw(rows, 64, grad=True), "skip": draw(rows, 64), "scale": draw(64, grad=True)}


def loss_and_gradients(function, inputs):
    y = function(**inputs, epsilon=0.01)["y"]
    return y, torch.autograd.grad(y.square().sum() + y.sum(), [inputs["x"], inputs["scale"]])


def layernorm_graph(dtype="float32"):
    graph = normrun.Graph()
    graph.output("y", graph.layernorm(graph.input("x", [graph.symbol("rows", 1), 16], dtype)).y, dtype)
    return graph


def ours(x):
    return Function(layernorm_graph(x.dtype))(x=x)["y"]


def theirs(x):
    return F.layer_norm(x, [16])


def test_plans_take_and_give_tensors():
    inputs = leaves(5) | {"x": draw(64, 5).T}
    outputs = normrun.compile(residual_norm())(**inputs, epsilon=0.1)
    assert outputs.pop("mask").dtype == torch.bool
    assert_close(outputs, in_torch(**inputs, epsilon=0.1))
    with pytest.raises(normrun.BadInput, match='"scale".*meta'):
        normrun.compile(residual_norm())(**inputs | {"scale": torch.empty(64, device="meta")}, epsilon=0.1)


def test_a_repeated_call_tells_lazy_tensors_from_others_of_their_layout():
    plan, pairs = normrun.compile(layernorm_graph()), torch.complex(draw(5, 16), draw(5, 16))
    zeros = torch._efficientzerotensor(5, 16, device=DEVICE)
    for x, values in [
        (pairs.imag,) * 2,
        (pairs.conj().imag, -pairs.imag),
        (draw(5, 16),) * 2,
        (zeros, draw(5, 16) * 0),
    ]:
        assert_close(plan(x=x)["y"], theirs(values))


def test_a_plan_refuses_a_tensor_without_memory():
    with torch._subclasses.FakeTensorMode(), pytest.raises(normrun.BadInput, match='"x".*FakeTensor.*Function'):
        normrun.compile(layernorm_graph())(x=draw(5, 16))


def test_first_and_second_derivatives_in_both_modes():
    function = Function(residual_norm("float64", 5))
    inputs = [draw(*shape, dtype=torch.float64, grad=True) for shape in [(2, 5), (2, 5), (5,)]]

    def run(x, skip, scale):
        return itemgetter("h", "y")(function(x=x, skip=skip, scale=scale, epsilon=0.1))

    assert torch.autograd.gradcheck(run, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, inputs, check_fwd_over_rev=True)


def test_a_derived_graph_is_differentiable():
    x, dy = draw(5, 16, grad=True), draw(5, 16)
    got = Function(layernorm_graph().grad("y", "x"))(x=x, grad_y=dy)["grad_x"]
    (wanted,) = torch.autograd.grad(theirs(x), x, dy, create_graph=True)
    assert_close(*(torch.autograd.grad(slope.square().sum(), x) for slope in (got, wanted)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "transform",
    [
        lambda norm: torch.func.grad(lambda x: norm(x).pow(3).sum()),
        lambda norm: lambda x: torch.vmap(norm, in_dims=1)(torch.stack([x, 2 - x * x], 1)),
        lambda norm: lambda x: torch.vmap(torch.func.grad(lambda row: norm(row[None]).pow(3).sum()))(x),
        lambda norm: lambda x: torch.func.jvp(norm, (x,), (x.cos(),)),
        torch.func.jacrev,
        torch.func.functionalize,
        lambda norm: make_fx(norm)(draw(2, 16, dtype=torch.float64)),
        lambda norm: jit_trace(norm, draw(3, 16, dtype=torch.float64)),
    ],
    ids=["grad", "vmap", "per_sample", "jvp", "jacrev", "functionalize", "make_fx", "jit_trace"],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_transforms_and_tracers(transform):
    x = draw(2, 16, dtype=torch.float64)
    assert_close(transform(ours)(x), transform(theirs)(x))


def test_fake_and_meta_tensors_give_shapes_and_errors():
    function = Function(layernorm_graph())
    assert function(x=torch.empty(7, 16, device="meta"))["y"].shape == (7, 16)
    with torch._subclasses.FakeTensorMode():
        assert function(x=draw(5, 16))["y"].shape == (5, 16)
        with pytest.raises(normrun.BadInput, match=r'"x".*\[5, 15\]'):
            function(x=draw(5, 15))


def test_opcheck():
    key = Function(residual_norm())._key
    tensors = [leaves(3)[name] for name in operators.step_for(key).inputs]
    assert set(torch.library.opcheck(operators.run, (key, tensors, [0.1])).values()) == {"SUCCESS"}


def test_autocast_converts_to_the_graphs_dtypes():
    function, x = Function(layernorm_graph()), draw(5, 16, dtype=torch.bfloat16)
    with torch.autocast(DEVICE_TYPE, torch.bfloat16):
        y = function(x=x)["y"]
    assert_close(y, theirs(x.float()))
    with pytest.raises(normrun.BadInput, match='"x".*bfloat16'):
        function(x=x)


def test_under_torch_compile():
    function = Function(residual_norm())
    compiled = torch.compile(lambda **inputs: function(**inputs), fullgraph=True, backend="aot_eager")
    for rows in (4, 9, 33):
        inputs = leaves(rows)
        assert_close(loss_and_gradients(compiled, inputs), loss_and_gradients(in_torch, inputs), atol=1e-4, rtol=1e-4)


def test_one_compilation_serves_every_normalized_size():
    graph = normrun.Graph()
    graph.output("y", graph.groupnorm(graph.input("x", [2, 4, graph.symbol("h", 1)], "float32"), groups=2).y, "float32")
    function = Function(graph)
    compiled = torch.compile(lambda x: function(x=x)["y"], fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for x in (draw(2, 4, size) for size in range(5, 17)):
            assert_close(compiled(x), F.group_norm(x, 2))


def test_rows_that_a_mask_selects():
    function, x = Function(layernorm_graph()), draw(12, 16)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        got = torch.compile(lambda x: function(x=x[x[:, 0] > 0])["y"], fullgraph=True, backend="aot_eager")(x)
    assert_close(got, theirs(x[x[:, 0] > 0]))


def test_many_sizes_share_few_plans(monkeypatch):
    plans, make_call = set(), normrun._plan.make_call
    monkeypatch.setattr(
        normrun._plan, "make_call", lambda call, *rest: plans.add(call.plan().describe()) or make_call(call, *rest)
    )
    graph = layernorm_graph()
    graph.symbol("unlike_other_tests", 1)
    function = Function(graph)
    for x in (draw(rows, 16) for rows in range(1, 129)):
        assert_close(function(x=x)["y"], theirs(x))
    assert len(plans) == 8 + 4


def test_dims_hold_forward_and_backward():
    function, x = Function(layernorm_graph(), dims={"rows": (2, 6)}), draw(5, 16, grad=True)
    assert_close(*(torch.autograd.grad(y.pow(3).sum(), x) for y in (function(x=x)["y"], theirs(x))))
    with pytest.raises(normrun.BadInput, match=r"rows 7.*2\.\.6"):
        function(x=draw(7, 16))
    with pytest.raises(normrun.BadInput, match="row"):
        Function(layernorm_graph(), dims={"row": 3})


@pytest.mark.parametrize("make", [normrun.compile, Function])
def test_out(make):
    run, memory = make(layernorm_graph()), torch.zeros(5, 40, device=DEVICE)
    for target in draw(5, 16), draw(5, 16), memory[:, 8:24], draw(16, 5).T:
        x, version = draw(5, 16), target._version
        assert run(x=x, out={"y": target})["y"] is target
        assert_close(target, theirs(x))
        assert target._version > version
    assert not memory[:, :8].any() and not memory[:, 24:].any()
    overlapping = draw(6, 16)
    wanted = theirs(overlapping[:5])
    assert_close(run(x=overlapping[:5], out={"y": overlapping[1:]})["y"], wanted)
    for out, message in [
        ({"z": x}, 'out: "z" is no output'),
        ({"y": draw(4, 16)}, r'output "y".*\[4, 16\].*\[5, 16\]'),
        ({"y": x.double()}, 'output "y".*float64'),
        ({"y": draw(16).expand(5, 16)}, "overlap itself"),
    ]:
        with pytest.raises(normrun.BadInput, match=message):
            run(x=x, out=out)
    with pytest.raises(normrun.BadInput, match='unknown input "y"'):
        run(x=x, y=draw(5, 16))


def test_out_is_traced_and_has_no_gradient():
    function, x, target = Function(layernorm_graph()), draw(5, 16), draw(5, 16)
    torch.compile(lambda x, y: function(x=x, out={"y": y}), fullgraph=True, backend="aot_eager")(x, target)
    assert_close(target, theirs(x))
    with pytest.raises(normrun.BadInput, match="out: .*no gradient"):
        function(x=x.requires_grad_(), out={"y": target})


def test_an_input_may_be_named_out():
    graph = normrun.Graph()
    graph.output("y", -graph.input("out", [3], "float32"), "float32")
    for run in normrun.compile(graph), Function(graph):
        assert_close(run(out=(x := draw(3)))["y"], -x)


def test_a_host_scalar_refuses_a_gradient():
    with pytest.raises(normrun.BadInput, match='"epsilon".*no gradient'):
        Function(residual_norm())(**leaves(2), epsilon=torch.tensor(0.1, requires_grad=True))


def test_an_updated_result_stays_in_autograd_and_a_buffer_does_not():
    graph = normrun.Graph()
    total = graph.input("x", [5, 16], "float32") + graph.input("residual", [5, 16], "float32")
    graph.output("y", graph.layernorm(total).y, "float32")
    graph.output("next", total, "float32", updates=graph.tensor("residual"))
    x, weights, buffer = draw(5, 16, grad=True), draw(5, 16), draw(5, 16)
    residual = x.sin()
    wanted = torch.autograd.grad(theirs(x + x.sin()) + x + x.sin(), x, weights)
    y = Function(graph)(x=x, residual=residual)["y"]
    assert_close(torch.autograd.grad(y + residual, x, weights), wanted)
    wanted = buffer + x.detach()
    Function(graph)(x=x, residual=buffer)
    assert_close(buffer, wanted)
    assert not buffer.requires_grad


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_running_statistics(backend):
    graph = normrun.Graph()
    mean, variance = graph.input("mean", [3], "float32"), graph.input("variance", [3], "float32")
    results = graph.batchnorm(graph.input("x", [4, 3], "float32"), running_mean=mean, running_variance=variance)
    graph.output("y", results.y, "float32")
    graph.output("next_mean", results.next_running_mean, "float32", updates=mean)
    graph.output("next_variance", results.next_running_variance, "float32", updates=variance)
    function, x = Function(graph), draw(4, 3, grad=True)
    function = torch.compile(function, fullgraph=True, backend=backend) if backend else function
    state = {"mean": draw(3), "variance": draw(3).exp()}
    wanted = {name: tensor.clone() for name, tensor in state.items()}
    results = function(x=x, **state)["y"], F.batch_norm(x, *wanted.values(), training=True)
    assert_close(*((y, torch.autograd.grad(y.sin().sum(), x)) for y in results))
    assert_close(state, wanted)
    assert not state["mean"].requires_grad


def test_pickles_and_exported_programs_carry_the_graph():
    module, x = torch.nn.Module(), draw(5, 16)
    function = pickle.loads(pickle.dumps(Function(layernorm_graph())))
    module.forward = lambda x: function(x=x)["y"]
    torch.export.save(torch.export.export(module, (draw(5, 16),)), file := io.BytesIO())
    file.seek(0)
    assert_close(torch.export.load(file).module()(x), theirs(x))


def test_work_goes_on_the_current_stream_and_can_be_captured(gpu):
    function = Function(residual_norm())
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = leaves(300)
        loss_and_gradients(function, inputs)
        replay = torch.cuda.CUDAGraph()
        with torch.cuda.graph(replay, stream=torch.cuda.current_stream()):
            captured = loss_and_gradients(function, inputs)
        with torch.no_grad():
            inputs["x"].normal_()
        replay.replay()
        assert_close(captured, loss_and_gradients(in_torch, inputs), atol=1e-3, rtol=1e-4)


def test_weights_move_to_the_arrays():
    graph, inputs = residual_norm(), leaves(3)
    graph.weights["scale"] = inputs["scale"].detach().cpu().numpy()
    y = normrun.compile(graph)(x=inputs["x"], skip=inputs["skip"], epsilon=0.1)["y"]
    assert_close(y, in_torch(**inputs, epsilon=0.1)["y"])
