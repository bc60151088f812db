"""A run's history as a CSV file and a picture."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.files.outputs import claim_files
from rcnn_deploy.training.state import CURVES, LOG


def quality(row: Mapping[str, float]) -> float:
    """What picks the best epoch."""
    return row["box_ap"] + row.get("mask_ap", 0.0)


def describe_epoch(row: Mapping[str, float], epochs: float) -> str:
    loss = sum(value for name, value in row.items() if name.endswith("_loss"))
    mask = f"  mask AP {100 * row['mask_ap']:.1f}" if "mask_ap" in row else ""
    return (
        f"Epoch {row['epoch']:.0f}/{epochs:.0f}  loss {loss:.3f}  "
        f"box AP {100 * row['box_ap']:.1f}{mask}  {row['seconds']:.0f} s"
    )


def write_log(run: Path, history: Sequence[Mapping[str, float]]) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    claim_files(run, [LOG, CURVES], "training log")
    columns = list(history[0])
    with atomic_path(run / LOG) as partial, partial.open("w", newline="") as file:
        csv.writer(file).writerows(
            [columns, *([f"{row[c]:.6g}" for c in columns] for row in history)]
        )

    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = {"Training loss": "_loss", "Validation AP": "_ap"}
    for axes, (title, kind) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for column in (column for column in columns if kind in column):
            values = [row[column] * (100 if kind == "_ap" else 1) for row in history]
            axes.plot([row["epoch"] for row in history], values, ".-", label=column)
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    with atomic_path(run / CURVES) as partial:
        figure.savefig(partial, dpi=100)
