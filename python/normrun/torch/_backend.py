"""The torch.compile backend "normrun": Inductor, with a pass that gives the norms to normrun."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass

from .. import __version__
from ._pass import Decision, prepare_joint, take_regions


class _Pass(CustomGraphPass):
    """Runs `work` after `earlier`, the program's own pass if it has one."""

    def __init__(self, earlier: Any, work: Callable[[torch.fx.Graph], object], is_cached: bool) -> None:
        self._earlier, self._work, self._is_cached = earlier, work, is_cached

    def __call__(self, graph: torch.fx.Graph) -> None:
        if self._earlier:
            self._earlier(graph)
        self._work(graph)

    def uuid(self) -> Any:
        """Names the pass in Inductor's caches. None turns them off."""
        earlier = self._earlier.uuid() if isinstance(self._earlier, CustomGraphPass) else None
        if not self._is_cached or (self._earlier and earlier is None):
            return None
        sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
        return __version__, hashlib.sha256(sources).hexdigest(), earlier


class Backend:
    """`mode` and `options` are Inductor's. `record` is told what became of each graph."""

    __name__ = compiler_name = "normrun"

    def __init__(self, record: Callable[[list[Decision]], None] | None = None) -> None:
        self._record = record

    def __call__(
        self,
        module: torch.fx.GraphModule,
        example_inputs: Sequence[Any],
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Any:
        patches = dict(torch._inductor.list_mode_options(mode)) if mode else {}
        patches |= {name.replace("-", "_"): value for name, value in (options or {}).items()}
        record = self._record
        take = (lambda graph: record(take_regions(graph))) if record else take_regions
        for hook, work in ("joint_custom_post_pass", prepare_joint), ("post_grad_custom_post_pass", take):
            patches[hook] = _Pass(patches.get(hook, getattr(torch._inductor.config, hook)), work, record is None)
        return compile_fx(module, example_inputs, config_patches=patches)

    def reset(self) -> None:
        """For `torch.compiler.reset`."""
        if torch.cuda.is_initialized():
            from torch._inductor.cudagraph_trees import reset_cudagraph_trees

            reset_cudagraph_trees()


backend = Backend()
