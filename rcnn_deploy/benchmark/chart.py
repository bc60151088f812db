"""A picture of a benchmark: time for each image, by phase, beside peak memory."""

import warnings
from pathlib import Path

import numpy as np

from rcnn_deploy.benchmark.results import BenchResult
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.files.atomic import atomic_path

SUFFIXES = (".png", ".svg", ".pdf")
_PHASES = (("decode", "#e69f00"), ("graph", "#0072b2"), ("paste", "#009e73"))


def check_chart(path: Path) -> None:
    """Raise now, before any timing, if `draw_chart` could not write this kind of file."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"--chart takes a name that ends in {', '.join(SUFFIXES)}, not {path}.")
    require_extra("bench", "--chart", "matplotlib")


def draw_chart(report: BenchResult, path: Path) -> None:
    from matplotlib.figure import Figure

    results = report.results
    rows = np.arange(len(results))
    figure = Figure(figsize=(10, 1.8 + 0.4 * len(results)), layout="constrained")
    times, memory = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    ends = np.zeros(len(results))
    for phase, colour in _PHASES:
        lengths = [getattr(result, f"{phase}_ms") for result in results]
        times.barh(rows, lengths, 0.6, left=ends, color=colour, label=phase)
        ends = ends + lengths
    slow = [result.image_ms.p90 for result in results]
    times.plot(slow, rows, "|", color="black", markersize=12, label="p90")
    for row, result, end in zip(rows, results, np.maximum(ends, slow), strict=True):
        ratio = f", {result.speedup:.2f}×" if len(results) > 1 else ""
        times.text(end, row, f"  median {result.image_ms.median:,.1f}{ratio}", va="center")
    times.set_yticks(rows, [report.label(result) for result in results], parse_math=False)
    times.set(xlabel="median ms for each image", xlim=(0, 1.45 * max(*ends, *slow)))
    times.invert_yaxis()

    peaks = [result.peak_memory_mb for result in results]
    memory.bar_label(memory.barh(rows, peaks, 0.6, color="#999999"), fmt="{:,.0f}", padding=4)
    memory.set(xlabel="peak memory, MB", xlim=(0, 1.35 * max(peaks)))
    for axes in (times, memory):
        axes.spines[["top", "right"]].set_visible(False)
    machine = report.machine
    hardware = ", ".join([machine.cpu, f"{machine.usable_threads} threads", *machine.gpus])
    figure.suptitle(f"{results[0].provider}: {hardware}", parse_math=False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    with atomic_path(path) as partial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(partial, dpi=130)
