"""One process's share of the graphs: checking, compiling and timing them."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import normrun
import torch

from . import pytorch
from .cudnn_peer import cudnn_plans
from .flashinfer_peer import flashinfer_steps
from .formulas import COMPARISONS, FORMULAS
from .onednn import onednn
from .storage import draw_inputs
from .subject import Json, Step, Subject, Tensors
from .timing import copy_microseconds, microseconds, set_count

_TOLERANCES = {torch.float32: (2e-5, 2e-5), torch.float16: (2**-10, 2e-4), torch.bfloat16: (2**-7, 2e-4)}
_TOLERANCES |= dict.fromkeys((torch.int8, torch.int32, torch.int64), (0, 0))


def _copied(inputs: Tensors, subject: Subject) -> Tensors:
    """For a run, which changes those that it updates."""
    updated = {spec.get("updates") for spec in subject.document["outputs"].values()}
    return {name: tensor.clone() if name in updated else tensor for name, tensor in inputs.items()}


def bytes_moved(subject: Subject, inputs: Tensors, outputs: Tensors) -> int:
    """Of a table or a cache, only the rows that are used count. Neither do the parts that an update leaves alone."""
    sizes = {name: tensor.nbytes for name, tensor in (inputs | outputs).items()}
    for node in subject.nodes:
        reads, written, updated = node.reads(), node.writes()[0], subject.updated_by(node)
        if node.op in ("gather", "scatter") and set(reads[:2]) <= inputs.keys():
            x, indices = inputs[reads[0]], inputs[reads[1]]
            used = min(x.nbytes, x.nbytes // x.shape[node.attributes.get("axis", 0)] * indices.numel())
            sizes |= {reads[0]: used} if node.op == "gather" else {updated: 0, written: used} if updated else {}
        elif updated:
            for name, part in subject.slices_of(updated).items():
                kept = FORMULAS["slice"](inputs[updated], **part.attributes)["y"].nbytes if name in reads else 0
                sizes[written] -= kept
                sizes[updated] -= 0 if any(name in other.reads() for other in subject.nodes if other != node) else kept
    return sum(sizes.values())


def check(subject: Subject, inputs: Tensors, outputs: Tensors) -> None:
    """A value near a rounding boundary may fall either way, and a matmul after it makes much of one such step. So each
    declared tensor is judged by itself, and PyTorch goes on from normrun's. So is each comparison."""
    masks = [name for node in subject.nodes if node.op in COMPARISONS for name in node.writes()]
    masks += [node.writes()[1] for node in subject.nodes if node.op == "dropout"]
    on_boundaries = masks + [name for node in subject.nodes if node.op == "quantize" for name in node.writes()]
    if hidden := {name: {"dtype": "bool"} for name in masks if name not in subject.declared}:
        document = subject.document | {"intermediates": subject.document.get("intermediates", {}) | hidden}
        subject = Subject(subject.name, document, subject.device)
    if subject.document.get("intermediates"):
        exposed = subject.document | {"intermediates": {}, "outputs": subject.declared}
        outputs = normrun.compile(exposed, subject.device)(_copied(inputs, subject)) | outputs
    outputs = dict(outputs)
    for name, rounded in pytorch.evaluate(subject, inputs, torch.float64, given=outputs).items():
        rtol, atol = _TOLERANCES.get(rounded.dtype, (2**-3, 2e-4))
        want = rounded.float()
        allowed = rtol * want.abs() + atol * want.abs().max().clamp(min=1)
        misses = int((~((outputs[name].float() - want).abs() <= allowed)).sum())
        if misses > (want.numel() // 10_000 if name in on_boundaries else 0):
            raise ArithmeticError(f'{misses} of {want.numel()} elements of "{name}" differ from PyTorch in float64')


def prepare(subject: Subject, peers: list[str]) -> tuple[int, dict[str, list[Step]]]:
    """The bytes that the graph moves, and each column's ways of running it."""
    inputs = draw_inputs(subject)
    steps: dict[str, list[Step]] = {"normrun": [normrun.compile(subject.document, subject.device)]}
    outputs = steps["normrun"][0](_copied(inputs, subject))
    check(subject, inputs, outputs)
    shapes = {name: torch.empty_like(tensor, device="meta") for name, tensor in outputs.items()}
    makers: dict[str, Callable[[Subject], list[Step]]] = {
        "eager": pytorch.eager,
        "compile": pytorch.compiled,
        "products": pytorch.products_alone,
        "onednn": onednn,
        "flashinfer": flashinfer_steps,
        "cudnn": lambda one: cudnn_plans(one, shapes),
    }
    for peer in peers:
        try:
            ways = makers[peer](subject)
            ways[0](inputs)
            steps[peer] = ways
        except Exception as error:  # Each library has its own way of saying that it lacks an op.
            print(f"{subject.name}: no figure for {peer}: {str(error).strip()[:200]!r}", file=sys.stderr)
    return bytes_moved(subject, inputs, outputs), steps


def time_by_program(subject: Subject, program: str) -> float:
    """On a CPU, a call from Python would also pay for fresh pages for its outputs."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(subject.document, file)
        file.flush()
        return float(
            json.loads(subprocess.check_output([program, "bench", file.name, "--device=cpu", "--json"]))["median_us"]
        )


def measure(subject: Subject, size: int, steps: dict[str, list[Step]], options: argparse.Namespace) -> dict[str, float]:
    sets = [draw_inputs(subject) for _ in range(set_count(size))]

    def time(column: str) -> float:
        if column == "copy":
            return copy_microseconds(size, subject.device)
        if column == "normrun" and subject.device == "cpu":
            return time_by_program(subject, options.program)
        return min(microseconds(step, sets, subject.device) for step in steps[column])

    # A CPU's figures drift from minute to minute, and a GPU's first ones suffer from the process before.
    rounds = [{column: time(column) for column in ("copy", *steps)} for _ in range(options.rounds)]
    print(subject.name, *(f"{column} {rounds[0][column]:.2f}" for column in rounds[0]), file=sys.stderr)
    sets.clear()
    torch.cuda.empty_cache()
    return {column: min(row[column] for row in rounds) for column in rounds[0]} | {"bytes": size}


def work(
    graphs: list[tuple[str, Json, list[str]]], options: argparse.Namespace, prepared: Any, quiet: Any
) -> dict[str, dict[str, float]]:
    """Takes each graph with its name and peers. All workers compile at once; then each in turn has the device alone."""
    ready = []
    try:
        for name, document, peers in graphs:
            subject = Subject(name, document, options.device)
            try:
                ready.append((subject, *prepare(subject, peers)))
                print(f"{name}: checked and compiled", file=sys.stderr)
            except (ArithmeticError, normrun.Error, torch.OutOfMemoryError) as error:
                print(f"{name}: not timed: {error}", file=sys.stderr)
            torch.cuda.empty_cache()
        prepared.wait()
        with quiet:
            figures = {subject.name: measure(subject, size, steps, options) for subject, size, steps in ready}
        # A process that ends would disturb the timing of others.
        prepared.wait()
        return figures
    except BaseException:
        prepared.abort()  # The others would wait for this worker forever.
        raise
