"""What the commands that take DATA share: options, the list of problems, and `inspect`'s report.

Besides BoxesOnly and SkipMissing, such a command takes ClassAttribute, DataFormat, PlainBoxes and
LabelFrame, each defaulting to None, and passes them to the ReadOptions fields of the same names.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from rcnn_deploy.cli.console import progress_bar, say, show_table, warn
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs, claim_files
from rcnn_deploy.data.options import BoxRule, FormatName, ReadOptions
from rcnn_deploy.data.options import LabelFrame as FrameName

if TYPE_CHECKING:
    from rcnn_deploy.data.dataset import Dataset

LISTED_FILES = 20

ClassAttribute = Annotated[
    str | None,
    Option("--class-attribute", metavar="NAME|none", help="The VIA attribute that is the class."),
]
DataFormat = Annotated[
    FormatName | None,
    Option("--data-format", help="The labels to read, where a folder holds several kinds."),
]
PlainBoxes = Annotated[
    BoxRule | None,
    Option("--plain-boxes", help="For boxes among masks: fill them, or skip their images."),
]
LabelFrame = Annotated[
    FrameName | None,
    Option(
        "--label-frame",
        help="What the labels were drawn on: the upright image, the image before its EXIF "
        "rotation, or an image that was resized since.",
    ),
]


def report_problems(dataset: Dataset, limit: int = 3) -> None:
    """Print each kind of problem with its count and its first `limit` files."""
    for line in _problem_lines(dataset, limit):
        warn(line)


def inspect_data(path: Path, options: ReadOptions, json_file: Path | None) -> Dataset:
    """Print a dataset's counts, object sizes and problems. Missing images don't stop it.

    If no object is usable, raises after the problems are printed and the JSON is written.
    """
    from rcnn_deploy.data.labels.assemble import require_objects
    from rcnn_deploy.data.loading import survey_dataset
    from rcnn_deploy.data.summary import summarise

    check_outputs(report=json_file, inputs=[path])
    dataset, splits, *_ = survey_dataset(path, options)
    report = summarise(dataset, splits)
    if dataset.has_objects:
        _show_counts(path, dataset, report)
    for line in _problem_lines(dataset, LISTED_FILES):
        say(line)
    if not dataset.problems:
        say("No problems found.")
    if json_file is not None:
        write_json(json_file, report)
    elif any(len(problem.files) > LISTED_FILES for problem in dataset.problems):
        say("--json FILE lists every file.")
    require_objects(dataset, path)
    return dataset


def _problem_lines(dataset: Dataset, limit: int) -> Iterator[str]:
    for problem in dataset.problems:
        yield f"{problem.text} ({problem.count:,}):"
        for file, count in islice(problem.files.items(), limit):
            yield f"  {file}" + (f" ({count:,})" if count > 1 else "")
        if len(problem.files) > limit:
            yield f"  and {len(problem.files) - limit:,} more"


def _show_counts(path: Path, dataset: Dataset, report: dict[str, Any]) -> None:
    crowds = f" ({report['crowds']:,} of them crowds or difficult)" if report["crowds"] else ""
    say(
        f"{path}: {report['images']:,} images, {report['instances']:,} objects{crowds}, "
        f"{len(dataset.class_names):,} classes, {'masks' if dataset.has_masks else 'boxes only'}"
    )
    if len(report["splits"]) > 1:
        say("Splits: " + ", ".join(f"{name} {n:,}" for name, n in report["splits"].items()))
    show_table(
        "Classes",
        ["class", "objects", "images", "small", "medium", "large"],
        ([name, *counts.values()] for name, counts in report["by_class"].items()),
    )
    say("Small is a box under 32x32 pixels in area, and large is from 96x96.\n")
    show_table(
        "Sizes",
        ["", "least", "5%", "median", "95%", "most"],
        (
            [name.replace("_", " "), *(f"{value:,.0f}" for value in values.values())]
            for name, values in report["sizes"].items()
        ),
    )


def draw_labels(dataset: Dataset, out_folder: Path, limit: int) -> list[Path]:
    """Draw the labels of up to `limit` images, spread over the dataset. Returns the new files."""
    import numpy as np

    from rcnn_deploy.core.detections import Detections
    from rcnn_deploy.core.images import load_image, save_image
    from rcnn_deploy.inference.outputs.drawing import draw

    count = min(limit, len(dataset))
    chosen = [dataset.samples[index * len(dataset) // count] for index in range(count)]
    names = [*dataset.class_names, *(f"{name} (crowd)" for name in dataset.class_names)]
    written = [
        out_folder / f"labels_{number:03d}_{sample.path.stem[:60]}.jpg"
        for number, sample in enumerate(chosen, start=1)
    ]
    claim_files(out_folder, [path.name for path in written], "preview")
    with progress_bar() as bar:
        for sample, path in zip(bar.track(chosen, description="Drawing"), written, strict=True):
            objects, size = sample.instances, (sample.height, sample.width)
            masks = [rle for instance in objects if (rle := instance.rle(*size))]
            labels = Detections.from_labels(
                np.array([instance.box for instance in objects], np.float32).reshape(-1, 4),
                np.array([i.class_id + i.crowd * len(dataset.class_names) for i in objects], int),
                names,
                size,
                rle=masks if dataset.has_masks else None,
            )
            save_image(path, draw(load_image(sample.path), labels))
    return written
