"""The cost model of runtime/cuda/schedule/cost/cost_model.cpp over many trials at once, and the fit of its weights."""

import json
import subprocess
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.sparse import csr_array

from .timings import Record, family_of

Floats: TypeAlias = NDArray[np.float64]

OVERLAPPING_TERMS = ("memory", "issue", "latency")
POWER = 6
#: How much more a fast trial counts than a slow one, as a power of their ratio.
FOCUS = 4
#: The order within a graph picks the schedule. Its absolute time only places cuts, and so counts less.
ABSOLUTE_WEIGHT = 0.15
#: A feature that few trials have is drawn towards this share of their time, so that it does not look free.
PRIOR_SHARE = 0.03
PRIOR_WEIGHT = 0.03
#: The pick is smoothed into chances, which fall with this power of the expected time.
SHARPNESS = 100
#: The size of an outlier and the weight of wrong picks, for each fit in turn. Each starts from the one before.
STAGES = ((1.0, 0.0), (0.03, 0.0), (0.03, 2.0))


@dataclass
class Graph:
    name: str
    family: str
    #: For each trial: its time, and the features of each of its kernels.
    microseconds: list[float]
    kernels: list[list[dict[str, float]]]

    @classmethod
    def all_of(cls, records: list[Record], program: str) -> list[Self]:
        text = "".join(json.dumps(record) + "\n" for record in records)
        lines = subprocess.run([program], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
        graphs = []
        for record, line in zip(records, lines.splitlines(), strict=True):
            pairs = zip(record["trials"], json.loads(line), strict=True)
            known = [(trial["median_us"], kernels) for trial, kernels in pairs if kernels]
            if known:
                graphs.append(cls(record["name"], family_of(record), *map(list, zip(*known, strict=True))))
        return graphs


def feature_names(graphs: list[Graph]) -> list[str]:
    return sorted({name for graph in graphs for trial in graph.kernels for kernel in trial for name in kernel})


def membership(sizes: list[int]) -> csr_array:
    """The matrix that sums consecutive groups of the given sizes."""
    return csr_array((np.ones(sum(sizes)), np.arange(sum(sizes)), np.cumsum([0, *sizes])))


class Trials:
    """Every trial of some graphs, one after another."""

    def __init__(self, graphs: list[Graph], names: list[str]) -> None:
        trials = [trial for graph in graphs for trial in graph.kernels]
        self.amounts = np.array([[kernel.get(name, 0.0) for name in names] for trial in trials for kernel in trial])
        self.measured = np.concatenate([graph.microseconds for graph in graphs])
        self.sum_kernels = membership([len(trial) for trial in trials])
        self.sum_trials = membership([len(graph.microseconds) for graph in graphs])
        self.terms = np.array([[name.startswith(term + ".") for name in names] for term in OVERLAPPING_TERMS])
        self.is_serial = ~self.terms.any(axis=0)

    def predict(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each trial's microseconds, and their derivatives by the weights."""
        terms = self.amounts @ (self.terms * weights).T
        overlapped = np.linalg.norm(terms, POWER, axis=1) + 1e-12
        slopes = (terms / overlapped[:, None]) ** (POWER - 1) @ self.terms + self.is_serial
        kernels = overlapped + self.amounts @ (self.is_serial * weights)
        return self.sum_kernels @ kernels, self.sum_kernels @ (self.amounts * slopes)

    def by_graph(self, values: Floats) -> list[Floats]:
        return np.split(values, self.sum_trials.indptr[1:-1])

    def relative_to_best(self, times: Floats) -> Floats:
        return np.concatenate([part / part.min() for part in self.by_graph(times)])

    def normalized(self, values: Floats) -> Floats:
        """Scaled to a sum of 1 in each graph."""
        return np.asarray(values / (self.sum_trials.T @ (self.sum_trials @ values)))

    def fit(self) -> Floats:
        shares = self.sum_kernels @ self.amounts / self.measured[:, None]
        # In these units, a weight is the share of time that its feature typically has.
        units = 1 / np.sqrt(((shares**2).sum(axis=0) + 1e-12) / np.maximum((shares > 0).sum(axis=0), 1))
        units[~shares.any(axis=0)] = 0
        scaled = np.full(len(units), 0.1)
        importance = self.relative_to_best(self.measured) ** -FOCUS
        for outlier, regret_weight in STAGES:
            scaled = self.solve(scaled, units, self.normalized(importance), outlier, regret_weight)
            # A slow trial matters too if the model would pick it.
            importance = np.maximum(importance, self.relative_to_best(self.predict(scaled * units)[0]) ** -FOCUS)
        return np.asarray(scaled * units)

    def solve(self, start: Floats, units: Floats, importance: Floats, outlier: float, regret_weight: float) -> Floats:
        """Minimizes the errors, of which those above `outlier` count linearly, and the loss from wrong picks."""
        losses = np.log(self.relative_to_best(self.measured))

        def centered(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
            means = self.sum_trials @ (weights[:, None] * values)
            return values - self.sum_trials.T @ means, means

        def weighted(errors: Floats) -> Floats:
            within, means = centered(errors, importance)
            return np.concatenate([np.sqrt(importance)[:, None] * within, ABSOLUTE_WEIGHT * means])

        def chances(times: Floats) -> Floats:
            return self.normalized(self.relative_to_best(times) ** -SHARPNESS)

        def residuals(scaled: Floats) -> Floats:
            times = self.predict(scaled * units)[0]
            errors = weighted(np.log(times / self.measured)[:, None])[:, 0]
            regrets = self.sum_trials @ (chances(times) * losses)
            return np.concatenate([errors, regret_weight * regrets, PRIOR_WEIGHT * (scaled - PRIOR_SHARE)])

        def jacobian(scaled: Floats) -> Floats:
            times, slopes = self.predict(scaled * units)
            slopes = slopes * units / times[:, None]
            regrets = self.sum_trials @ ((chances(times) * losses)[:, None] * centered(slopes, chances(times))[0])
            prior = PRIOR_WEIGHT * np.eye(len(units))
            return np.concatenate([weighted(slopes), -SHARPNESS * regret_weight * regrets, prior])

        result = least_squares(residuals, start, jacobian, (0, np.inf), loss="soft_l1", f_scale=outlier, max_nfev=80)
        return np.asarray(result.x)
