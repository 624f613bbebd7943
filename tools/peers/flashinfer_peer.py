"""FlashInfer as a peer, for the chains that it has kernels for. They work in place, as a server calls them."""

import functools
from collections import Counter

import torch
from torch import Tensor

from .formulas import FORMULAS
from .subject import Node, NoFigure, Step, Subject, Tensors

_VIEWS = "slice", "reshape"


def _norm_arguments(node: Node, values: Tensors) -> tuple[Tensor, Tensor, float]:
    def in_order(x: Tensor, scale: Tensor, epsilon: float = 1e-5) -> tuple[Tensor, Tensor, float]:
        return x, scale, epsilon

    ports, keys = node.arguments(lambda port: values[port] if isinstance(port, str) else port)
    return in_order(*ports, **keys)


def _rmsnorm(subject: Subject, inputs: Tensors) -> object:
    import flashinfer

    return flashinfer.rmsnorm(*_norm_arguments(subject.nodes[0], inputs))


def _add_rmsnorm(subject: Subject, inputs: Tensors) -> None:
    import flashinfer

    add, norm = subject.nodes
    x, residual = (inputs[name] for name in add.reads())
    _, weight, epsilon = _norm_arguments(norm, inputs | {add.writes()[0]: residual})
    flashinfer.fused_add_rmsnorm(x, residual, weight, epsilon)


class _Heads:
    """Two norms and one rotation of the heads, and one write of both caches."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._ropes, self._scatters = ([node for node in subject.nodes if node.op == op] for op in ("rope", "scatter"))
        self._gather = next(node for node in subject.nodes if node.op == "gather")
        # A server keeps these in FlashInfer's forms, so they are made once for each set of tensors.
        self._table = functools.lru_cache(64)(lambda table: table.flatten(1).float())
        self._pages = functools.lru_cache(64)(self._page_table)

    def __call__(self, inputs: Tensors) -> None:
        import flashinfer

        values = dict(inputs)
        for node in self._subject.nodes:
            if node.op == "rmsnorm":
                x, weight, epsilon = _norm_arguments(node, values)
                values[node.writes()[0]] = flashinfer.rmsnorm(x, weight, epsilon, out=x)
            elif node.op == "rope":
                values[node.writes()[0]] = values[node.reads()[0]]
            elif node.op in _VIEWS and node.reads()[0] in values:
                values |= node.named(FORMULAS[node.op](values[node.reads()[0]], **node.attributes))
        q, k = (values[node.reads()[0]] for node in self._ropes)
        table, positions = (values[name] for name in self._gather.reads())
        is_neox = not self._ropes[0].attributes.get("interleaved")
        flashinfer.apply_rope_with_cos_sin_cache_inplace(positions, q, k, q.shape[-1], self._table(table), is_neox)
        if not self._scatters:
            return
        caches, slots, rows = zip(*([values[name] for name in node.reads()] for node in self._scatters), strict=True)
        sequences, places, *pages = self._pages(slots[0], len(caches[0]))
        paged = tuple(cache.view(-1, 1, *k.shape[1:]) for cache in caches)
        flashinfer.append_paged_kv_cache(*(part.view(k.shape) for part in rows), sequences, places, paged, *pages)

    @staticmethod
    def _page_table(slots: Tensor, count: int) -> list[Tensor]:
        """One sequence, with a page for each slot."""
        parts = torch.zeros(len(slots)), slots, torch.arange(count), torch.tensor([0, count]), torch.ones(1)
        return [part.to(slots.device, torch.int32) for part in parts]


def flashinfer_steps(subject: Subject) -> list[Step]:
    ops = [node.op for node in subject.nodes if node.op not in _VIEWS]
    arrays = (subject.document["inputs"] | subject.document["outputs"]).values()
    if len({spec["dtype"] for spec in arrays} - {"int32", "int64"}) == 1:
        if len(ops) == len(subject.nodes) and ops in (["rmsnorm"], ["add", "rmsnorm"]):
            return [functools.partial(_rmsnorm if len(ops) == 1 else _add_rmsnorm, subject)]
        heads = Counter(gather=1, rmsnorm=2, rope=2, concat=1)
        if Counter(ops) in (heads, heads + Counter(scatter=2)):
            return [_Heads(subject)]
    raise NoFigure("this chain is not put to it")
