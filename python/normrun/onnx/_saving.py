"""Saves a converted model as a graph file and a file of weights, at no cost to other files of those names."""

import hashlib
import tempfile
from pathlib import Path

from .._graph import Graph
from ..errors import BadInput
from ._files import write_tensors


def save(graph: Graph, model: Path, output: Path | None, weights: Path | None) -> list[Path]:
    """Gives the files that it wrote. A file that is not named may replace only what an import has written."""
    graph_file = output or model.with_suffix(".json")
    weights_file = weights or graph_file.with_suffix(".safetensors")
    if len({file.resolve() for file in (model, graph_file, weights_file)}) < 3:
        raise BadInput("the model, --output and --weights must be three different files")
    earlier = _graph_in(graph_file)
    if not output and graph_file.exists() and earlier is None:
        raise BadInput(f"{graph_file}: it exists and is no graph file; name the graph's file with --output")
    if graph.weights:
        if not weights and weights_file.exists() and not _is_imported(weights_file, earlier, graph):
            raise BadInput(f"{weights_file}: it exists and may be a checkpoint; name the weights' file with --weights")
        write_tensors(weights_file, graph.weights)
        if weights_file.is_file():
            graph._json["doc"] = _note_on(weights_file)
    graph.save(graph_file)
    return [graph_file, weights_file] if graph.weights else [graph_file]


def _graph_in(file: Path) -> Graph | None:
    try:
        return Graph.load(file) if file.is_file() else None
    except BadInput:
        return None


def _note_on(weights: Path) -> str:
    """The graph's "doc", by which a later import tells that the weights are still those that this one wrote."""
    digest = hashlib.sha256()
    with weights.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return f"Imported from ONNX, with a file of weights whose SHA-256 is {digest.hexdigest()}."


def _is_imported(weights: Path, earlier: Graph | None, graph: Graph) -> bool:
    """Whether the file holds what the import of the `earlier` graph wrote, or what that of `graph` would."""
    note = _note_on(weights)
    if earlier is not None and earlier.to_dict().get("doc") == note:
        return True
    with tempfile.TemporaryDirectory(dir=weights.parent) as folder:
        write_tensors(trial := Path(folder, weights.name), graph.weights)
        return _note_on(trial) == note
