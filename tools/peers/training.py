"""The loss and the optimizer on a GPU, beside a copy and their peers: `PYTHONPATH=tools python -m peers.training`."""

import importlib.util
from collections.abc import Callable

import normrun
import normrun.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from .from_python import median_microseconds

Action = Callable[[], object]


def _replayed(action: Action) -> float:
    """Microseconds as a CUDA graph, in which the host has no part."""
    action()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        action()
    return median_microseconds(graph.replay, 3, True)


def _copy(moved_bytes: int) -> float:
    source = torch.zeros(moved_bytes // 8, device="cuda")
    target = torch.empty_like(source)
    return min(_replayed(lambda: target.copy_(source)), _replayed(lambda: torch.neg(source, out=target)))


def _report(title: str, moved_bytes: int, times: dict[str, float]) -> None:
    copy = _copy(moved_bytes)
    print(f"{title}:", "; ".join(f"{name} {us:.0f} us, {us / copy:.2f} of the copy" for name, us in times.items()))


def time_adamw(name: str, model: torch.nn.Module) -> None:
    """Clipping reads the gradients. The update reads them, and reads and writes the parameters and both averages."""
    parameters = [torch.nn.Parameter(torch.randn_like(one, device="cuda")) for one in model.parameters()]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    ours = normrun.torch.optim.AdamW(parameters, max_grad_norm=1.0)
    theirs = torch.optim.AdamW(parameters, fused=True, capturable=True)
    steps: dict[str, Action] = {
        "normrun": ours.step,
        "PyTorch": lambda: (torch.nn.utils.clip_grad_norm_(parameters, 1.0), theirs.step()),
    }
    times = {side: _replayed(step) for side, step in steps.items()}
    times |= {f"{side} by the clock": median_microseconds(step, 3, True) for side, step in steps.items()}
    _report(f"AdamW on the {len(parameters)} tensors of {name}", 8 * sum(one.nbytes for one in parameters), times)


def time_loss(rows: int, classes: int) -> None:
    """The copy reads the logits once, and writes their gradient."""
    logits = torch.randn(rows, classes, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    target = torch.randint(classes, (rows,), device="cuda")
    graph = normrun.Graph()
    ports = graph.input("logits", logits.shape, logits.dtype), graph.input("target", [rows], "int64")
    graph.output("loss", graph.cross_entropy(*ports), "float32")
    plan, inputs = normrun.compile(graph.grad(["loss"], ["logits"])), {"logits": logits.detach(), "target": target}
    times = {"one plan": _replayed(lambda: plan(**inputs))}

    def loss(logits: Tensor) -> Tensor:
        return F.cross_entropy(logits.float(), target)

    losses: dict[str, Callable[[Tensor], Tensor]] = {
        one: torch.compile(loss, backend=one) for one in ("normrun", "inductor")
    }
    if importlib.util.find_spec("liger_kernel"):
        liger = importlib.import_module("liger_kernel.transformers").LigerCrossEntropyLoss()
        losses["Liger"] = lambda logits: liger(logits, target)
    for name, run in losses.items():

        def both_ways(run: Callable[[Tensor], Tensor] = run) -> None:
            torch.autograd.grad(run(logits), logits)

        times[name] = median_microseconds(both_ways, 3, True)
    _report(f"cross-entropy of {rows}x{classes} with its gradient", 2 * logits.nbytes, times)


def meta_models() -> dict[str, torch.nn.Module]:
    import timm
    import transformers

    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256}
    llama = transformers.LlamaConfig(num_attention_heads=32, num_key_value_heads=8, **sizes)
    with torch.device("meta"):
        return {
            "Llama-3.2-1B in bfloat16": transformers.LlamaModel(llama).bfloat16(),
            "BERT": transformers.BertModel(transformers.BertConfig()),
            "ResNet-50": timm.create_model("resnet50"),
        }


if __name__ == "__main__":
    for entry in meta_models().items():
        time_adamw(*entry)
    time_loss(8192, 128256)
