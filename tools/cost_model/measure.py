"""Times candidate schedules on this machine's GPU, and adds them to a file of timings."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import timings

#: Processes take turns on the GPU, and compile while they wait.
PROCESSES = 4
GRAPHS_PER_PROCESS = 3


def measure(files: list[Path], options: argparse.Namespace) -> None:
    deadline = time.monotonic() + options.minutes * 60
    threads = max((os.cpu_count() or 1) * 5 // 4 // PROCESSES, 1)
    lock = threading.Lock()

    def tune(batch: list[Path]) -> None:
        if time.monotonic() > deadline:
            return
        flags = ["--device=cuda", "--json", f"--candidates={options.candidates}", f"--threads={threads}"]
        result = subprocess.run([options.program, "tune", *batch, *flags], capture_output=True, text=True)
        print(result.stderr, end="", file=sys.stderr)
        for file, report in zip(batch, map(json.loads, result.stdout.splitlines()), strict=False):
            trials = [trial | {"median_us": round(trial["median_us"], 2)} for trial in report["trials"]]
            record = {"name": file.stem, "target": report["target"], "graph": json.loads(file.read_text())}
            with lock:
                timings.append(options.output, record | {"trials": trials})
                print(f"{file.stem:50}{report['default']['median_us']:9.1f}{report['tuned']['median_us']:9.1f}")

    with ThreadPoolExecutor(PROCESSES) as pool:
        list(pool.map(tune, [files[at : at + GRAPHS_PER_PROCESS] for at in range(0, len(files), GRAPHS_PER_PROCESS)]))
    timings.write(options.output, timings.merged(timings.read(options.output)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", type=Path)
    parser.add_argument("--stored", action="store_true", help="also the graphs of the stored timings")
    parser.add_argument("--output", type=Path, required=True, help="such as tools/cost_model/timings/sm_100.jsonl.xz")
    parser.add_argument("--program", default="build/normrun")
    parser.add_argument("--candidates", type=int, default=24, help="schedules for each large kernel")
    parser.add_argument("--minutes", type=float, default=60, help="starts no further graph after this long")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for file in timings.FOLDER.glob("*.xz") if options.stored else []:
            for record in timings.read(file):
                Path(folder, record["name"] + ".json").write_text(json.dumps(record["graph"]))
        measure(options.graphs + sorted(Path(folder).iterdir()), options)


if __name__ == "__main__":
    main()
