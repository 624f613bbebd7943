"""The two ways into Inductor: the torch.compile backend "normrun", and `enable`. Both add the same passes."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph

from ... import __version__
from ..._plan import has_process_group
from .. import _private
from .._private import EXACT_DIVISION, CustomGraphPass, compile_fx, inductor_config, list_mode_options
from .losses import compile_in_parts
from .quotients import make_decisive_quotients_exact
from .replace import Decision, prepare_joint, take_regions

_InferenceAwarePass = _private.inference_aware_pass()
Record = Callable[[list[Decision]], None]


@functools.cache
def _digest_of_sources() -> str:
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()


class _Pass(CustomGraphPass):
    """Takes the place of the program's own passes, and runs them first. `given` is None, a pass, or a list of them."""

    def __init__(self, given: Any, record: Record | None) -> None:
        passes = given if isinstance(given, list | tuple) else [given] if given else []
        # After `enable`, one of those given is already ours.
        self._earlier: list[Any] = [
            own for one in passes for own in (one._earlier if isinstance(one, _Pass) else [one])
        ]
        self._record = record

    def uuid(self) -> Any:
        """Names the pass in Inductor's caches. None turns them off."""
        earlier = [other.uuid() if isinstance(other, CustomGraphPass) else None for other in self._earlier]
        own = __version__, _digest_of_sources(), has_process_group()
        return None if self._record or not all(earlier) else (*own, *earlier)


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


def _with_passes(options: dict[str, Any], record: Record | None = None) -> dict[str, Any]:
    """Inductor's options with our passes added. An option that is not among them has its present value."""
    kinds = {"joint_custom_post_pass": _JointPass, "post_grad_custom_post_pass": _RegionPass}
    passes = {hook: kind(options.get(hook, getattr(inductor_config, hook)), record) for hook, kind in kinds.items()}
    # The pass may turn exact division on. As a part of the patch, that option is put back afterwards.
    return {EXACT_DIVISION: getattr(inductor_config, EXACT_DIVISION)} | options | passes


class Enabled:
    """What `enable` gives. Leaving its `with` block undoes it too."""

    def __init__(self) -> None:
        options = _with_passes({})
        self._before = {name: getattr(inductor_config, name) for name in options}
        for name, value in options.items():
            setattr(inductor_config, name, value)

    def undo(self) -> None:
        """Puts Inductor's options back. Code that was compiled meanwhile keeps its regions."""
        while self._before:
            setattr(inductor_config, *self._before.popitem())

    def __enter__(self) -> "Enabled":
        return self

    def __exit__(self, *failure: object) -> None:
        self.undo()


def enable() -> Enabled:
    """Puts normrun's pass into Inductor itself, for programs that name no backend, and for AOTInductor."""
    return Enabled()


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
        # Only a PyTorch whose `torch.compile` takes a name has this argument.
        named = {"compile_region_name": name} if name else {}
        passes = _with_passes(patches, self.record)
        return compile_in_parts(module, example_inputs, functools.partial(compile_fx, config_patches=passes, **named))

    def reset(self) -> None:
        """For `torch.compiler.reset`."""
        if torch.cuda.is_initialized():
            _private.reset_cudagraph_trees()


backend = Backend()
