"""The torch.compile backend "normrun": Inductor, with a pass that gives the norms to normrun."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph

from .. import __version__
from . import _private
from ._pass import Decision, prepare_joint, take_regions
from ._private import EXACT_DIVISION, CustomGraphPass, compile_fx, inductor_config, list_mode_options
from ._quotients import make_decisive_quotients_exact

_InferenceAwarePass = _private.inference_aware_pass()
Record = Callable[[list[Decision]], None]


@functools.cache
def _digest_of_sources() -> str:
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()


class _Pass(CustomGraphPass):
    """Takes the place of the program's own passes, and runs them first. `given` is None, a pass, or a list of them."""

    def __init__(self, given: Any, record: Record | None) -> None:
        self._earlier = list(given) if isinstance(given, list | tuple) else [given] if given else []
        self._record = record

    def uuid(self) -> Any:
        """Names the pass in Inductor's caches. None turns them off."""
        earlier = [other.uuid() if isinstance(other, CustomGraphPass) else None for other in self._earlier]
        return None if self._record or not all(earlier) else (__version__, _digest_of_sources(), *earlier)


class _JointPass(_Pass):
    def __call__(self, graph: Graph) -> None:
        for other in self._earlier:
            other(graph)
        prepare_joint(graph)


class _RegionPass(_Pass, _InferenceAwarePass or CustomGraphPass):  # type: ignore[misc]
    def __call__(self, graph: Graph, is_inference: bool | None = None) -> None:
        is_inference = _private.is_tracing_inference() if is_inference is None else is_inference
        for other in self._earlier:
            is_aware = _InferenceAwarePass is not None and isinstance(other, _InferenceAwarePass)
            other(graph, is_inference=is_inference) if is_aware else other(graph)
        decisions = take_regions(graph, is_inference)
        make_decisive_quotients_exact(graph)
        if self._record:
            self._record(decisions)


# Not frozen, since Dynamo sets an attribute on a backend that it loads by name.
@dataclasses.dataclass(unsafe_hash=True)
class Backend:
    """`mode`, `options` and `name` are as for Inductor. Dynamo reuses compiled code among backends that are equal."""

    #: Is told what became of each graph.
    record: Record | None = None

    __name__ = compiler_name = "normrun"

    def __call__(
        self,
        module: torch.fx.GraphModule,
        example_inputs: Sequence[Any],
        mode: str | None = None,
        options: dict[str, Any] | None = None,
        name: str | None = None,
    ) -> Any:
        patches = dict(list_mode_options(mode)) if mode else {}
        patches |= {key.replace("-", "_"): value for key, value in (options or {}).items()}
        for hook, kind in ("joint_custom_post_pass", _JointPass), ("post_grad_custom_post_pass", _RegionPass):
            patches[hook] = kind(patches.get(hook, getattr(inductor_config, hook)), self.record)
        # The pass may turn this option on for its graph. As a patch, it is put back afterwards.
        patches.setdefault(EXACT_DIVISION, getattr(inductor_config, EXACT_DIVISION))
        # Only a PyTorch whose `torch.compile` takes a name has this argument.
        named = {"compile_region_name": name} if name else {}
        return compile_fx(module, example_inputs, config_patches=patches, **named)

    def reset(self) -> None:
        """For `torch.compiler.reset`."""
        if torch.cuda.is_initialized():
            _private.reset_cudagraph_trees()


backend = Backend()
