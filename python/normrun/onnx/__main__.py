"""Writes an ONNX model as a graph file and a file of its weights."""

import argparse
import sys
from pathlib import Path

from .. import BadInput, Error, _core, from_onnx


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m normrun.onnx", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--output", type=Path, help="the graph file (default: the model's name with .json)")
    parser.add_argument(
        "--weights", type=Path, help="for normrun run --input (default: the graph's name with .safetensors)"
    )
    arguments = parser.parse_args()
    output = arguments.output or arguments.model.with_suffix(".json")
    weights = arguments.weights or output.with_suffix(".safetensors")
    try:
        if len({file.resolve() for file in (arguments.model, output, weights)}) < 3:
            raise BadInput("the model, --output and --weights must be three different files")
        graph = from_onnx(arguments.model)
        if graph.weights:
            _core.write_tensors(
                weights,
                {name: (array.dtype.name, array.shape, array.tobytes()) for name, array in graph.weights.items()},
            )
        graph.save(output)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 3
    print(f"wrote {output}" + (f" and {weights}" if graph.weights else "; the model has no weights"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
