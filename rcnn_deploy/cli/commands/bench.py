"""`rcnn-deploy bench`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rcnn_deploy.cli.options import Device, JsonFile
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs


def command(
    models: Annotated[
        list[Path],
        Argument(metavar="MODEL...", help="ONNX files. Speeds are given relative to the first."),
    ],
    images: Annotated[
        Path | None, Option(metavar="DIR", help="Photos to run on; otherwise generated images.")
    ] = None,
    batch: Annotated[
        list[str] | None, Option(metavar="N,N...", help="Batch sizes to compare, such as 1,4,8.")
    ] = None,
    threads: Annotated[
        list[str] | None,
        Option(metavar="N,N...", help="Thread counts to compare; by default, every core."),
    ] = None,
    rounds: Annotated[int, Option(metavar="N", help="Timed runs of each model.")] = 30,
    warmup: Annotated[int, Option(metavar="N", help="Untimed runs before those.")] = 3,
    profile: Annotated[
        bool, Option("--profile", help="Show time by stage and operator, and the share of peak.")
    ] = False,
    chart: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the results as .png, .svg or .pdf.")
    ] = None,
    device: Device = "auto",
    json_file: JsonFile = None,
) -> None:
    """Time exported models side by side, from an image file to pasted masks."""
    from rcnn_deploy.benchmark.chart import check_chart, draw_chart
    from rcnn_deploy.benchmark.runs import BenchOptions
    from rcnn_deploy.benchmark.workload import list_images
    from rcnn_deploy.cli.bench_report import bench_with_progress, show_bench

    batches, thread_counts = _numbers("--batch", batch), _numbers("--threads", threads)
    options = BenchOptions(device, batches, thread_counts, rounds, warmup, profile)
    inputs = [*models, *(list_images(images) if images else ())]
    if chart:
        check_chart(chart)
    check_outputs(report=json_file, chart=chart, inputs=inputs)
    report = bench_with_progress(models, images, options)
    show_bench(report)
    if json_file:
        write_json(json_file, report.to_json())
    if chart:
        draw_chart(report, chart)
    if report.skipped_images:
        raise InputError(f"Images that could not be used: {len(report.skipped_images)}.")


def _numbers(option: str, given: list[str] | None) -> tuple[int, ...]:
    """Read `1,2,4`, `"1, 2, 4"` or the option given several times, without repeats."""
    text = " ".join(given or ())
    words = text.replace(",", " ").split()
    if (given and not words) or not all(re.fullmatch(r"[0-9]{1,9}", word) for word in words):
        raise InputError(f"{option} takes whole numbers, such as 1,2,4, not {text!r}.")
    return tuple(dict.fromkeys(int(word) for word in words))
