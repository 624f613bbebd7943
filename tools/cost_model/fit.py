"""Fits the cost model's weights to the stored timings of an architecture, and writes its table."""

import argparse
import re
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import timings
from .model import Floats, Graph, Trials, feature_names

TABLES = Path(__file__).parents[2] / "runtime/cuda/schedule/cost/parameters"
FOLDS = 4
#: The project's own graphs are the commonest norms, so each counts this many times.
EMPHASIS = {"row": 9, "chan": 6, "block": 6, "cliff": 4, "small": 2}


class Pick(NamedTuple):
    graph: str
    #: Its time as a multiple of the best trial's, and how far its expected time is off.
    regret: float
    error: float


def count_of(graph: Graph) -> int:
    return EMPHASIS.get(graph.family, 1) if len(graph.microseconds) > 1 else 1


def fit(graphs: list[Graph], names: list[str]) -> Floats:
    return Trials([graph for graph in graphs for _ in range(count_of(graph))], names).fit()


def picks(graphs: list[Graph], names: list[str], weights: Floats) -> list[Pick]:
    # A graph with one trial helps to fit absolute times, but has no pick to judge.
    graphs = [graph for graph in graphs if len(graph.microseconds) > 1]
    trials, found = Trials(graphs, names), []
    times, scores = trials.by_graph(trials.predict(weights)[0]), trials.by_graph(trials.score(weights)[0])
    for graph, expected, best in zip(graphs, times, map(np.argmin, scores), strict=True):
        measured = graph.microseconds[best]
        found.append(Pick(graph.name, measured / min(graph.microseconds), abs(expected[best] / measured - 1)))
    return found


def held_out_picks(graphs: list[Graph], names: list[str]) -> list[Pick]:
    """For each model's graphs, from a fit that saw none of them."""
    families, found = sorted({graph.family for graph in graphs}), []
    for fold in range(FOLDS):
        held_out = [graph for graph in graphs if graph.family in families[fold::FOLDS]]
        others = [graph for graph in graphs if graph.family not in families[fold::FOLDS]]
        found += picks(held_out, names, fit(others, names))
    return found


def report(title: str, found: list[Pick]) -> None:
    worst = max(found, key=lambda pick: pick.regret)
    regret = statistics.geometric_mean(pick.regret for pick in found)
    error = statistics.median(pick.error for pick in found)
    print(
        f"{title}: over {len(found)} graphs the pick takes {regret:.3f} times the best trial"
        f" (worst {worst.regret:.2f}, {worst.graph}), and its expected time is off by {error:.1%} in the median",
        flush=True,
    )


def table_text(arch: str, names: list[str], weights: Floats) -> str:
    rows = [f'{{"{name}", {round(weight, 5):.3g}}},\n' for name, weight in zip(names, weights, strict=True)]
    return f"// Written by `make fit ARCH={arch}`. Do not edit.\n" + "".join(rows)


def agree(table: str, other: str) -> bool:
    """Whether two tables are the same but for the last digit, which another BLAS may round the other way."""
    first, second = (dict(re.findall(r'"(.*)", (.*)}', text)) for text in (table, other))
    return first.keys() == second.keys() and all(
        np.isclose(float(first[name]), float(second[name]), rtol=0.011, atol=2e-5) for name in first
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arch", help="such as sm_90")
    parser.add_argument("--features", default="build/normrun_cost_features", help="the program that lists features")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the table would change")
    options = parser.parse_args()

    graphs = Graph.all_of(timings.read(timings.FOLDER / f"{options.arch}.jsonl.xz"), options.features)
    names = feature_names(graphs)
    weights = fit(graphs, names)
    report("fitted", picks(graphs, names, weights))
    file, text = TABLES / f"{options.arch}.inc", table_text(options.arch, names, weights)
    if not options.check:
        file.write_text(text)
        report("held out", held_out_picks(graphs, names))
    elif not agree(text, file.read_text()):
        sys.exit(f"{file} does not follow from the stored timings: run `make fit ARCH={options.arch}`")


if __name__ == "__main__":
    main()
