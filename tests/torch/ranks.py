"""Checks on several ranks, each against one process with the whole batch. Arguments: a folder, and the checks."""

import copy
import sys
from pathlib import Path

import normrun
import normrun.torch
import torch
import torch.distributed as dist
from interpreter import Interpreted
from networks import input_for, network
from normrun.torch import nn
from support import DEVICE, DEVICE_TYPE, assert_same, channels_last, draw, shuffled
from torch.testing import assert_close

RANKS = 3 if DEVICE == "cpu" else max(2, min(3, torch.cuda.device_count()))
# NCCL wants a GPU for each rank.
USES_NCCL = DEVICE != "cpu" and torch.cuda.device_count() >= RANKS


def total(tensor, group=None):
    dist.all_reduce(tensor := tensor.clone(), group=group)
    return tensor


def compare_batchnorm(batches, group, dtype=torch.float64, offset=0, **tolerances):
    theirs = shuffled(torch.nn.BatchNorm2d(4, momentum=None).double())
    ours = nn.BatchNorm2d(4, momentum=None, activation="relu", dtype=dtype, device=DEVICE)
    ours.load_state_dict(theirs.state_dict())
    ours = nn.SyncBatchNorm.convert_sync_batchnorm(ours, group)
    rank = dist.get_rank(group)
    for _ in range(2):
        x, skip, dy = (channels_last(draw(sum(batches), 4, 3, 5, dtype=dtype)) for _ in range(3))
        x = (x + offset).double().requires_grad_()
        own_x, own_skip, own_dy = (tensor.detach().to(dtype).split(batches)[rank] for tensor in (x, skip, dy))
        y, wanted = ours(own_x.requires_grad_(), own_skip), (theirs(x) + skip).relu()
        dx, *shares = torch.autograd.grad(y, [own_x, *ours.parameters()], own_dy)
        whole_dx, *sums = torch.autograd.grad(wanted, [x, *theirs.parameters()], dy.double())
        got = y, dx, [total(share, group) for share in shares], ours.state_dict()
        wanted = wanted.split(batches)[rank], whole_dx.split(batches)[rank], sums, theirs.state_dict()
        assert_close(got, wanted, check_dtype=False, **tolerances)


def layers():
    compare_batchnorm([2, 5, 1][:RANKS], None)
    compare_batchnorm([0, 3, 1][:RANKS], None)
    # A float32 mean near 1000 is off by up to 3e-5. Variances from float32 sums of squares would be off by 0.1.
    compare_batchnorm([4, 2, 3][:RANKS], None, torch.float32, offset=1000, atol=2e-3, rtol=1e-4)
    pair = dist.new_group([0, RANKS - 1])
    if dist.get_rank() in (0, RANKS - 1):
        with torch.random.fork_rng():
            compare_batchnorm([1, 4], pair)


def functions():
    def graph():
        graph = normrun.Graph()
        x = graph.input("x", [graph.symbol("rows", 2), 4, 3], "float64")
        y, mean, _, _, _ = graph.batchnorm(x, sync=True)
        graph.output("y", y * graph.all_reduce(graph.reduce_sum(graph.relu(y), axes=[0])), "float64")
        graph.output("mean", mean, "float64")
        return graph

    x = draw(2 * RANKS, 4, 3, dtype=torch.float64, grad=True)
    y = torch.nn.functional.batch_norm(x, None, None, training=True)
    y = y * y.relu().sum(0)
    wanted = [tensor.chunk(RANKS)[dist.get_rank()] for tensor in (y, *torch.autograd.grad(y.sin().sum(), x))]
    function, own = normrun.torch.Function(graph()), x.detach().chunk(RANKS)[dist.get_rank()].requires_grad_()
    assert_same(function(x=own)["mean"], x.mean((0, 2), keepdim=True))
    for backend in "eager", "aot_eager":
        y = torch.compile(lambda x: function(x=x)["y"], backend=backend, fullgraph=True)(own)
        assert_same([y, *torch.autograd.grad(y.sin().sum(), own)], wanted)
    target = torch.empty_like(own)
    function(x=own.detach(), out={"y": target})
    assert_same(target, wanted[0])
    pending = dist._functional_collectives.all_reduce(own.detach(), "sum", dist.group.WORLD)
    assert_same(function(x=pending), function(x=total(own.detach())))


def compare_parallel(parallelize, whole):
    for route in "layers", "backend":
        torch.compiler.reset()
        model = network("layernorm")
        x, eager = input_for(model, 2 * RANKS), copy.deepcopy(model)
        eager(x).square().sum().div(RANKS).backward()
        if route == "layers":
            normrun.torch.accelerate(model)
        run = parallelize(model)
        run = Interpreted(run, fullgraph=False) if route == "backend" else run
        run(x.chunk(RANKS)[dist.get_rank()]).square().sum().backward()
        assert_same([whole(one.grad) for one in model.parameters()], [one.grad for one in eager.parameters()])
        assert route == "layers" or run.reasons.count(None) >= 5, run.reasons
    normrun.torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, max_grad_norm=0.5).step()
    normrun.torch.optim.AdamW(model.parameters(), max_grad_norm=0.5).step()
    assert torch.nn.utils.clip_grad_norm_(eager.parameters(), 0.5) > 0.5
    torch.optim.SGD(eager.parameters(), 0.1, momentum=0.9).step()
    torch.optim.AdamW(eager.parameters()).step()
    assert_same([whole(one) for one in model.parameters()], list(eager.parameters()))


def ddp():
    compare_parallel(torch.nn.parallel.DistributedDataParallel, torch.clone)


def fsdp():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(DEVICE_TYPE, (RANKS,))
    compare_parallel(lambda model: fully_shard(model, mesh=mesh), lambda gradient: gradient.full_tensor())


def dtensors():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    x = draw(2 * RANKS, 8)
    y = nn.functional.layer_norm(distribute_tensor(x, init_device_mesh(DEVICE_TYPE, (RANKS,)), [Shard(0)]), [8])
    assert_close(y.full_tensor(), torch.nn.functional.layer_norm(x, [8]))


def work(rank, folder, checks):
    if USES_NCCL:
        torch.cuda.set_device(rank)
    meeting = Path(folder, "meeting").as_uri()
    dist.init_process_group("nccl" if USES_NCCL else "gloo", meeting, rank=rank, world_size=RANKS)
    for check in checks:
        torch.manual_seed(0)
        globals()[check]()
        dist.barrier()
        if rank == 0:
            print(check, "passed", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    # Forked ranks share the seconds that the imports take.
    method = "fork" if DEVICE == "cpu" else "spawn"
    torch.multiprocessing.start_processes(work, (sys.argv[1], sys.argv[2:]), RANKS, start_method=method)
