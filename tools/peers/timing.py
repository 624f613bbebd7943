"""The method of `normrun bench`, for any step."""

import itertools
import math
import statistics
import time

import torch

from .subject import Step, Tensors


def set_count(size: int) -> int:
    """Enough separate sets of tensors to total 256 MiB, so that caches are cold."""
    return min(max(math.ceil((256 << 20) / size), 2), 64)


def microseconds(step: Step, sets: list[Tensors], device: str) -> float:
    def one_pass() -> list[object]:
        # The outputs stay alive, so that each set has its own.
        return [step(tensors) for tensors in sets]

    one_pass()
    if device == "cpu":
        samples = []
        for _ in range(9):
            start = time.perf_counter()
            one_pass()
            samples.append((time.perf_counter() - start) * 1e6)
    else:
        replay, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            replay.capture_begin()
            try:
                one_pass()
            finally:
                replay.capture_end()
        events = [torch.cuda.Event(enable_timing=True) for _ in range(36)]
        for event in events:
            replay.replay()
            event.record()
        torch.cuda.synchronize()
        samples = [start.elapsed_time(end) * 1e3 for start, end in itertools.pairwise(events[4:])]
    return float(statistics.median(samples)) / len(sets)


def copy_microseconds(size: int, device: str) -> float:
    """The faster of two ways to read half of the bytes and write half."""
    words = max(size // 8, 1)
    sets = [{side: torch.rand(words, device=device) for side in ("from", "to")} for _ in range(set_count(size))]
    return min(
        microseconds(lambda pair: pair["to"].copy_(pair["from"]), sets, device),
        microseconds(lambda pair: torch.neg(pair["from"], out=pair["to"]), sets, device),
    )
