"""Plans on a GPU, beside other libraries' arrays, captures and collectives."""

import threading

import normrun
import torch
from support import draw

#: A few milliseconds.
LONG_SLEEP = 20_000_000


class Foreign:
    """An array of a library whose streams normrun cannot see, such as CuPy."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def adding(elements):
    graph = normrun.Graph()
    graph.output("y", graph.input("x", [elements], "float32") + graph.input("step", [1], "float32"), "float32")
    return normrun.compile(graph)


def test_a_call_waits_before_it_reads_a_foreign_array(gpu):
    plan, x, step = adding(64), torch.zeros(64, device=gpu), torch.zeros(1, device=gpu)
    plan(x=x, step=Foreign(step))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(LONG_SLEEP)
        step.fill_(3)
    assert plan(x=x, step=Foreign(step))["y"].eq(3).all()


def test_a_call_waits_after_it_writes_a_foreign_array(gpu):
    x, y, step = (Foreign(torch.zeros(size, device=gpu)) for size in (1 << 27, 1 << 27, 1))
    plan = adding(1 << 27)
    for _ in range(3):
        plan({"x": x, "step": step}, out={"y": y})
        assert torch.cuda.default_stream().query()


def test_a_call_leaves_another_threads_capture_alone(gpu):
    graph, inputs = normrun.Graph(), {name: draw(8, 4096) for name in "abcd"}
    for name in inputs:
        graph.output("y" + name, graph.layernorm(graph.input(name, [8, 4096], "float32")).y, "float32")
    plan, stream = normrun.compile(graph), torch.cuda.Stream()
    wanted = plan(inputs)
    captured, direct = ({name: torch.zeros_like(y) for name, y in wanted.items()} for _ in range(2))
    plan(inputs, out={name: torch.zeros_like(y) for name, y in wanted.items()})

    def call():
        with torch.cuda.stream(stream):
            plan(inputs, out=direct)

    with torch.cuda.graph(capture := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        plan(inputs, out=captured)
        (thread := threading.Thread(target=call)).start()
        thread.join()
    torch.cuda.synchronize()
    torch.testing.assert_close(direct, wanted, rtol=0, atol=0)
    capture.replay()
    torch.testing.assert_close(captured, wanted, rtol=0, atol=0)


def test_plans_leave_sms_to_a_process_group(gpu, tmp_path, monkeypatch):
    def blocks():
        graph = normrun.Graph()
        x = graph.input("x", [128, 128, 28, 28], "bfloat16", layout="channels_last")
        graph.output("dx", graph.batchnorm_backward(x * 2, x).dx, "bfloat16")
        kernels = normrun.compile(graph, gpu).describe()["launches"]
        return max((kernel["blocks"] for kernel in kernels if "grid" in kernel["schedules"][0]), default=0)

    alone = blocks()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        assert blocks() < alone
    finally:
        torch.distributed.destroy_process_group()
