"""normrun.torch.optim beside PyTorch's optimizers."""

import copy
import pickle

import pytest
import torch
from normrun.errors import BadInput
from normrun.torch import optim
from support import DEVICE, DEVICE_TYPE, assert_same, channels_last, draw, error
from torch.testing import assert_close

# More than one launch takes, with and without whole rows and tails.
SHAPES = [(), (0, 3), (7,), (4096,), (3, 4099), (5, 8, 3, 3), (130, 129)] * 6
KINDS = [
    ("AdamW", {}),
    ("AdamW", {"betas": (0.0, 0.5), "eps": 1e-3, "amsgrad": True, "maximize": True}),
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
]


class Pair:
    """An optimizer of ours and one of PyTorch's, over equal parameters."""

    def __init__(self, tensors, name="AdamW", max_grad_norm=1.0, their_dtype=None, **keys):
        self.own = [torch.nn.Parameter(tensor) for tensor in tensors]
        self.other = [torch.nn.Parameter(tensor.to(their_dtype, copy=True)) for tensor in tensors]
        self.ours = getattr(optim, name)(self.groups(self.own), 0.01, max_grad_norm=max_grad_norm, **keys)
        self.theirs = getattr(torch.optim, name)(self.groups(self.other), 0.01, **keys)

    @staticmethod
    def groups(parameters):
        return [{"params": parameters[:1], "lr": 0.02}, {"params": parameters[1:]}]

    def draw_gradients(self, but_for=None):
        for place, (own, other) in enumerate(zip(self.own, self.other, strict=True)):
            own.grad = None if place == but_for else torch.randn_like(own)
            other.grad = None if place == but_for else own.grad.to(other.dtype, copy=True)

    def step(self):
        self.ours.step()
        if self.ours.max_grad_norm is not None:
            norm = torch.nn.utils.clip_grad_norm_(self.other, self.ours.max_grad_norm)
            assert_close(self.ours.grad_norm, norm, check_dtype=False, rtol=1e-5, atol=0)
        self.theirs.step()

    def run(self, steps=3):
        for _ in range(steps):
            self.draw_gradients()
            self.step()

    def check(self):
        assert_same(self.own, self.other)
        states = (optimizer.state_dict()["state"] for optimizer in (self.ours, self.theirs))
        assert_close(*states, rtol=1e-8, atol=1e-8, check_device=False)


def doubles(shapes=SHAPES):
    return [draw(*shape, dtype=torch.float64) for shape in shapes]


@pytest.mark.parametrize("max_grad_norm", [None, 1.0, 1e6])
@pytest.mark.parametrize(("name", "keys"), KINDS)
def test_steps_with_missing_gradients_and_a_schedule(name, keys, max_grad_norm):
    pair = Pair(doubles(), name, max_grad_norm, **keys)
    schedules = [torch.optim.lr_scheduler.ExponentialLR(one, 0.5) for one in (pair.ours, pair.theirs)]
    for step in range(4):
        pair.draw_gradients(but_for=step + 2)
        pair.step()
        for schedule in schedules:
            schedule.step()
    pair.check()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["AdamW", "SGD"])
def test_narrow_parameters_are_off_by_their_rounding_alone(name, dtype):
    pair = Pair([draw(50, 200, dtype=dtype), draw(33, dtype=dtype)], name, 100.0, torch.float64)
    pair.run()
    assert all(
        error(own.detach(), other.detach()) < 2 * torch.finfo(dtype).eps
        for own, other in zip(pair.own, pair.other, strict=True)
    )


def test_any_layout_and_address():
    views = [channels_last(one) for one in doubles([(2, 6, 3, 3), (4, 4, 1, 1)])]
    matrix, strided, shifted = doubles([(9, 5), (9, 10), (5001,)])
    complex_ = draw(3, 4, dtype=torch.complex128)
    pair = Pair([*views, matrix.T, strided[:, ::2], shifted[1:], complex_])
    untouched = strided[:, 1::2].clone()
    for _ in range(2):
        pair.draw_gradients()
        for own in pair.own:
            own.grad = own.grad.contiguous()
        pair.step()
    pair.check()
    assert torch.equal(strided[:, 1::2], untouched)


def test_the_gradients_stay_and_autograd_sees_the_change():
    pair = Pair(doubles([(3,), (5,)]))
    loss = pair.own[0].square().sum()
    pair.draw_gradients()
    before = pair.own[0].grad.clone()
    pair.step()
    assert torch.equal(pair.own[0].grad, before)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(("name", "keys"), [KINDS[0], KINDS[3]])
def test_each_goes_on_from_the_state_dict_of_the_other(name, keys):
    pair = Pair([channels_last(one) for one in doubles([(2, 6, 3, 3), (5,)])], name, **keys)
    pair.run()
    ours, theirs = (copy.deepcopy(one.state_dict()) for one in (pair.ours, pair.theirs))
    theirs["state"][0] = {key: tensor.contiguous() for key, tensor in theirs["state"][0].items()}
    pair.ours.load_state_dict(theirs)
    pair.theirs.load_state_dict(ours)
    pair.run()
    pair.check()


def test_a_compiled_step_runs_as_it_is():
    pair = Pair(doubles([(3,), (5,)]))
    pair.ours.step = torch.compile(pair.ours.step, backend="eager")
    pair.run()
    pair.check()


def test_a_pickled_optimizer_still_clips():
    pair = Pair(doubles([(3,), (5,)]))
    pair.run()
    pair.own, pair.ours = pickle.loads(pickle.dumps((pair.own, pair.ours)))
    assert pair.ours.max_grad_norm == 1
    pair.run()
    pair.check()


@pytest.mark.parametrize("unscales_first", [False, True])
@pytest.mark.parametrize(("name", "keys"), [KINDS[1], KINDS[3]])
def test_under_a_grad_scaler(name, keys, unscales_first):
    pair = Pair([draw(5000), draw(3, 3)], name, **keys)
    scalers = [torch.amp.GradScaler(DEVICE_TYPE) for _ in range(2)]
    for overflows in True, False, True, False:
        weight = draw(5000) * (torch.inf if overflows else 1)
        for scaler, optimizer, (a, b) in zip(scalers, (pair.ours, pair.theirs), (pair.own, pair.other), strict=True):
            optimizer.zero_grad()
            scaler.scale((a * weight).sum() + b.square().sum()).backward()
            if optimizer is pair.theirs or unscales_first:
                scaler.unscale_(optimizer)
            if optimizer is pair.theirs:
                torch.nn.utils.clip_grad_norm_([a, b], 1.0)
            scaler.step(optimizer)
            scaler.update()
    assert_close(pair.own, pair.other)
    assert_close(pair.ours.state_dict()["state"], pair.theirs.state_dict()["state"], check_device=False)


def test_a_sparse_gradient_and_a_closure():
    table = torch.nn.Embedding(5, 2, sparse=True, device=DEVICE)
    wanted = table.weight.detach() - 0.5 * torch.tensor([[0], [2], [0], [1], [0]], device=DEVICE)

    def closure():
        (loss := table(torch.tensor([1, 3, 1], device=DEVICE)).sum()).backward()
        return loss

    assert optim.SGD(table.parameters(), 0.5).step(closure).dim() == 0
    assert_close(table.weight, wanted)


def test_a_cuda_graph_follows_a_rate_on_the_gpu(gpu):
    pair = Pair(doubles())
    for group in pair.ours.param_groups:
        group["lr"] = torch.tensor(group["lr"], dtype=torch.float64, device=gpu)
    pair.run(1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        pair.ours.step()
    for _ in range(3):
        for group in pair.ours.param_groups + pair.theirs.param_groups:
            group["lr"] *= 0.5
        for own, other in zip(pair.own, pair.other, strict=True):
            other.grad.copy_(own.grad.normal_())
        graph.replay()
        torch.nn.utils.clip_grad_norm_(pair.other, 1.0)
        pair.theirs.step()
    pair.check()


def test_refusals():
    parameter = torch.nn.Parameter(draw(3))
    parameter.grad = draw(3)
    with pytest.raises(BadInput, match="max_grad_norm: -1 must be 0 or more"):
        optim.SGD([parameter], max_grad_norm=-1)
    with pytest.raises(BadInput, match="differentiable"):
        optim.AdamW([parameter], differentiable=True).step()
    optimizer = optim.AdamW([parameter])
    optimizer.state[parameter]["exp_avg"] = draw(2)
    with pytest.raises(BadInput, match=r"shape \[3\] has a state of shape \[2\]"):
        optimizer.step()
    parameter._fsdp_flattened = True
    with pytest.raises(BadInput, match="use the model's clip_grad_norm_"):
        optim.SGD([parameter], max_grad_norm=1).step()
