"""Runs a graph's collectives on a torch.distributed process group, which lends nobody its communicator."""

import weakref

import torch
import torch.distributed as dist

from ..._document import Json
from ..._plan import Plan
from ...errors import BadInput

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


def _exchange(name: str, gathers: bool, own: object, result: object) -> None:
    group, sent, received = group_of_several(name), torch.from_dlpack(own), torch.from_dlpack(result)
    # The group may hold on to a message for longer than the plan's memory lives.
    message = sent.clone()
    if gathers:
        dist.all_gather_into_tensor(gathered := torch.empty_like(received), message, group)
        message = gathered
    else:
        dist.all_reduce(message, group=group)
    received.copy_(message)


def join_group(plan: Plan, name: str, size: int, device: torch.device) -> Plan:
    """Makes a plan that has not run yet span the group, for arrays on that device."""
    plan._source.join_ranks(_exchange, name, size, device.index if device.type == "cuda" else -1)
    return plan
