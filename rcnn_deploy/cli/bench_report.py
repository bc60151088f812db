"""Running a benchmark in the terminal, and printing what it measured."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from rcnn_deploy.benchmark.profiling.profile import Cost, Profile
from rcnn_deploy.benchmark.results import Report
from rcnn_deploy.benchmark.runs import BenchOptions, bench
from rcnn_deploy.cli.console import progress_bar, say, show_table, warn
from rcnn_deploy.core.errors import listing

_ROWS_SHOWN = 10


def bench_with_progress(
    models: Sequence[Path], images: Path | None, options: BenchOptions
) -> Report:
    bar = progress_bar()
    # Redrawn between passes only: a thread that redraws by the clock would be timed with them.
    bar.live.auto_refresh = False
    with bar:
        task = bar.add_task("Timing", total=None)
        return bench(
            models,
            images,
            options,
            lambda done, total: bar.update(task, completed=done, total=total, refresh=True),
        )


def show_bench(report: Report) -> None:
    several = len(report.results) > 1
    show_table(
        "Milliseconds for each image, from its file to pasted masks",
        ["model", "median", "p90", "p99", "images/s", *["speed"] * several],
        (
            [
                report.label(r),
                *map(_figure, (r.image_ms.median, r.image_ms.p90, r.image_ms.p99)),
                _figure(r.images_per_second),
                *[f"{r.speedup:.2f}×"] * several,
            ]
            for r in report.results
        ),
    )
    show_table(
        "Median milliseconds by phase",
        ["model", "decode", "graph", "paste", "objects/image"],
        (
            [
                report.label(r),
                *map(_figure, (r.decode_ms, r.graph_ms, r.paste_ms)),
                f"{r.detections_per_image:.1f}",
            ]
            for r in report.results
        ),
    )
    show_table(
        "In a process of its own",
        ["model", "load ms", "first run ms", "peak MB", "ran on"],
        (
            [
                report.label(r),
                *map(_figure, (r.load_ms, r.first_run_ms, r.peak_memory_mb)),
                f"{r.provider.removesuffix('ExecutionProvider')}, {r.precision}"
                + ", by replay" * bool(r.replayed_share),
            ]
            for r in report.results
        ),
    )
    for result in report.results:
        if result.profile:
            _show_profile(report.label(result), result.profile)
    say(f"Images: {report.images}. Rounds: {report.rounds}, after {report.warmup} to warm up.")
    say(str(report.machine))
    for caveat in dict.fromkeys(_caveats(report)):
        warn(caveat)


def _caveats(report: Report) -> Iterable[str]:
    for reason in report.skipped_images:
        yield f"Skipped: {reason}"
    if report.generated_images:
        yield (
            "These are generated images, in which a model may find nothing; its mask head and "
            "pasting then cost less than on photos. Give --images DIR for real figures."
        )
    for result in report.results:
        if not result.detections_per_image and not report.generated_images:
            yield f"{result.model} found no objects, so images that hold some will take longer."
        if result.fixed_shape:
            _, height, width = result.fixed_shape
            yield f"{result.model} has a fixed shape, so it ran on {width}×{height} copies."
        if (share := result.replayed_share) is not None and share < 1:
            yield f"{result.model} needed the plain graph in {1 - share:.0%} of the runs."
        if nodes := result.cpu_nodes:
            names = listing(nodes, _ROWS_SHOWN)
            yield f"{result.model} fell back to the CPU for {names}. --json lists them all."


def _show_profile(label: str, profile: Profile) -> None:
    total, peak = profile.total, profile.peak_gmac_per_second
    width = 5 if peak else 3

    def show(title: str, column: str, costs: Iterable[tuple[str, Cost]]) -> None:
        rows = []
        for name, cost in costs:
            gmac = cost.fp32_gmac + cost.int8_gmac
            work = [_figure(gmac), f"{cost.share_of_peak:.0%}"] if gmac else ["", ""]
            rows.append([name, _figure(cost.ms), f"{cost.share_of_time:.1%}", *work][:width])
        show_table(f"{label}: {title}", [column, "ms", "of time", "GMAC", "of peak"][:width], rows)

    show("by stage", "stage", [*profile.by_stage.items(), ("total", profile.total)])
    show("slowest operators", "operator", list(profile.by_operator.items())[:_ROWS_SHOWN])
    show("slowest nodes", "node", list(profile.slowest_nodes.items())[:_ROWS_SHOWN])
    if peak is None:
        say(
            "Each node ran alone here, and its time includes a launch, which replay saves. The "
            "stage called runtime is the nodes that onnxruntime adds.\n"
        )
        return
    say(
        f"Each image takes {_figure(total.fp32_gmac)} GMAC (billion multiply-adds) in fp32 and "
        f"{_figure(total.int8_gmac)} in int8. This machine's matrix multiply peaks at "
        f"{_figure(peak.fp32)} and {_figure(peak.int8)} GMAC/s, so the graph runs at "
        f"{total.share_of_peak:.0%} of peak. The stage called runtime is the nodes that "
        "onnxruntime adds, such as changes of layout.\n"
    )


def _figure(value: float) -> str:
    """About three significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2}f}"
