"""Reads and edits a graph's document."""

import copy
from collections.abc import Iterable, Mapping

from ..._document import Json

_SECTIONS = "inputs", "intermediates", "outputs"


def port_names(node: Json, side: str) -> list[str]:
    """The tensors that a node reads or writes, for a `side` of "inputs" or "outputs"."""
    ports = node.get(side) or []
    return [port for port in (ports.values() if isinstance(ports, dict) else ports) if isinstance(port, str)]


def tensor_names(document: Json) -> set[str]:
    return {*document["inputs"], *(name for node in document["nodes"] for name in port_names(node, "outputs"))}


def fresh_name(stem: str, taken: set[str]) -> str:
    """Adds the name to `taken`."""
    name, count = stem, 1
    while name in taken:
        name, count = f"{stem}.{count}", count + 1
    taken.add(name)
    return name


def renamed(document: Json, names: Mapping[str, str]) -> Json:
    result = copy.deepcopy(document)
    for section in _SECTIONS:
        result[section] = {names.get(name, name): spec for name, spec in (result.get(section) or {}).items()}
    for ports in (node.get(side) or [] for node in result["nodes"] for side in ("inputs", "outputs")):
        for port in ports if isinstance(ports, dict) else range(len(ports)):
            if isinstance(ports[port], str):
                ports[port] = names.get(ports[port], ports[port])
    return result


def live_nodes(nodes: list[Json], outputs: Iterable[str]) -> list[Json]:
    producers = {name: index for index, node in enumerate(nodes) for name in port_names(node, "outputs")}
    live: set[int] = set()
    waiting = list(outputs)
    while waiting:
        index = producers.get(waiting.pop())
        if index is not None and index not in live:
            live.add(index)
            waiting += port_names(nodes[index], "inputs")
    return [nodes[index] for index in sorted(live)]


def generator_inputs(document: Json) -> set[str]:
    """The inputs that the seeds and offsets of the graph's random ops come from."""
    names: list[str] = []
    for node in document["nodes"]:
        if node["op"].lower() in ("dropout", "uniform"):
            ports = node["inputs"]
            names += [ports["seed"], ports["offset"]] if isinstance(ports, dict) else ports[-2:]
    names = [name for name in names if isinstance(name, str)]
    names += [name for node in live_nodes(document["nodes"], names) for name in port_names(node, "inputs")]
    return {name for name in names if name in document["inputs"]}
