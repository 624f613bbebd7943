"""Works out beforehand all that a plan's run on arrays of given layouts needs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core
from ._arrays import ArrayLayout, Library, library_of
from ._storage import Storage


class TensorSpec(NamedTuple):
    name: str
    is_input: bool
    dtype: str
    host: bool
    updates: str | None


def make_call(
    call: _core.PreparedCall,
    given: Mapping[str, Any],
    weights: Mapping[str, Any],
    outputs: Sequence[TensorSpec],
    storages: Mapping[str, Storage],
    library: Library,
    device: str,
    wait: Callable[[], None] | None,
) -> _core.Call:
    """`call` was prepared for `given` and then `weights`. Each run brings arrays like those of `given`.

    `library` makes the results and names the stream. `wait` is called before and after each run.
    """

    def result(spec: TensorSpec) -> "_core.Result":
        target = spec.updates or spec.name
        if target in given:
            own = library_of(target, given[target])
            return spec.name, target, own.address, own.write_notifier()
        if target in weights:
            own = library_of(target, weight := weights[target])
            return spec.name, lambda: weight, own.address, own.write_notifier()
        shape, strides = storages[target].array_geometry(*call.layout(target))
        layout = ArrayLayout(shape, strides, library.dtype_for(spec.dtype), device)
        return spec.name, library.allocator(layout), library.address, library.finisher()

    return _core.Call(
        call,
        [*given, *weights],
        [library_of(name, array).address(array) for name, array in weights.items()],
        [result(spec) for spec in outputs],
        library.allocator(ArrayLayout(((call.plan().workspace_bytes() + 7) // 8,), (1,), "int64", device)),
        library.address,
        library.stream_getter(device),
        wait,
    )
