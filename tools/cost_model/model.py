"""The cost model of runtime/cuda/schedule/cost/cost_model.cpp over many trials at once, and the fit of its weights."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from scipy.sparse import csr_array

from .timings import Record, family_of

Floats: TypeAlias = NDArray[np.float64]
Features: TypeAlias = dict[str, float]

OVERLAPPING_TERMS = ("memory", "requests", "issue", "latency")
POWER = 6
#: How much more a fast trial counts than a slow one, as a power of their ratio.
FOCUS = 4
#: The order within a graph picks the schedule. Its absolute time only places cuts, and so counts less.
ABSOLUTE_WEIGHT = 0.15
#: A feature that few trials have is drawn towards this share of their time, so that it does not look free.
PRIOR_SHARE = 0.03
PRIOR_WEIGHT = 0.03
#: For each fit in turn: the size of an outlier, the weight of wrong picks, and the power of the expected time by which
#: the chance of a pick falls. Each starts from the one before, since sharp picks have many local minima.
STAGES = ((1.0, 0.0, 0), (0.03, 0.0, 0), (0.03, 2.0, 30), (0.03, 2.0, 100), (0.03, 3.0, 200))
STEPS = 15
#: These features count what the hardware needs at its peak, so no fit may weigh them below 1.
PHYSICAL = (
    "issue.accesses",
    "issue.arithmetic",
    "issue.lines_loaded",
    "issue.lines_stored",
    "latency.wave",
    "memory.read",
    "memory.reread_from_dram",
    "memory.unaligned_stores",
    "memory.written",
)


class Kernel(TypedDict):
    timed: Features
    #: With their weights in the geometric mean that ranks its schedule.
    ranked: list[tuple[Features, float]]


@dataclass
class Graph:
    name: str
    family: str
    #: For each trial: its time, and the features of each of its kernels.
    microseconds: list[float]
    kernels: list[list[Kernel]]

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
    return sorted({name for graph in graphs for trial in graph.kernels for kernel in trial for name in kernel["timed"]})


def membership(sizes: list[int], weights: list[float] | None = None) -> csr_array:
    """The matrix that sums consecutive groups of the given sizes."""
    return csr_array((weights or np.ones(sum(sizes)), np.arange(sum(sizes)), np.cumsum([0, *sizes])))


def minimize_softly(
    residuals: Callable[[Floats], Floats],
    jacobian: Callable[[Floats], Floats],
    point: Floats,
    least: Floats,
    outlier: float,
) -> Floats:
    """Levenberg-Marquardt on the soft L1 loss, with no coordinate below `least`. SciPy's is four times slower."""

    def softened(at: Floats) -> Floats:
        return np.sqrt(1 + (residuals(at) / outlier) ** 2)

    damping = 0.01
    for _ in range(STEPS):
        losses = softened(point)
        slopes = jacobian(point) / np.sqrt(losses)[:, None]
        curvature, gradient = slopes.T @ slopes, slopes.T @ (residuals(point) / np.sqrt(losses))
        for _ in range(STEPS):
            damped = curvature + damping * np.diag(np.diag(curvature))
            root = cholesky(damped)
            trial = least + nnls(root, solve_triangular(root, damped @ (point - least) - gradient, trans="T"))[0]
            if softened(trial).sum() < losses.sum():
                point, damping = trial, damping / 4
                break
            damping *= 4
    return point


class Trials:
    """Every trial of some graphs, one after another."""

    def __init__(self, graphs: list[Graph], names: list[str]) -> None:
        def matrix(rows: list[Features]) -> Floats:
            return np.array([[row.get(name, 0.0) for name in names] for row in rows])

        trials = [trial for graph in graphs for trial in graph.kernels]
        kernels = [kernel for trial in trials for kernel in trial]
        cases = [case for kernel in kernels for case in kernel["ranked"]]
        self.amounts = matrix([kernel["timed"] for kernel in kernels])
        self.case_amounts = matrix([features for features, _ in cases])
        self.measured = np.concatenate([graph.microseconds for graph in graphs])
        self.sum_cases = membership([len(kernel["ranked"]) for kernel in kernels], [weight for _, weight in cases])
        self.sum_kernels = membership([len(trial) for trial in trials])
        self.sum_trials = membership([len(graph.microseconds) for graph in graphs])
        self.terms = np.array([[name.startswith(term + ".") for name in names] for term in OVERLAPPING_TERMS])
        self.is_physical = np.isin(names, PHYSICAL)
        self.is_serial = ~self.terms.any(axis=0)

    def kernel_times(self, amounts: Floats, weights: Floats) -> tuple[Floats, Floats]:
        terms = amounts @ (self.terms * weights).T
        overlapped = np.linalg.norm(terms, POWER, axis=1) + 1e-12
        slopes = (terms / overlapped[:, None]) ** (POWER - 1) @ self.terms + self.is_serial
        return overlapped + amounts @ (self.is_serial * weights), amounts * slopes

    def predict(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each trial's microseconds, and their derivatives by the weights."""
        times, slopes = self.kernel_times(self.amounts, weights)
        return self.sum_kernels @ times, self.sum_kernels @ slopes

    def score(self, weights: Floats) -> tuple[Floats, Floats]:
        """The same for the times by which the planner picks."""
        times, slopes = self.kernel_times(self.case_amounts, weights)
        means = np.exp(self.sum_cases @ np.log(times))
        slopes = means[:, None] * (self.sum_cases @ (slopes / times[:, None]))
        return self.sum_kernels @ means, self.sum_kernels @ slopes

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
        scaled = np.maximum(0.1, self.least(units))
        importance = self.relative_to_best(self.measured) ** -FOCUS
        for stage in STAGES:
            scaled = self.solve(scaled, units, self.normalized(importance), stage)
            # A slow trial matters too if the model would pick it.
            importance = np.maximum(importance, self.relative_to_best(self.score(scaled * units)[0]) ** -FOCUS)
        return np.asarray(scaled * units)

    def least(self, units: Floats) -> Floats:
        return np.divide(self.is_physical, units, out=np.zeros_like(units), where=units > 0)

    def solve(self, start: Floats, units: Floats, importance: Floats, stage: tuple[float, float, int]) -> Floats:
        """Minimizes the errors, of which those above `outlier` count linearly, and the loss from wrong picks."""
        outlier, regret_weight, sharpness = stage
        losses = np.log(self.relative_to_best(self.measured))

        def centered(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
            means = self.sum_trials @ (weights[:, None] * values)
            return values - self.sum_trials.T @ means, means

        def weighted(errors: Floats) -> Floats:
            within, means = centered(errors, importance)
            return np.concatenate([np.sqrt(importance)[:, None] * within, ABSOLUTE_WEIGHT * means])

        def chances(times: Floats) -> Floats:
            return self.normalized(self.relative_to_best(times) ** -sharpness)

        def residuals(scaled: Floats) -> Floats:
            times = self.predict(scaled * units)[0]
            errors = weighted(np.log(times / self.measured)[:, None])[:, 0]
            regrets = self.sum_trials @ (chances(self.score(scaled * units)[0]) * losses)
            return np.concatenate([errors, regret_weight * regrets, PRIOR_WEIGHT * (scaled - PRIOR_SHARE)])

        def jacobian(scaled: Floats) -> Floats:
            (times, slopes), (scores, score_slopes) = self.predict(scaled * units), self.score(scaled * units)
            errors = weighted(slopes * units / times[:, None])
            gaps = centered(score_slopes * units / scores[:, None], chances(scores))[0]
            regrets = -sharpness * self.sum_trials @ ((chances(scores) * losses)[:, None] * gaps)
            return np.concatenate([errors, regret_weight * regrets, PRIOR_WEIGHT * np.eye(len(units))])

        return minimize_softly(residuals, jacobian, start, self.least(units), outlier)
