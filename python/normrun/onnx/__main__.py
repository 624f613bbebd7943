"""Writes an ONNX model as a graph file and a file of its weights, or its norm regions as corpus cases."""

import argparse
import sys
from pathlib import Path

import numpy as np

from .. import BadInput, Error, from_onnx
from ._builder import Array
from ._cases import write_cases
from ._saving import save


def named_shape(text: str) -> tuple[str, list[int | str]]:
    name, sizes = text.rsplit("=", 1)
    words = [word.strip() for word in sizes.strip("[]()").split(",")]
    if not all(word.isdecimal() or word.isidentifier() for word in filter(None, words)):
        raise argparse.ArgumentTypeError(f"expected sizes or names of symbols with commas between, found {sizes!r}")
    return name, [int(word) if word.isdecimal() else word for word in words if word]


def named_array(text: str) -> tuple[str, Array]:
    name, file = text.split("=", 1)
    try:
        return name, np.lib.format.open_memmap(file, "r")
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{file} cannot be read as a .npy file: {error}") from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m normrun.onnx", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", help="for the cases of --regions")
    parser.add_argument("--output", type=Path, help="the graph file (default: the model's name with .json)")
    parser.add_argument(
        "--weights", type=Path, help="for normrun run --input (default: the graph's name with .safetensors)"
    )
    parser.add_argument(
        "--shape", type=named_shape, action="append", default=[], metavar="NAME=SIZE,...", help="an input's shape"
    )
    parser.add_argument("--regions", action="store_true", help="cut out each distinct norm region as a corpus case")
    parser.add_argument(
        "--input",
        type=named_array,
        action="append",
        default=[],
        metavar="NAME=FILE.npy",
        help="for --regions to run on",
    )
    arguments = parser.parse_intermixed_args()
    if arguments.regions and (not arguments.folder or arguments.output or arguments.weights):
        parser.error("--regions takes a model and a folder, and neither --output nor --weights")
    if not arguments.regions and (arguments.folder or arguments.input):
        parser.error("a folder and --input go with --regions")
    return arguments


def write_graph(arguments: argparse.Namespace) -> str:
    graph = from_onnx(arguments.model, dict(arguments.shape))
    files = save(graph, arguments.model, arguments.output, arguments.weights)
    return f"wrote {' and '.join(map(str, files))}" + ("" if graph.weights else "; the model has no weights")


def main() -> int:
    arguments = parse_arguments()
    try:
        if arguments.regions:
            print(
                *write_cases(arguments.model, arguments.folder, dict(arguments.shape), dict(arguments.input)), sep="\n"
            )
        else:
            print(write_graph(arguments))
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadInput | NotADirectoryError) else 3
    return 0


if __name__ == "__main__":
    sys.exit(main())
