"""The benchmark's table."""

import statistics
from typing import Any, TypeAlias

import numpy as np

#: By model, then by way.
Figures: TypeAlias = dict[str, dict[str, dict[str, Any]]]

_TIMES = "wall", "gpu", "library", "others", "peak_mib", "first_step_s"
_ARRAYS = "result", "gradients"
#: Each of normrun's ways, and what a user would run otherwise.
_RIVALS = {"normrun": "inductor", "layers": "eager", "layers_keeping_layout": "eager"}


def replace_arrays_by_distances(figures: Figures) -> None:
    """Relative to the first way's, unless that is all zeros, as after a head whose weights start so."""
    for ways in figures.values():
        for key in _ARRAYS:
            base = next(iter(ways.values())).get(key)
            for own in ways.values():
                if (array := own.pop(key, None)) is not None and base is not None and base.any():
                    own[key + "_distance"] = float(np.linalg.norm(array - base) / np.linalg.norm(base))


def _gains(figures: Figures, way: str, key: str) -> list[float]:
    pairs = [(ways.get(_RIVALS[way], {}).get(key), ways.get(way, {}).get(key)) for ways in figures.values()]
    return [theirs / ours for theirs, ours in pairs if theirs and ours]


def table(figures: Figures) -> str:
    columns = dict.fromkeys(_TIMES, ".2f") | {key + "_distance": ".1e" for key in _ARRAYS}
    lines = ["| model | way | " + " | ".join(columns) + " |", "|---|---|" + "--:|" * len(columns)]
    for model, ways in figures.items():
        for way, own in ways.items():
            cells = [format(own[key], form) if key in own else "-" for key, form in columns.items()]
            lines.append(f"| {model} | {way} | " + " | ".join(cells) + " |")
    lines.append("")
    for way, rival in _RIVALS.items():
        for key in "gpu", "wall", "peak_mib":
            if gains := _gains(figures, way, key):
                mean = statistics.geometric_mean(gains)
                lines.append(f"{key}, {rival} / {way}: {mean:.3f} over {len(gains)} models, at least {min(gains):.3f}")
    if any(own["disturbed"] and "wall" in own for ways in figures.values() for own in ways.values()):
        lines.append("Some times were taken while other models still compiled. Raise --compile-limit.")
    return "\n".join(lines)
