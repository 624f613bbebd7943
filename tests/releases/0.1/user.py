"""A program on the Python package of release 0.1."""

from pathlib import Path

import normrun
import numpy as np

here = Path(__file__).parent
x = np.float32([[2, -2, 2, 2]])

graph = normrun.Graph.load(here / "norm.json")
total = graph.input("total", ["rows", 4], np.float32)
graph.output("next", total + 2 * -graph.tensor("y") / 4, "float32", updates=total)
graph.weights["total"] = np.ones((1, 4), np.float32)
plan = normrun.compile(graph.to_dict(), "cpu", dims={"rows": 1}, threads=1, cache=False)
print(plan.device, sorted(plan.inputs), sorted(plan.outputs), plan.describe()["hash"] == graph.hash())
print(normrun.compile(graph, dims={"rows": 1})({"x": x}, gain=4)["next"].round(3).tolist())

normrun.compile(str(here / "norm.json"), "cpu", dims={"rows": (1, 3)}).save("norm.plan")
print(normrun.compile("norm.plan")(x=x, gain=3)["y"].round(3).tolist())
backward = normrun.Graph.load("norm.plan").grad("y", ["gain"], backward_only=True)
print(normrun.compile(backward, "reference")(x=x, gain=1, grad_y=x)["grad_gain"].round(3).tolist())

built = normrun.Graph()
rows = built.input("x", [built.symbol("rows", 1), 4], "float32")
print(built.layernorm(rows)._fields, built.rmsnorm(rows)._fields, built.batchnorm(rows)._fields)
print(built.genstats(rows)._fields, built.dln(rows, rows)._fields, built.bn_finalize(rows, rows, count=1)._fields)
print([[base.__name__ for base in kind.__bases__] for kind in (normrun.BadInput, normrun.ResourceError)])
