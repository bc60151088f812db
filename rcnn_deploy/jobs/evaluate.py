"""`evaluate`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Unpack

from pydantic import Field

from rcnn_deploy.checkpoints.opening import is_checkpoint
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.core.files.training_photos import record_path
from rcnn_deploy.core.pictures.channels import ChannelChoice, read_channels
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.core.progress import Progress, note, track
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.data.files.limits import MAX_OBJECTS
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, score
from rcnn_deploy.evaluation.errors.analysis import analyse
from rcnn_deploy.evaluation.errors.class_names import correct_spelling
from rcnn_deploy.evaluation.errors.comparison import MarkedModel, compare
from rcnn_deploy.evaluation.errors.verdict import objections
from rcnn_deploy.evaluation.marking import labelled_classes, mark, match_classes
from rcnn_deploy.evaluation.report.page import check_page, write_page
from rcnn_deploy.evaluation.result import EvaluateResult
from rcnn_deploy.evaluation.selection import Split, no_record, select
from rcnn_deploy.evaluation.wording import as_text
from rcnn_deploy.inference.tiles.choice import read_tile
from rcnn_deploy.jobs import calling
from rcnn_deploy.jobs.calling import AnyPath, Classes, Name, Pairs, Reading, job
from rcnn_deploy.jobs.datasets import load_dataset, read_class_map
from rcnn_deploy.jobs.models import open_models


@job
def evaluate(
    model: Name,
    data: AnyPath,
    *,
    report: AnyPath | None = None,
    against: Name | None = None,
    max_ap_loss: Annotated[float, Field(ge=0, le=100)] | None = None,
    split: Split = "unseen",
    class_map: Pairs = None,
    tile: str | int = "auto",
    channels: ChannelChoice = None,
    set: Pairs = None,
    config: Name | None = None,
    classes: Classes = None,
    device: str = "auto",
    json: AnyPath | None = None,
    progress: Progress = False,
    **reading: Unpack[Reading],
) -> EvaluateResult:
    """Measure COCO box and mask AP, and find what causes the errors.

    `model` and `against` are ONNX files or checkpoints, and a change is `model` minus `against`.
    The result holds AP from 0 to 1, and prints it out of 100. If `model` loses more than
    `max_ap_loss` points, this writes its reports and then raises `CheckFailedError`.
    """
    if max_ap_loss is not None and against is None:
        raise InputError("--max-ap-loss needs the model to compare with: give --against OLD.")
    json, report = calling.optional_path(json), calling.optional_path(report)
    _check_outputs(json, report, calling.files_among(model, against, data, config, classes))
    read_tile(tile)
    renames = read_class_map(class_map)
    models = [model] if against is None else [model, against]
    opened = open_models(models, (config, classes, set), device, tile, read_channels(channels))
    spec = opened[0][0].spec
    lost_masks = opened[-1][0].spec.masks and not (spec.masks or reading.get("boxes_only"))
    if not spec.masks:
        reading["boxes_only"] = True
    dataset = load_dataset(data, prefer="val", **reading)
    seen = frozenset[str]().union(*(info.training_photos for info, _ in opened))
    if seen and split == "unseen":
        dataset = dataset.with_digests()
    selections = [
        select(dataset, info.spec.class_names, seen, split, renames, with_strips=True)
        for info, _ in opened
    ]
    _check_counts(selections[0].judged)
    notes = list(dict.fromkeys(text for selection in selections for text in selection.notes))
    if split == "unseen":
        named = zip(_titles(models), models, opened, strict=True)
        notes += [_no_record(title, m) for title, m, (info, _) in named if not info.training_photos]
    note(*notes)
    # Neither model runs if the other is going to be refused.
    for (info, _), selection in zip(opened, selections, strict=True):
        match_classes(info.spec.class_names, labelled_classes(selection.judged))

    datasets, markings = [selection.judged for selection in selections], []
    for (_, predict), judged in zip(opened, datasets, strict=True):
        photos = [sample if sample.window else sample.path for sample in judged.samples]
        markings.append(mark(judged, track("Predicting", predict(photos), len(photos))))
    thresholds = [max(info.spec.score_threshold, LOW_SCORE_THRESHOLD) for info, _ in opened]
    marked = list(
        map(MarkedModel, _titles(models), thresholds, correct_spelling(datasets, markings))
    )
    result = EvaluateResult(
        **vars(score(marked[0].marking)),
        left_out=selections[0].left_out,
        max_detections=spec.max_detections,
        model_has_masks=spec.masks,
        errors=analyse(marked[0].marking, marked[0].threshold),
        comparison=None if against is None else compare(marked[0], marked[1], lost_masks),
        max_ap_loss=max_ap_loss,
    )
    if result.comparison and max_ap_loss is not None:
        result = replace(result, failures=tuple(objections(result.comparison, max_ap_loss)))
    if report:
        name = as_text(Path(data).resolve().name)
        write_page(report, result, marked, name, notes, Rendering.of(spec, channels))
        result = replace(result, report=as_text(report))
    if json:
        write_json(json, result.to_json())
    if failures := result.failures:
        note(*(block for block in result.blocks() if block not in failures))
        raise CheckFailedError(" ".join(failures))
    return result


def _check_counts(dataset: Dataset) -> None:
    """A map layer may have more, but scoring compares every label with every detection."""
    for sample in dataset.samples:
        if len(sample.objects) > MAX_OBJECTS:
            raise InputError(
                f"{sample.path} has {len(sample.objects):,} objects, and `evaluate` takes "
                f"{MAX_OBJECTS:,} an image. Cut the picture into several files."
            )


def _no_record(title: str, model: Name) -> str:
    record = None if is_checkpoint(model) else as_text(record_path(Path(model)).name)
    return no_record(title, record)


def _check_outputs(json: Path | None, report: Path | None, inputs: Sequence[AnyPath]) -> None:
    check_outputs(report=json, inputs=inputs)
    if report:
        check_page(report, inputs)
        if json and os.path.realpath(json) == os.path.realpath(report):
            raise InputError(f"--json and --report are both {json}. Give each its own file.")


def _titles(models: Sequence[Name]) -> list[str]:
    """As little of the paths as tells the models apart."""
    paths = [Path(model).absolute().parts for model in models]
    for depth in range(1, max(map(len, paths)) + 1):
        titles = [as_text(Path(*parts[-depth:])) for parts in paths]
        if len(set(titles)) == len(titles):
            return titles
    return [f"{as_text(parts[-1])} ({number})" for number, parts in enumerate(paths, start=1)]
