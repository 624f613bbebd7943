"""How each library's arrays are read and made. PyTorch is used only if the caller has imported it."""

import abc
import functools
import importlib
import re
import sys
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._document import dtype_name
from ._storage import array_dtypes
from .errors import BadInput


class ArrayLayout(NamedTuple):
    shape: tuple[int, ...]
    #: In elements.
    strides: tuple[int, ...]
    dtype: str
    device: str
    is_writable: bool = True
    #: Its memory holds its values, aligned and in this machine's byte order. That of a checkpoint or a lazy negation
    #: may not.
    is_plain: bool = True


def _gpu_number(device: str) -> int:
    return int(device.removeprefix("cuda:")) if device.startswith("cuda:") else -1


class Library(abc.ABC):
    address: Callable[[Any], int]
    #: What they give tells one layout from another. Every call asks them of every input.
    probes: tuple[Callable[[Any], Hashable], ...]

    @abc.abstractmethod
    def layout(self, array: Any) -> ArrayLayout: ...

    @abc.abstractmethod
    def allocator(self, layout: ArrayLayout) -> Callable[[], Any]: ...

    def dtype_for(self, dtype: str) -> str:
        """That of a new array for a graph's dtype."""
        return array_dtypes(dtype)[0]

    def copied(self, array: Any) -> Any:
        """Plain, and with strides of 0 or more."""
        if (device := self.layout(array).device) != "cpu":
            raise BadInput(f"an array on {device} runs backwards or overlaps an updated one; pass a copy of it")
        return np.from_dlpack(array).copy()

    def stream_getter(self, device: str) -> Callable[[], int]:
        return int  # The default stream is 0.

    def finisher(self) -> Callable[[Any], Any] | None:
        """What turns an allocated result into one of the library's arrays."""
        return None

    def write_notifier(self) -> Callable[[Any], None] | None:
        """What tells the library that one of its arrays has been written into."""
        return None

    def readers(self) -> tuple[object, ...]:
        return self.address, *self.probes


class NumPy(Library):
    def __init__(self) -> None:
        self.address = lambda array: array.__array_interface__["data"][0]
        self.probes = (attrgetter("shape", "strides", "dtype", "flags.writeable"),)

    def layout(self, array: Any) -> ArrayLayout:
        strides = tuple(step // max(array.itemsize, 1) for step in array.strides)
        is_plain = array.flags.aligned and array.dtype.isnative
        return ArrayLayout(array.shape, strides, array.dtype.name, "cpu", array.flags.writeable, is_plain)

    def copied(self, array: Any) -> Any:
        return np.array(array, array.dtype.newbyteorder("="), order="C")

    def allocator(self, layout: ArrayLayout) -> Callable[[], Any]:
        dtype = self._dtype(layout.dtype)
        steps = [stride * dtype.itemsize for stride in layout.strides]
        span = dtype.itemsize + sum(max(size - 1, 0) * step for size, step in zip(layout.shape, steps, strict=True))
        cache_line = 64

        def allocate() -> Any:
            memory = np.empty(span + cache_line, np.uint8)
            return np.ndarray(layout.shape, dtype, memory, -self.address(memory) % cache_line, steps)

        return allocate

    @staticmethod
    def _dtype(name: str) -> np.dtype[Any]:
        try:
            if name.startswith(("bfloat", "float8")):
                importlib.import_module("ml_dtypes")
        except ImportError:
            raise BadInput(f"NumPy arrays of {name} need the ml_dtypes package") from None
        return np.dtype(name)


def torch_dtype(dtype: str) -> Any:
    """That of a new tensor for a graph's dtype. Before PyTorch 2.8, float4 too comes as bytes."""
    torch = sys.modules["torch"]
    names = [name for name in array_dtypes(dtype) if hasattr(torch, name)]
    if not names:
        raise BadInput(f"PyTorch {torch.__version__} has no {dtype}")
    return getattr(torch, names[-1])


class PyTorch(Library):
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        tensor = self._torch.Tensor
        self.address = tensor.data_ptr
        self.probes = attrgetter("shape"), tensor.stride, attrgetter("dtype"), attrgetter("device"), tensor.is_neg

    def readers(self) -> tuple[object, ...]:
        exchange = getattr(self._torch.Tensor, "__dlpack_c_exchange_api__", False)
        return (exchange, self._torch.Tensor.is_neg) if _core.is_exchange_interface(exchange) else super().readers()

    def layout(self, array: Any) -> ArrayLayout:
        # A tensor of zeros, as autograd makes them, has no memory.
        is_plain = array.data_ptr() % array.element_size() == 0 and not array.is_neg() and not array._is_zerotensor()
        return ArrayLayout(
            tuple(array.shape), array.stride(), dtype_name(array.dtype), str(array.device), True, is_plain
        )

    def dtype_for(self, dtype: str) -> str:
        return dtype_name(torch_dtype(dtype))

    def copied(self, array: Any) -> Any:
        if array._is_zerotensor():
            return self._torch.zeros(array.shape, dtype=array.dtype, device=array.device)
        return array.detach().clone()

    def allocator(self, layout: ArrayLayout) -> Callable[[], Any]:
        torch = self._torch
        dtype, device = getattr(torch, layout.dtype), torch.device(layout.device)
        # torch.compile's own way skips the dispatcher. It allocates on the current device.
        quick = getattr(torch._C._dynamo.guards, "_empty_strided_" + device.type, None)
        if quick and (device.type == "cpu" or torch.cuda.device_count() == 1):
            return functools.partial(quick, layout.shape, layout.strides, dtype)
        return functools.partial(torch.empty_strided, layout.shape, layout.strides, dtype=dtype, device=device)

    def stream_getter(self, device: str) -> Callable[[], int]:
        gpu = _gpu_number(device)
        if gpu < 0:
            return super().stream_getter(device)
        # The public way makes a Stream object, which takes longer than a launch.
        if quick := getattr(self._torch._C, "_cuda_getCurrentRawStream", None):
            return functools.partial(quick, gpu)
        return lambda: int(self._torch.cuda.current_stream(gpu).cuda_stream)

    def write_notifier(self) -> Callable[[Any], None]:
        notify: Callable[[Any], None] = self._torch.autograd.graph.increment_version
        return notify


class DLPack(Library):
    """Any other library. Its streams are unknown, so on a GPU a call waits for the device before and after."""

    def __init__(self, example: Any) -> None:
        has_namespace = hasattr(example, "__array_namespace__")
        module = (
            example.__array_namespace__()
            if has_namespace
            else sys.modules.get(type(example).__module__.partition(".")[0])
        )
        self._from_dlpack = getattr(module, "from_dlpack", lambda array: array)
        self.address = lambda array: _core.view(array)[0]
        self.probes = (self.layout,)

    def layout(self, array: Any) -> ArrayLayout:
        _, shape, strides, dtype, device, is_writable = _core.view(array)
        return ArrayLayout(tuple(shape), tuple(strides), dtype, device, is_writable)

    def allocator(self, layout: ArrayLayout) -> Callable[[], Any]:
        return lambda: _core.allocate(layout.shape, layout.strides, layout.dtype, _gpu_number(layout.device), b"")

    def finisher(self) -> Callable[[Any], Any]:
        return self._from_dlpack


def device_waiter(libraries: Iterable[Library], device: str) -> Callable[[], None] | None:
    """What waits for all of a GPU's work, if one of the libraries has streams that are unknown. Else None."""
    if _gpu_number(device) < 0 or not any(isinstance(library, DLPack) for library in libraries):
        return None
    return functools.partial(_core.synchronize, _gpu_number(device))


_LIBRARIES: dict[type, Library] = {}
#: By the type of an input: what gives its address, then its library's probes.
READERS: dict[type, tuple[object, ...]] = {}


def library_of(name: str, array: Any) -> Library:
    if type(array) not in _LIBRARIES:
        library: Library
        if isinstance(array, np.ndarray):
            library = NumPy()
        elif "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
            if type(array).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
                raise BadInput(
                    f'input "{name}": a {type(array).__name__} has no memory of its own for a plan to read; '
                    "use normrun.torch.Function"
                )
            library = PyTorch()
        elif hasattr(array, "__dlpack__"):
            library = DLPack(array)
        else:
            raise BadInput(
                f'input "{name}": expected a NumPy, PyTorch or other DLPack array, found {type(array).__name__}'
            )
        READERS[type(array)] = library.readers()
        _LIBRARIES[type(array)] = library
    return _LIBRARIES[type(array)]


def share_memory(first: Any, second: Any) -> bool:
    """Whether two arrays on one device have an element in common. Only their addresses are looked at."""

    def outline(array: Any) -> Any:
        library = library_of("", array)
        layout = library.layout(array)
        size = 1 if layout.dtype in ("bool", "float4_e2m1fn_x2") else int(re.findall(r"\d+", layout.dtype)[0]) // 8
        strides = tuple(stride * size for stride in layout.strides)
        keys = {
            "data": (library.address(array), True),
            "shape": layout.shape,
            "strides": strides,
            "typestr": f"|V{size}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=keys)) if all(layout.shape) else np.empty(0)

    return bool(np.shares_memory(outline(first), outline(second)))


def on_device(array: Any, device: str) -> Any:
    """A NumPy array is copied to a GPU; any other stays where it is."""
    if _gpu_number(device) < 0 or not isinstance(array, np.ndarray):
        return array
    plain = NumPy().copied(array)
    layout = NumPy().layout(plain)
    return _core.allocate(layout.shape, layout.strides, layout.dtype, _gpu_number(device), plain.tobytes())
