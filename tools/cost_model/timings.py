"""The stored timings: one JSON record for each graph and GPU, with the graph itself and the trials of its tuning."""

import json
import lzma
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

Record: TypeAlias = dict[str, Any]

FOLDER = Path(__file__).parent / "timings"


def read(file: Path) -> list[Record]:
    with lzma.open(file, "rt") as lines:
        return [json.loads(line) for line in lines]


def append(file: Path, record: Record) -> None:
    with lzma.open(file, "at") as lines:
        lines.write(json.dumps(record, separators=(",", ":")) + "\n")


def merged(records: Iterable[Record]) -> list[Record]:
    """One record for each graph and GPU, in which a later timing of a trial replaces the earlier one."""
    by_key: dict[str, Record] = {}
    for record in records:
        known = by_key.setdefault(json.dumps([record["name"], record["target"]]), record | {"trials": []})
        trials = {
            json.dumps([trial["cuts"], trial["schedules"]]): trial for trial in known["trials"] + record["trials"]
        }
        known["trials"] = list(trials.values())
    return [by_key[key] for key in sorted(by_key)]


def write(file: Path, records: Iterable[Record]) -> None:
    file.write_bytes(lzma.compress("".join(json.dumps(one, separators=(",", ":")) + "\n" for one in records).encode()))


def family_of(record: Record) -> str:
    """The model that a graph was cut from, as in resnet50_bwd092, or else the first word of its name."""
    return re.split(r"_(?:fwd|bwd)\d" if re.search(r"_(?:fwd|bwd)\d", record["name"]) else "_", record["name"])[0]
