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
from .formulas import COMPARISONS
from .onednn import onednn
from .subject import Json, Step, Subject, Tensors
from .timing import copy_microseconds, microseconds, set_count

_TOLERANCES = {torch.float32: (2e-5, 2e-5), torch.float16: (2**-10, 2e-4), torch.bfloat16: (2**-7, 2e-4)}


def check(subject: Subject, inputs: Tensors, outputs: Tensors) -> None:
    """A value near a rounding boundary may fall either way, and a matmul after it makes much of one such step. So each
    declared tensor is judged by itself, and PyTorch goes on from normrun's. So is each comparison."""
    masks = [name for node in subject.nodes if node.op in COMPARISONS for name in node.writes()]
    if hidden := {name: {"dtype": "bool"} for name in masks if name not in subject.declared}:
        document = subject.document | {"intermediates": subject.document.get("intermediates", {}) | hidden}
        subject = Subject(subject.name, document, subject.device)
    if subject.document.get("intermediates"):
        exposed = subject.document | {"intermediates": {}, "outputs": subject.declared}
        outputs = normrun.compile(exposed, subject.device)(inputs) | outputs
    for name, rounded in pytorch.evaluate(subject, inputs, torch.float64, given=outputs).items():
        rtol, atol = _TOLERANCES.get(rounded.dtype, (2**-3, 2e-4))
        want = rounded.float()
        allowed = rtol * want.abs() + atol * want.abs().max().clamp(min=1)
        misses = int((~((outputs[name].float() - want).abs() <= allowed)).sum())
        if misses > (want.numel() // 10_000 if name in masks else 0):
            raise ArithmeticError(f'{misses} of {want.numel()} elements of "{name}" differ from PyTorch in float64')


def prepare(subject: Subject, peers: list[str]) -> tuple[int, dict[str, list[Step]]]:
    """The bytes that the graph moves, and each column's ways of running it."""
    inputs = subject.draw()
    steps: dict[str, list[Step]] = {"normrun": [normrun.compile(subject.document, subject.device)]}
    outputs = steps["normrun"][0](inputs)
    check(subject, inputs, outputs)
    shapes = {name: torch.empty_like(tensor, device="meta") for name, tensor in outputs.items()}
    makers: dict[str, Callable[[Subject], list[Step]]] = {
        "eager": pytorch.eager,
        "compile": pytorch.compiled,
        "onednn": onednn,
        "cudnn": lambda one: cudnn_plans(one, shapes),
    }
    for peer in peers:
        try:
            ways = makers[peer](subject)
            ways[0](inputs)
            steps[peer] = ways
        except Exception as error:  # Each library has its own way of saying that it lacks an op.
            print(f"{subject.name}: no figure for {peer}: {str(error).strip()[:200]!r}", file=sys.stderr)
    return sum(tensor.nbytes for tensor in (*inputs.values(), *outputs.values())), steps


def time_by_program(subject: Subject, program: str) -> float:
    """On a CPU, a call from Python would also pay for fresh pages for its outputs."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(subject.document, file)
        file.flush()
        return float(
            json.loads(subprocess.check_output([program, "bench", file.name, "--device=cpu", "--json"]))["median_us"]
        )


def measure(subject: Subject, size: int, steps: dict[str, list[Step]], options: argparse.Namespace) -> dict[str, float]:
    sets = [subject.draw() for _ in range(set_count(size))]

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
