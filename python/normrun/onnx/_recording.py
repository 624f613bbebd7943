"""Runs a model in ONNX Runtime, and keeps the tensors between its nodes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from ..errors import BadInput, ResourceError
from ._builder import Array, dtype_of
from ._model import Model, Shapes

_DEFAULT_BATCH = 2
_DEFAULT_SIZE = 16


def draw_inputs(model: Model, shapes: Shapes, given: Mapping[str, Array]) -> dict[str, Array]:
    """Floats are normal, and integers 0 or 1, which any table has. A mask hides nothing."""
    all_shapes, sizes = model.input_shapes({**shapes, **{name: array.shape for name, array in given.items()}})
    random, inputs = np.random.default_rng(0), {}
    for name, declared in all_shapes.items():
        shape = [
            sizes.setdefault(size, _DEFAULT_SIZE if axis else _DEFAULT_BATCH) if isinstance(size, str) else size
            for axis, size in enumerate(declared)
        ]
        dtype = np.dtype(dtype_of(model.inputs[name].type.tensor_type.elem_type))
        if dtype.kind in "biu":
            drawn = np.ones(shape) if "mask" in name.lower() else random.integers(2, size=shape)
        else:
            drawn = random.normal(size=shape)
        inputs[name] = np.asarray(given.get(name, drawn), dtype)
    return inputs


def record(model: Model, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    try:
        import onnxruntime
    except ImportError:
        raise ResourceError("cutting out regions needs the onnxruntime package") from None
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model.proto)
    outputs = {output.name for output in exposed.graph.output}
    wanted = [name for name in names if name not in inputs]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Its errors come as exceptions too.
    folder = str(Path(model.source).absolute().parent)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    try:
        session = onnxruntime.InferenceSession(exposed.SerializeToString(), options, ["CPUExecutionProvider"])
        results = dict(zip(wanted, session.run(wanted, inputs), strict=False))
    except Exception as error:  # Its exceptions share no other base.
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())
        raise BadInput(f"{model.source}: ONNX Runtime cannot run it on {shapes}: {error}") from None
    return {**inputs, **{name: result for name, result in results.items() if isinstance(result, np.ndarray)}}
