"""A graph under construction, as its JSON document."""

import copy
import json
import math
import operator
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from . import _core
from ._log import RelayedLog
from .errors import BadInput

Json: TypeAlias = dict[str, Any]
FilePath: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = Sequence[int | str]
#: A size, a symbol, {"round_up": size, "multiple": number}, or a list of such factors.
Stride: TypeAlias = int | str | Json | Sequence[int | str | Json]
Self = TypeVar("Self", bound="Document")


class Tensor:
    """A tensor of one graph. Its operators add nodes."""

    def __init__(self, graph: "Document", name: str) -> None:
        self._graph = graph
        self.name = name

    def __repr__(self) -> str:
        return f"Tensor({self.name!r})"

    def __add__(self, other: "Operand") -> "Tensor":
        return self._graph._apply("add", self, other)

    def __radd__(self, other: float) -> "Tensor":
        return self._graph._apply("add", other, self)

    def __sub__(self, other: "Operand") -> "Tensor":
        return self._graph._apply("sub", self, other)

    def __rsub__(self, other: float) -> "Tensor":
        return self._graph._apply("sub", other, self)

    def __mul__(self, other: "Operand") -> "Tensor":
        return self._graph._apply("mul", self, other)

    def __rmul__(self, other: float) -> "Tensor":
        return self._graph._apply("mul", other, self)

    def __truediv__(self, other: "Operand") -> "Tensor":
        return self._graph._apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Tensor":
        return self._graph._apply("div", other, self)

    def __floordiv__(self, other: "Operand") -> "Tensor":
        return self._graph._apply("floor_div", self, other)

    def __rfloordiv__(self, other: float) -> "Tensor":
        return self._graph._apply("floor_div", other, self)

    def __mod__(self, other: "Operand") -> "Tensor":
        return self._graph._apply("mod", self, other)

    def __rmod__(self, other: float) -> "Tensor":
        return self._graph._apply("mod", other, self)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return self._graph._apply("matmul", self, other)

    def __neg__(self) -> "Tensor":
        return self._graph._apply("neg", self)


Operand: TypeAlias = Tensor | float
Port: TypeAlias = Tensor | float | None


def dtype_name(dtype: object) -> str:
    """Takes a name, or a dtype of NumPy or PyTorch."""
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def _element_dtype(dtype: object) -> str:
    """PyTorch names float4 by the pair that fills a byte."""
    return dtype_name(dtype).removesuffix("_x2")


def _given(**keys: object) -> Json:
    return {key: value for key, value in keys.items() if value is not None}


def _sizes(shape: Shape | None) -> list[int | str] | None:
    return None if shape is None else [size if isinstance(size, str) else operator.index(size) for size in shape]


def _strides(strides: Sequence[Stride] | None) -> list[Any] | None:
    def spelled(stride: Any) -> Any:
        if isinstance(stride, list | tuple):
            return _strides(stride)
        return copy.deepcopy(stride) if isinstance(stride, str | dict) else operator.index(stride)

    return None if strides is None else [spelled(stride) for stride in strides]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r} is not a JSON value")


def _spelled(value: Any) -> Any:
    """JSON has no infinity and no NaN, so the graph format has its own spelling for them."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_spelled(element) for element in value]
    return {"number": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


class Document:
    """All of a graph but its ops."""

    def __init__(self) -> None:
        self._json: Json = {"version": 1, "inputs": {}, "nodes": [], "outputs": {}}
        self._source = "graph"
        self._tensors: dict[str, Tensor] = {}
        # Where each tensor's name stands in the first nodes, so that renaming it takes no search.
        self._mentions: defaultdict[str, list[tuple[Any, Any]]] = defaultdict(list)
        self._indexed_nodes = 0
        #: Arrays that a plan uses for the inputs of these names, unless a call gives others.
        self.weights: dict[str, Any] = {}

    @classmethod
    def load(cls: type[Self], file: FilePath) -> Self:
        """Takes a graph file, a plan file or the JSON of cuDNN's frontend."""
        with RelayedLog():
            return cls._from_core(_core.Graph.load(file), os.fspath(file))

    @classmethod
    def from_dict(cls: type[Self], document: Mapping[str, Any]) -> Self:
        graph = cls()
        graph._json = dict(document)
        with RelayedLog():
            return cls._from_core(graph._parsed(), graph._source)

    def to_dict(self) -> Json:
        return copy.deepcopy(self._json)

    def to_json(self) -> str:
        with RelayedLog():
            return self._parsed().to_json()

    def save(self, file: FilePath) -> None:
        with RelayedLog():
            self._parsed().save(file)

    def hash(self) -> str:
        with RelayedLog():
            return self._parsed().hash()

    def validate(self) -> None:
        with RelayedLog():
            self._parsed().validate()

    def define(self, name: str, value: str | float) -> None:
        """Gives one of the graph's "defines" another value."""
        with RelayedLog():
            parsed = self._parsed()
            parsed.define(name, str(value))
            self._json["defines"] = json.loads(parsed.to_json())["defines"]

    def expanded(self: Self) -> Self:
        """Returns a copy in which defines are replaced by their values, and calls by their nodes."""
        with RelayedLog():
            result = self._from_core(self._parsed().expanded(), self._source)
        result.weights = dict(self.weights)
        return result

    def grad(
        self: Self,
        of: str | Sequence[str],
        wrt: str | Sequence[str],
        *,
        backward_only: bool = False,
        optimizer: Literal["sgd", "adamw"] | None = None,
        learning_rate: float = 1e-3,
        weight_decay: float = 0,
        momentum: float = 0,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        clip_norm: float = math.inf,
    ) -> Self:
        """This graph with the gradients of the outputs `of` by the inputs `wrt`, as `normrun grad` writes it."""
        optimizers = [None, "sgd", "adamw"]
        if optimizer not in optimizers:
            raise BadInput(f'optimizer: expected "sgd" or "adamw", found {optimizer!r}')
        of, wrt = ([names] if isinstance(names, str) else list(names) for names in (of, wrt))
        numbers = [learning_rate, weight_decay, momentum, beta1, beta2, epsilon, clip_norm]
        with RelayedLog():
            derived = self._parsed().grad(of, wrt, backward_only, optimizers.index(optimizer), numbers)
            result = self._from_core(derived, self._source + " with gradients")
        result.weights = dict(self.weights)
        return result

    def symbol(self, name: str, default_size: int) -> str:
        """Returns the name, for use in shapes."""
        self._declare("symbols", name, default_size)
        return name

    def input(
        self,
        name: str,
        shape: Shape,
        dtype: object,
        *,
        layout: str | None = None,
        strides: Sequence[Stride] | None = None,
        uid: int | None = None,
        host: bool = False,
        value: object = None,
        init: Json | None = None,
    ) -> Tensor:
        keys = _given(
            layout=layout, strides=_strides(strides), uid=uid, host=host or None, value=_spelled(value), init=init
        )
        self._declare("inputs", name, {"shape": _sizes(shape), "dtype": _element_dtype(dtype), **keys})
        return self.tensor(name)

    def output(
        self,
        name: str,
        tensor: Tensor,
        dtype: object,
        *,
        shape: Shape | None = None,
        layout: str | None = None,
        strides: Sequence[Stride] | None = None,
        uid: int | None = None,
        updates: Tensor | None = None,
    ) -> None:
        """Makes a node's result an output of that name."""
        if any(self._name_of(tensor) in (self._json.get(key) or {}) for key in ("inputs", "intermediates", "outputs")):
            tensor = self._apply("identity", tensor)
        keys = _given(
            shape=_sizes(shape), layout=layout, strides=_strides(strides), uid=uid, updates=self._name_of(updates)
        )
        self._declare("outputs", name, {"dtype": _element_dtype(dtype), **keys})
        self._rename(tensor, name)

    def declare(self, tensor: Tensor, dtype: object) -> Tensor:
        """Rounds a node's result to `dtype` for all its readers."""
        self._declare("intermediates", self._name_of(tensor), {"dtype": _element_dtype(dtype)})
        return tensor

    def tensor(self, name: str) -> Tensor:
        """A tensor that the graph already has."""
        return self._tensors.setdefault(name, Tensor(self, name))

    def call(
        self,
        graph: "Document",
        inputs: Mapping[str, Operand],
        *,
        repeat: int | None = None,
        prefix: str | None = None,
        carry: Mapping[str, str] | None = None,
    ) -> dict[str, Tensor]:
        """Adds the nodes of `graph` as it is now. Its inputs that `inputs` does not name become inputs of this graph.

        Returns its outputs by name, except those that update such an input: they become outputs of this graph.
        """
        name = f"call_{len(self._json['nodes'])}"
        outputs = {
            port: f"{name}.{port}"
            for port, spec in graph.expanded()._json["outputs"].items()
            if spec.get("updates") in (None, *inputs)
        }
        ports = {port: self._name_of(operand) for port, operand in inputs.items()}
        keys = _given(repeat=repeat, prefix=prefix, carry=carry and dict(carry))
        self._declare("graphs", name, graph.to_dict())
        self._json["nodes"].append({"op": "call", "graph": name, "inputs": ports, "outputs": outputs, **keys})
        return {port: self.tensor(tensor) for port, tensor in outputs.items()}

    @classmethod
    def _from_core(cls: type[Self], parsed: _core.Graph, source: str) -> Self:
        graph = cls()
        graph._json, graph._source = json.loads(parsed.to_json()), source
        return graph

    def _text(self) -> str:
        try:
            return json.dumps(self._json, allow_nan=False, default=_plain)
        except (TypeError, ValueError) as error:
            raise BadInput(f"{self._source}: {error}") from None

    def _parsed(self) -> _core.Graph:
        return _core.Graph.parse(self._text(), self._source)

    def _rename(self, tensor: Tensor, name: str) -> None:
        for node in self._json["nodes"][self._indexed_nodes :]:
            for ports in node.get("inputs") or [], node.get("outputs") or []:
                for port in ports if isinstance(ports, dict) else range(len(ports)):
                    if isinstance(ports[port], str):
                        self._mentions[ports[port]].append((ports, port))
        self._indexed_nodes = len(self._json["nodes"])
        for ports, port in self._mentions.pop(tensor.name, []):
            ports[port] = name
            self._mentions[name].append((ports, port))
        self._tensors[name] = self._tensors.pop(tensor.name)
        tensor.name = name

    def _declare(self, section: str, name: str, value: object) -> None:
        entries = self._json[section] = self._json.get(section) or {}
        if name in entries:
            raise BadInput(f'{self._source}, {section}: duplicate name "{name}"')
        entries[name] = value

    def _name_of(self, port: Port) -> Any:
        if isinstance(port, Tensor) and port._graph is not self:
            raise BadInput(f'{self._source}: the tensor "{port.name}" belongs to another graph')
        if isinstance(port, tuple):
            raise BadInput(f"{self._source}: expected one tensor, found {port!r}; take one of the op's results")
        return port.name if isinstance(port, Tensor) else _spelled(port)

    def _node(self, op: str, inputs: Sequence[Port], outputs: Sequence[str | None], **attributes: object) -> list[Any]:
        """Takes ports in order, and gives a tensor for each output that is not None."""
        names = [port and f"{op}_{len(self._json['nodes'])}.{port}" for port in outputs]
        node = {"op": op, "inputs": [self._name_of(port) for port in inputs], "outputs": names}
        self._json["nodes"].append(node | {key: _spelled(value) for key, value in _given(**attributes).items()})
        return [name and self.tensor(name) for name in names]

    def _apply(self, op: str, *inputs: Port, **attributes: object) -> Tensor:
        result: Tensor = self._node(op, inputs, ["y"], **attributes)[0]
        return result
