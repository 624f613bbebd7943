"""Times whole models in eager PyTorch, under torch.compile, and with normrun. From the root of the source tree:

PYTHONPATH=tools python -m models --json figures.json
"""

import argparse
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from . import report
from .worker import WAYS, Job, work
from .zoo import MODELS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS)[:6], help=f"of timm, or of {list(MODELS)}")
    parser.add_argument(
        "--ways",
        nargs="+",
        choices=WAYS,
        default=["float32", "inductor", "normrun"],
        help="distances are from the first; float32 is eager without autocast, and is not timed",
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only compares, at small sizes")
    parser.add_argument("--no-optimizer", action="store_true", help="a training step ends with its backward pass")
    parser.add_argument("--json", type=Path, help="writes the figures, with each kernel's time")
    parser.add_argument("--regions", type=Path, help="writes what the backend takes, as graph files, into this folder")
    parser.add_argument("--compile-limit", type=float, default=400, help="seconds that timing waits for all compiling")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    pairs = [(model, way) for model in dict.fromkeys(options.models) for way in dict.fromkeys(options.ways)]
    context = multiprocessing.get_context("spawn")
    figures: report.Figures = {}
    with context.Manager() as manager, ProcessPoolExecutor(len(pairs), context) as pool:
        settings = options.device, options.regions, not options.no_optimizer, options.compile_limit
        shared = manager.Lock(), manager.Barrier(len(pairs))
        jobs = [Job(model, way, *settings, *shared) for model, way in pairs]
        for (model, way), own in zip(pairs, pool.map(work, jobs), strict=True):
            figures.setdefault(model, {})[way] = own
    report.replace_arrays_by_distances(figures)
    print(report.table(figures))
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))
    failures = [(model, way) for model, way in pairs if "failure" in figures[model][way]]
    for model, way in failures:
        print(f"{model} {way} failed:\n{figures[model][way]['failure']}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
