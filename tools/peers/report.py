"""Figures as a Markdown table and as a chart."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

#: Microseconds by graph and by column.
Figures: TypeAlias = Mapping[str, Mapping[str, float]]
PEERS = {
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "cudnn": "cuDNN",
    "onednn": "oneDNN",
    "flashinfer": "FlashInfer",
}
#: The products alone do not compute the graph, so they are never its fastest peer.
COLUMNS = PEERS | {"products": "Products alone"}


def _fastest_peer(row: Mapping[str, float]) -> float | None:
    return min((row[peer] for peer in PEERS if peer in row), default=None)


def _family(name: str) -> str:
    """What precedes the slash in "regions/qwen3_rmsnorm", or else the first word."""
    return name.partition("/" if "/" in name else "_")[0]


def table(figures: Figures) -> str:
    peers = [peer for peer in COLUMNS if any(peer in row for row in figures.values())]
    titles = [
        "Graph",
        "Copy",
        "normrun",
        *(COLUMNS[peer] for peer in peers),
        "normrun ÷ copy",
        "Fastest peer ÷ normrun",
    ]
    lines = ["| " + " | ".join(titles) + " |", "|---|" + "--:|" * (len(titles) - 1)]
    for family in dict.fromkeys(_family(name) for name in figures):
        over_copy, gains = [], []
        for name, row in figures.items():
            if _family(name) != family:
                continue
            fastest = _fastest_peer(row)
            over_copy.append(row["normrun"] / row["copy"])
            gains += [fastest / row["normrun"]] if fastest else []
            times = [
                f"{row[column]:.{2 if row[column] < 10 else 1}f}" if column in row else "-"
                for column in ("copy", "normrun", *peers)
            ]
            lines.append(
                f"| {name} | {' | '.join(times)} | {over_copy[-1]:.2f} | {f'{gains[-1]:.2f}' if fastest else '-'} |"
            )
        means = [f"**{statistics.geometric_mean(ratios):.2f}**" if ratios else "-" for ratios in (over_copy, gains)]
        lines.append(f"| **{family}, geometric mean** |" + " |" * (2 + len(peers)) + f" {' | '.join(means)} |")
    return "\n".join(lines) + "\n"


def draw_chart(figures: Figures, title: str, file: Path) -> None:
    rows = {name: row for name, row in figures.items() if name.startswith(("row_", "chan_"))}
    if not rows:
        return
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.2 * len(rows)), layout="tight")
    axes = figure.subplots()
    axes.barh(list(rows), [row["normrun"] / row["copy"] for row in rows.values()], color="#2a6fbb", label="normrun")
    for (peer, label), marker in zip(PEERS.items(), "xDos^", strict=True):
        if ratios := {name: row[peer] / row["copy"] for name, row in rows.items() if peer in row}:
            axes.plot(list(ratios.values()), list(ratios), marker, markersize=4, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xlim=(0, 4),
        ylim=(len(rows), -1),
        xlabel="time ÷ a copy of the same bytes (peers beyond 4 are off the chart)",
        title=title,
    )
    axes.tick_params(labelsize=7)
    axes.legend(fontsize=7, loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "normrun"}):
        figure.savefig(file, metadata={"Date": None})
