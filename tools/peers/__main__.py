"""Times normrun beside a copy and its peers, after checking its results. From the root of the source tree:

PYTHONPATH=tools python -m peers --output docs/figures/gpu
"""

import argparse
import json
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import normrun
import torch

from . import report
from .batch import divide_batch
from .blocks import block_graphs
from .cliffs import cliff_graphs
from .subject import Json
from .worker import work


def load(file: Path, options: argparse.Namespace) -> Json:
    document = divide_batch(normrun.Graph.load(file).to_dict(), options.batch_divisor)
    for section in ("inputs", "intermediates", "outputs") if options.float32 else ():
        for spec in document.get(section, {}).values():
            spec["dtype"] = "bool" if spec["dtype"] == "bool" else "float32"
    return document


def files_in(paths: list[Path]) -> list[Path]:
    return [file for path in paths for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="*", type=Path, help="files or folders; default: graphs/bench")
    parser.add_argument(
        "--regions",
        nargs="+",
        type=Path,
        default=[],
        help="files or folders of graphs cut from models; default: graphs/regions",
    )
    parser.add_argument(
        "--batch-divisor", type=positive, help="default: 8 on a CPU, since the sizes are made for a GPU"
    )
    parser.add_argument(
        "--rounds", type=positive, help="each column is the least of so many; default: 3 on a CPU, 2 on a GPU"
    )
    parser.add_argument(
        "--workers", type=positive, help="processes that compile at once; default: 1 on a CPU, up to 12 on a GPU"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--peers", nargs="*", choices=list(report.COLUMNS), help="default: eager, compile, and cudnn or onednn"
    )
    parser.add_argument("--blocks", action="store_true", help="time the cookbook's blocks at the sizes of real models")
    parser.add_argument(
        "--cliffs", action="store_true", help="also time many sizes of batchnorm and layernorm, without peers"
    )
    parser.add_argument(
        "--output", type=Path, help="writes the table, the chart and the figures as OUTPUT.md, .svg and .json"
    )
    parser.add_argument("--float32", action="store_true", help="for processors on which oneDNN has no 16-bit norms")
    parser.add_argument("--program", default="build/normrun", help="times normrun on the CPU")
    options = parser.parse_args()
    if options.peers is None:
        options.peers = ["eager", "compile", "cudnn" if options.device == "cuda" else "onednn"]
    if not (options.graphs or options.regions or options.blocks):
        options.graphs, options.regions = [Path("graphs/bench")], [Path("graphs/regions")]
    on_cpu = options.device == "cpu"
    options.batch_divisor = options.batch_divisor or (8 if on_cpu else 1)
    options.rounds = options.rounds or (3 if on_cpu else 2)
    # Each worker may need 6 GB of the GPU's memory at once.
    options.workers = options.workers or (1 if on_cpu else min(os.cpu_count() or 1, 12))
    return options


def time_all(graphs: list[tuple[str, Json, list[str]]], options: argparse.Namespace) -> dict[str, dict[str, float]]:
    if not graphs:
        return {}
    workers = min(options.workers, len(graphs))
    context = multiprocessing.get_context("spawn")
    found = {}
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        shared = options, manager.Barrier(workers), manager.Lock()
        shares = [pool.submit(work, graphs[first::workers], *shared) for first in range(workers)]
        # A worker that fails breaks the barrier for the others, and its error is the one to show.
        for share in sorted(shares, key=lambda share: isinstance(share.exception(), threading.BrokenBarrierError)):
            found.update(share.result())
    return {name: found[name] for name, *_ in graphs if name in found}


def publish(figures: report.Figures, options: argparse.Namespace) -> None:
    machine = torch.cuda.get_device_name() if options.device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    text = f"Microseconds on {machine}, with PyTorch {torch.__version__}.\n\n{report.table(figures)}"
    print(text, flush=True)
    if options.output:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        options.output.with_suffix(".json").write_text(json.dumps(figures, indent=1))
        options.output.with_suffix(".md").write_text(text)
        report.draw_chart(figures, machine, options.output.with_suffix(".svg"))


def main() -> None:
    options = parse_options()
    graphs = [(file.stem, load(file, options), options.peers) for file in files_in(options.graphs)]
    graphs += [(*block, options.peers) for block in block_graphs(options.batch_divisor)] if options.blocks else []
    # A region is written in primitives, so only a compiler is a fair peer.
    compilers = [peer for peer in options.peers if peer == "compile"]
    graphs += [(f"regions/{file.stem}", load(file, options), compilers) for file in files_in(options.regions)]
    figures = time_all(graphs, options)
    publish(figures, options)
    # These come second, so that a run that is cut short still leaves the suite's figures.
    if cliffs := [(name, document, list[str]()) for name, document in cliff_graphs() if options.cliffs]:
        figures |= time_all(cliffs, options)
        publish(figures, options)
    if len(figures) < len(graphs) + len(cliffs):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
