"""Runs a graph's collectives on a torch.distributed process group.

A process group lends nobody its communicator. So the graph is cut into stages at its collectives, and PyTorch sums
what passes from one to the next.
"""

import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist

from ..._document import Json
from ..._graph import Graph
from ..._plan import Plan, Request
from ...errors import BadInput
from .rewrite import fresh_name, live_nodes, port_names, tensor_names, with_outputs

_STATISTICS = "mean", "inv_variance", "next_running_mean", "next_running_variance"
_FORWARD_INPUTS = "x", "scale", "bias", "epsilon", "running_mean", "running_variance", "momentum"
_BACKWARD_INPUTS = "dy", "x", "scale", "mean", "inv_variance", "epsilon", "variance"

_groups: "weakref.WeakValueDictionary[str, dist.ProcessGroup]" = weakref.WeakValueDictionary()


def name_of_group(group: "dist.ProcessGroup | None") -> str:
    """A name that an operator can take as an argument. The default group's is empty."""
    if group is None:
        return ""
    if not isinstance(group, dist.ProcessGroup):
        raise BadInput(f"process group: expected a group that this rank belongs to, found {group!r}")
    _groups[group.group_name] = group
    return str(group.group_name)


def group_of_several(name: str) -> "dist.ProcessGroup | None":
    """None where this process is the only rank."""
    if not (dist.is_available() and dist.is_initialized()):
        return None
    group = _groups.get(name) if name else dist.group.WORLD
    if group is None:
        raise BadInput(f'process group "{name}": it has been destroyed, or belongs to another process')
    return group if group.size() > 1 else None


def has_collectives(document: Json) -> bool:
    return any(node.get("sync") or node["op"].lower() == "all_reduce" for node in document["nodes"])


def _by_port(ports: Json | list[Any], order: tuple[str, ...]) -> Json:
    pairs = ports.items() if isinstance(ports, dict) else zip(order, ports, strict=False)
    return {port: value for port, value in pairs if value is not None}


def _pick(ports: Json, *names: str) -> Json:
    return {name: ports[name] for name in names if name in ports}


class _SyncExpander:
    """Writes synchronized batchnorm and its backward with `all_reduce` nodes."""

    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[Json] = []
        self._taken = taken

    def add(self, node: Json) -> None:
        if not node.get("sync") or node.get("frozen"):
            self.nodes.append(node)
        elif node["op"].lower() == "batchnorm":
            self._forward(node)
        else:
            self._backward(node)

    def _emit(self, op: str, inputs: Json, *ports: str, **attributes: object) -> Json:
        outputs = {port: fresh_name("sync." + port, self._taken) for port in ports}
        self.nodes.append({"op": op, "inputs": inputs, "outputs": outputs, **attributes})
        return outputs

    def _summed(self, tensors: Json) -> Json:
        return {port: self._emit("all_reduce", {"x": name}, "y")["y"] for port, name in tensors.items()}

    def _statistics(self, inputs: Json, *ports: str, unbiased: bool = True) -> Json:
        sums = self._summed(self._emit("genstats", _pick(inputs, "x"), "sum", "sq_sum", "count"))
        given = _pick(inputs, "epsilon", "running_mean", "running_variance", "momentum")
        return self._emit("bn_finalize", sums | given, "mean", "inv_variance", *ports, unbiased=unbiased)

    def _deliver(self, results: Json, outputs: Json) -> None:
        """Through copies, so that a dtype declared for one output rounds no other."""
        self.nodes += [{"op": "identity", "inputs": [results[port]], "outputs": [outputs[port]]} for port in outputs]

    def _forward(self, node: Json) -> None:
        inputs, outputs = _by_port(node["inputs"], _FORWARD_INPUTS), _by_port(node["outputs"], ("y", *_STATISTICS))
        results = self._statistics(inputs, *_pick(outputs, *_STATISTICS[2:]), unbiased=node.get("unbiased", True))
        given = _pick(inputs, "x", "scale", "bias") | _pick(results, "mean", "inv_variance")
        self._deliver(results | self._emit("batchnorm_inference", given, "y"), outputs)

    def _backward(self, node: Json) -> None:
        inputs = _by_port(node["inputs"], _BACKWARD_INPUTS)
        if "mean" not in inputs:
            inputs |= self._statistics(inputs)
        shares = self._emit("batchnorm_backward", inputs, "dscale", "dbias", frozen=True)
        totals = self._summed(shares | self._emit("genstats", _pick(inputs, "x"), "count"))
        slope, offset = (self._emit("div", {"a": totals[port], "b": totals["count"]}, "y")["y"] for port in shares)
        # dx is the frozen gradient of what remains of dy once its projections on 1 and on the standardized x are gone.
        given = _pick(inputs, "x", "mean", "inv_variance", "variance", "epsilon") | {"scale": slope, "bias": offset}
        projection = self._emit("batchnorm_inference", given, "y")["y"]
        remainder = self._emit("sub", {"a": inputs["dy"], "b": projection}, "y")["y"]
        dx = self._emit("batchnorm_backward", inputs | {"dy": remainder}, "dx", frozen=True)
        self._deliver(shares | dx, _by_port(node["outputs"], ("dx", "dscale", "dbias")))


def _ready_sums(nodes: list[Json]) -> list[Json]:
    """The `all_reduce` nodes that wait for no other, and so can share one message."""

    def sums(among: list[Json]) -> list[Json]:
        return [node for node in among if node["op"].lower() == "all_reduce"]

    return [node for node in sums(nodes) if not sums(live_nodes(nodes, port_names(node, "inputs")))]


def _declare_received(document: Json, stage: Json, taken: set[str]) -> None:
    """Makes the outputs of `stage` inputs of `document`."""
    symbols = document["symbols"] = dict(document.get("symbols") or {})
    outputs, _ = Request(Graph.from_dict(stage).to_json().encode(), "graph").open().symbolic_outputs()

    def declared(factor: int, names: list[str]) -> int | str:
        if not names or (factor, len(names)) == (1, 1):
            return names[0] if names else factor
        product = fresh_name("sync.size", taken)
        symbols[product] = factor * math.prod(symbols[name] for name in names)
        return product

    document["inputs"] = document["inputs"] | {
        name: {"shape": [declared(*size) for size in shape], "dtype": "float64"} for name, (shape, _) in outputs.items()
    }


class Stages:
    """Each stage takes the graph's inputs and all earlier sums, and computes again what else it needs."""

    def __init__(self, document: Json, make_plan: Callable[[Json], Plan]) -> None:
        taken = tensor_names(document)
        expander = _SyncExpander(taken)
        for node in document["nodes"]:
            expander.add(node)
        # The sums are float64, which must not become the default.
        has_float64 = any(spec["dtype"] == "float64" for spec in document["inputs"].values())
        defaults = {"compute_dtype": "float64" if has_float64 else "float32"}
        document = with_outputs(defaults | document | {"nodes": expander.nodes}, document["outputs"])
        stages = []
        while ready := _ready_sums(document["nodes"]):
            names = [fresh_name("sync.message", taken) for _ in ready]
            sends = [
                {"op": "identity", "inputs": node["inputs"], "outputs": [name]}
                for node, name in zip(ready, names, strict=True)
            ]
            messages = {name: {"dtype": "float64", "layout": "contiguous"} for name in names}
            stages.append(with_outputs(document | {"nodes": document["nodes"] + sends}, messages))
            for node, name in zip(ready, names, strict=True):
                node |= {"op": "identity", "inputs": [name]}
            _declare_received(document, stages[-1], taken)
            document = with_outputs(document, document["outputs"])
        *self._senders, self._last = map(make_plan, (*stages, document))

    def run(self, inputs: Mapping[str, Any], group: "dist.ProcessGroup") -> dict[str, Any]:
        out = {name: array for name, array in inputs.items() if name in self._last.outputs}
        inputs = {name: array for name, array in inputs.items() if name not in out}
        for plan in self._senders:
            message, parts = self._packed(plan._run(inputs))
            dist.all_reduce(message, group=group)
            inputs |= parts
        return self._last._run(inputs | out)

    @staticmethod
    def _packed(sent: Mapping[str, torch.Tensor]) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """One message, and a view of it for each tensor."""
        message = torch.cat([tensor.view(-1) for tensor in sent.values()])
        parts = message.split([tensor.numel() for tensor in sent.values()])
        return message, {
            name: part.view(tensor.shape) for (name, tensor), part in zip(sent.items(), parts, strict=True)
        }
