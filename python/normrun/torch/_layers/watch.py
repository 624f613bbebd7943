"""Watches the values that a module's code reads from outside the module, since a trace holds them as constants.

These are globals, closures and class attributes, also in the functions that the code calls.
"""

import dis
import enum
import functools
import inspect
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import torch

from .._translation.writer import Unsupported

_PLAIN = type(None), bool, int, float, str, torch.dtype, torch.device, torch.memory_format, enum.Enum
#: Packages whose functions and constants are the same at every call.
_STABLE = "torch", "builtins", "math", "operator", "_operator", "typing"
_MISSING = object()


def is_plain(value: object) -> bool:
    """Whether the value cannot change without being replaced."""
    return all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)


def _is_stable(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _STABLE
    is_code = isinstance(value, FunctionType | BuiltinFunctionType | type)
    return is_code and str(value.__module__).partition(".")[0] in _STABLE


def _codes(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of its lambdas, comprehensions and inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _paths(code: CodeType) -> Iterator[tuple[bool, list[str]]]:
    """Each read such as `config.norm.epsilon`, and whether its first name is a global rather than a closure's."""
    path: list[str] = []
    is_global = False
    for instruction in dis.get_instructions(code):
        if path and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            if path:
                yield is_global, path
            is_global = instruction.opname == "LOAD_GLOBAL"
            path = [instruction.argval] if is_global or instruction.opname == "LOAD_DEREF" else []


class Watch:
    """Raises `Unsupported` if `forward` reads something whose changes it could not see, such as a dict."""

    def __init__(self, layer: type) -> None:
        self._layer = layer
        self._reads: list[tuple[Callable[[], object], object]] = []
        self._followed: set[FunctionType] = set()
        self._watch_class_attribute("forward")

    def has_changed(self) -> bool:
        for read, value in self._reads:
            now = read()
            if now is not value and not (type(now) is type(value) and is_plain(now) and now == value):
                return True
        return False

    def _note(self, read: Callable[[], object]) -> Any:
        self._reads.append((read, value := read()))
        return value

    def _watch_class_attribute(self, name: str) -> None:
        """Watches each class's own definition, since `super()` reaches those that are overridden."""
        owners = [owner for owner in self._layer.__mro__ if not _is_stable(owner)]
        if not name.startswith("__") and any(name in vars(owner) for owner in owners):
            for owner in owners:
                self._check(f"{owner.__name__}.{name}", self._note(functools.partial(vars(owner).get, name)))

    def _follow(self, function: FunctionType) -> None:
        self._followed.add(function)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        for default in defaults:
            self._check(f"a default of {function.__name__}", default)
        for code in _codes(function.__code__):
            for name in code.co_names:
                self._watch_class_attribute(name)
            for is_global, path in _paths(code):
                if is_global:
                    self._watch_path(functools.partial(function.__globals__.get, path[0], _MISSING), path)
                elif path[0] in cells:
                    self._watch_path(functools.partial(getattr, cells[path[0]], "cell_contents"), path)

    def _watch_path(self, read: Callable[[], object], path: list[str]) -> None:
        value = self._note(read)
        for name in path[1:]:
            if value is _MISSING or is_plain(value) or _is_stable(value):
                return
            if inspect.isroutine(member := getattr(value, name, None)) and not inspect.isfunction(member):
                # A method reads its object, as `options.get("epsilon")` does. A class has only its code.
                value = getattr(member, "__func__", None) if isinstance(value, type) else member
                break
            value = self._note(functools.partial(getattr, value, name, _MISSING))
        self._check(".".join(path), value)

    def _check(self, name: str, value: Any) -> None:
        if isinstance(value, staticmethod | classmethod | property):
            value = value.fget if isinstance(value, property) else value.__func__
        is_own_class = isinstance(value, type) and value in self._layer.__mro__
        if value is _MISSING or is_plain(value) or _is_stable(value) or is_own_class:
            return
        if not isinstance(value, FunctionType):
            raise Unsupported(f"it reads {name}, a {type(value).__name__}, which could change unseen")
        if value not in self._followed:
            self._follow(value)
