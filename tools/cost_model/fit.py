"""Fits the cost model's weights to the stored timings of an architecture, and writes its table."""

import argparse
import re
import statistics
import sys
from pathlib import Path

import numpy as np

from . import timings
from .model import Floats, Graph, Trials, feature_names

TABLES = Path(__file__).parents[2] / "runtime/cuda/schedule/cost/parameters"
FOLDS = 4


def report(title: str, graphs: list[Graph], predictions: list[Floats]) -> None:
    # A graph with one trial helps to fit absolute times, but has no pick to judge.
    judged = [(graph, times) for graph, times in zip(graphs, predictions, strict=True) if len(times) > 1]
    regrets = [graph.microseconds[times.argmin()] / min(graph.microseconds) for graph, times in judged]
    errors = [abs(times.min() / graph.microseconds[times.argmin()] - 1) for graph, times in judged]
    print(
        f"{title}: over {len(judged)} graphs the pick takes {statistics.geometric_mean(regrets):.3f} times the best"
        f" trial (worst {max(regrets):.2f}, {judged[np.argmax(regrets)][0].name}),"
        f" and its expected time is off by {statistics.median(errors):.1%} in the median"
    )


def predictions(graphs: list[Graph], names: list[str], weights: Floats) -> list[Floats]:
    trials = Trials(graphs, names)
    return trials.by_graph(trials.predict(weights)[0])


def report_held_out(graphs: list[Graph], names: list[str]) -> None:
    """Predicts each model's graphs from a fit that saw none of them."""
    families = sorted({graph.family for graph in graphs})
    tested, expected = [], []
    for fold in range(FOLDS):
        held_out = [graph for graph in graphs if graph.family in families[fold::FOLDS]]
        others = [graph for graph in graphs if graph.family not in families[fold::FOLDS]]
        tested += held_out
        expected += predictions(held_out, names, Trials(others, names).fit())
    report("held out", tested, expected)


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
    weights = Trials(graphs, names).fit()
    report("fitted", graphs, predictions(graphs, names, weights))
    file, text = TABLES / f"{options.arch}.inc", table_text(options.arch, names, weights)
    if not options.check:
        file.write_text(text)
        report_held_out(graphs, names)
    elif not agree(text, file.read_text()):
        sys.exit(f"{file} does not follow from the stored timings: run `make fit ARCH={options.arch}`")


if __name__ == "__main__":
    main()
