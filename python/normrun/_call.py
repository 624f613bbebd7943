"""A plan's run on arrays of given layouts. All that can be worked out beforehand is."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _core
from ._arrays import ArrayLayout, Library, library_of
from ._signature import TensorSpec, evaluate


class Call:
    def __init__(
        self,
        plan: _core.Plan,
        symbols: Mapping[str, int],
        names: Sequence[str],
        weights: Mapping[str, Any],
        outputs: Sequence[TensorSpec],
        library: Library,
        device: str,
    ) -> None:
        """`names` are those of the inputs that each run brings, in its order."""
        fresh = [spec for spec in outputs if spec.updates is None]
        self._executor_arguments = plan, symbols, [*names, *weights, *(spec.name for spec in fresh)]
        # A run takes one for itself, so that threads can share the call.
        self._executors = [_core.Executor(*self._executor_arguments)]
        self._weights = weights
        self._weight_addresses = [library_of(name, array).read(array)[1] for name, array in weights.items()]
        self._allocators = [
            (
                spec.name,
                library.allocator(
                    ArrayLayout(evaluate(spec.shape, symbols), evaluate(spec.strides, symbols), spec.dtype, device)
                ),
            )
            for spec in fresh
        ]
        words = (plan.workspace_bytes() + 7) // 8
        self._allocate_workspace = library.allocator(ArrayLayout((words,), (1,), "int64", device)) if words else None
        self._updates = [(spec.name, spec.updates) for spec in outputs if spec.updates is not None]
        self._address = library.address
        self._stream = library.stream_getter(device)
        self._finish = library.finisher(device)

    def run(self, values: list[float], inputs: Mapping[str, Any]) -> dict[str, Any]:
        """`values` has the address or the number of each input."""
        values += self._weight_addresses
        results = {}
        for name, allocate in self._allocators:
            results[name] = array = allocate()
            values.append(self._address(array))
        if self._allocate_workspace:
            workspace = self._allocate_workspace()
            values.append(self._address(workspace))
        try:
            executor = self._executors.pop()
        except IndexError:
            executor = _core.Executor(*self._executor_arguments)
        executor.run(values, self._stream())
        self._executors.append(executor)
        if self._finish:
            results = {name: self._finish(array) for name, array in results.items()}
        for name, updated in self._updates:
            results[name] = array = inputs[updated] if updated in inputs else self._weights[updated]
            library_of(updated, array).note_written(array)
        return results
