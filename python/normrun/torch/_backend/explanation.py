"""Tells what the backend does with a model."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..._document import FilePath
from ..._graph import Graph
from .._private import dynamo_config, graph_break_reasons, tree_leaves
from .inductor import Backend
from .replace import Decision


@dataclasses.dataclass
class Explanation:
    #: By "forward" and "backward".
    passes: dict[str, list[Decision]]
    #: Where and why Dynamo split the model. No region spans such a place.
    graph_breaks: list[str] = dataclasses.field(default_factory=list)

    @property
    def taken(self) -> list[Decision]:
        return [decision for decisions in self.passes.values() for decision in decisions if decision.reason is None]

    @property
    def left(self) -> list[Decision]:
        return [decision for decisions in self.passes.values() for decision in decisions if decision.reason]

    def save(self, folder: FilePath) -> list[Path]:
        """Writes each distinct region that was taken as a graph file. Its `doc` says how often a step runs it."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        files = []
        for name, decisions in self.passes.items():
            regions: dict[str, list[Decision]] = {}
            for decision in decisions:
                if decision.reason is None:
                    regions.setdefault(json.dumps(decision.graph), []).append(decision)
            for index, (text, same) in enumerate(regions.items()):
                shape = "x".join(str(size) if isinstance(size, int) else "n" for size in same[0].shape)
                files.append(Path(folder, f"{name}_{index:03}_{shape}.json"))
                Graph.from_dict(json.loads(text) | {"doc": f"Runs in a step: {len(same)}."}).save(files[-1])
        return files

    def __str__(self) -> str:
        lines = [f"normrun takes {len(self.taken)} regions, and leaves {len(self.left)} to Inductor."]
        lines += [f"{name:9}{decision}" for name, decisions in self.passes.items() for decision in decisions]
        lines += [f"graph break at {place}" for place in self.graph_breaks]
        return "\n".join(lines)


def _describe_break(graph_break: Any) -> str:
    frame = graph_break.user_stack[-1]
    return f"{frame.filename}:{frame.lineno}: {graph_break.reason.strip().splitlines()[0]}"


def explain(model: Callable[..., Any], *inputs: Any, **named_inputs: Any) -> Explanation:
    """Compiles the model with the backend and runs it once, backward too if its results have gradients.

    The sizes that `torch._dynamo.mark_dynamic` has marked are dynamic, and all others are fixed. A module's buffers and
    gradients, and the random generators, are left as they were.
    """
    passes: dict[str, list[Decision]] = {"forward": [], "backward": []}
    current = passes["forward"]
    is_module = isinstance(model, torch.nn.Module)
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()] if is_module else []  # type: ignore[attr-defined]
    given = [*tree_leaves((inputs, named_inputs)), *(model.parameters() if is_module else ())]  # type: ignore[attr-defined]
    tensors = [tensor for tensor in given if isinstance(tensor, torch.Tensor)]
    gpus = sorted({tensor.device.index for tensor in tensors if tensor.is_cuda})
    earlier_breaks = len(graph_break_reasons)
    try:
        # Each backend is a new one to Dynamo, which would otherwise give up on the model after a few explanations.
        limits = dynamo_config.patch(recompile_limit=dynamo_config.accumulated_recompile_limit)
        with torch.random.fork_rng(gpus), limits:
            backend = Backend(lambda decisions: current.extend(decisions))
            results = tree_leaves(torch.compile(model, backend=backend, dynamic=False)(*inputs, **named_inputs))
            results = [result for result in results if isinstance(result, torch.Tensor) and result.requires_grad]
            current = passes["backward"]
            if results and (sources := [tensor for tensor in tensors if tensor.requires_grad]):
                torch.autograd.grad(results, sources, list(map(torch.ones_like, results)), allow_unused=True)
    finally:
        with torch.no_grad():
            for buffer, value in buffers:
                buffer.copy_(value)
    return Explanation(passes, list(dict.fromkeys(map(_describe_break, graph_break_reasons[earlier_breaks:]))))
