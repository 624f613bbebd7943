"""Works out beforehand all that a plan's run on arrays of given layouts needs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import _core
from ._arrays import ArrayLayout, Library, library_of


class TensorSpec(NamedTuple):
    name: str
    is_input: bool
    dtype: str
    host: bool
    updates: str | None


def make_call(
    plan: _core.Plan,
    symbols: Mapping[str, int],
    names: Sequence[str],
    weights: Mapping[str, Any],
    outputs: Sequence[TensorSpec],
    library: Library,
    device: str,
) -> _core.Call:
    """`names` are those of the inputs that each run brings, in its order. The plan keeps `weights` alive."""
    sizes = plan.output_layouts(symbols)
    layouts = [
        (spec.name, ArrayLayout(tuple(sizes[spec.name][0]), tuple(sizes[spec.name][1]), spec.dtype, device))
        for spec in outputs
        if spec.updates is None
    ]
    if plan.workspace_bytes():
        layouts.append(("workspace", ArrayLayout(((plan.workspace_bytes() + 7) // 8,), (1,), "int64", device)))
    updates = {spec.name: spec.updates for spec in outputs if spec.updates is not None}
    finish_array = library.finisher(device)

    def finish(results: dict[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
        if finish_array:
            results = {name: finish_array(array) for name, array in results.items()}
        for name, updated in updates.items():
            results[name] = array = inputs[updated] if updated in inputs else weights[updated]
            library_of(updated, array).note_written(array)
        return results

    addresses = {name: library_of(name, array).address(array) for name, array in weights.items()}
    allocators = [(name, library.allocator(layout)) for name, layout in layouts]
    return _core.Call(
        plan,
        symbols,
        names,
        addresses,
        allocators,
        library.address,
        library.stream_getter(device),
        finish if updates or finish_array else None,
    )
