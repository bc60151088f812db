"""`evaluate`."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from rcnn_deploy.checkpoints.opening import is_checkpoint
from rcnn_deploy.core.contract import Metadata, ModelInfo
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError, SetupError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.core.images import load_image
from rcnn_deploy.core.progress import Progress, note, track
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, score
from rcnn_deploy.evaluation.errors.analysis import analyse
from rcnn_deploy.evaluation.errors.comparison import Entrant, compare
from rcnn_deploy.evaluation.marking import labelled_classes, mark, match_classes
from rcnn_deploy.evaluation.report.page import check_page, write_page
from rcnn_deploy.evaluation.result import EvaluateResult
from rcnn_deploy.evaluation.selection import Split, select
from rcnn_deploy.evaluation.wording import as_text
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runtime.devices import CUDA, TENSORRT, parse_device
from rcnn_deploy.inference.tiles.choice import read_tile
from rcnn_deploy.inference.tiles.tiler import Tiler
from rcnn_deploy.jobs import calling
from rcnn_deploy.jobs.calling import AnyPath, Classes, Name, Pairs, Reading, job
from rcnn_deploy.jobs.datasets import load_dataset, read_class_map
from rcnn_deploy.jobs.networks import load_network

Opened = tuple[Metadata[Any], Callable[[Sequence[Path]], Iterator[Detections]]]


@job
def evaluate(
    model: Name,
    data: AnyPath,
    *,
    report: AnyPath | None = None,
    against: Name | None = None,
    split: Split = "unseen",
    class_map: Pairs = None,
    tile: str | int = "auto",
    set: Pairs = None,
    config: Name | None = None,
    classes: Classes = None,
    device: str = "auto",
    json: AnyPath | None = None,
    progress: Progress = False,
    **reading: Unpack[Reading],
) -> EvaluateResult:
    """Measure COCO box and mask AP, and find what causes the errors.

    `model` and `against` are ONNX files or checkpoints. The result holds AP from 0 to 1, and
    prints it out of 100.
    """
    json, report = calling.optional_path(json), calling.optional_path(report)
    _check_outputs(json, report, calling.files_among(model, against, data, config, classes))
    read_tile(tile)
    renames = read_class_map(class_map)
    models = [model] if against is None else [model, against]
    opened = _open(models, (config, classes, set), device, tile)
    spec = opened[0][0].spec
    if not spec.masks:
        reading["boxes_only"] = True
    dataset = load_dataset(data, prefer="val", **reading)
    seen = frozenset[str]().union(*(info.training_photos for info, _ in opened))
    if seen and split == "unseen":
        dataset = dataset.with_digests()
    selections = [select(dataset, i.spec.class_names, seen, split, renames) for i, _ in opened]
    notes = list(dict.fromkeys(text for selection in selections for text in selection.notes))
    note(*notes)
    # Neither model runs if the other is going to be refused.
    for (info, _), selection in zip(opened, selections, strict=True):
        match_classes(info.spec.class_names, labelled_classes(selection.judged))

    entrants = []
    for name, (info, predict), selection in zip(_titles(models), opened, selections, strict=True):
        paths = [sample.path for sample in selection.judged.samples]
        marking = mark(selection.judged, track("Predicting", predict(paths), len(paths)))
        entrants.append(Entrant(name, max(info.spec.score_threshold, LOW_SCORE_THRESHOLD), marking))
    result = EvaluateResult(
        **vars(score(entrants[0].marking)),
        left_out=selections[0].left_out,
        max_detections=spec.max_detections,
        model_has_masks=spec.masks,
        errors=analyse(entrants[0].marking, entrants[0].threshold),
        comparison=None if against is None else compare(*entrants),
    )
    if report:
        write_page(report, result, entrants, as_text(Path(data).resolve().name), notes)
        result = replace(result, report=as_text(report))
    if json:
        write_json(json, result.to_json())
    return result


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


def _open(
    models: Sequence[Name], options: tuple[Any, ...], device: str, tile: str | int
) -> list[Opened]:
    """`options`, which are `load_network`'s, go to the first checkpoint."""
    if any(options) and not any(map(is_checkpoint, models)):
        raise InputError(
            f"--config, --classes and --set are for checkpoints; {models[0]} has its settings "
            "built in. To change one, export again with --set."
        )
    opened = []
    for model in models:
        if is_checkpoint(model):
            opened.append(_in_keras(model, options, device, tile))
            options = ()
        else:
            predictor = Predictor(model, device, score_threshold=LOW_SCORE_THRESHOLD, tile=tile)
            opened.append((predictor.session.info, predictor.stream))
    return opened


def _in_keras(model: Name, options: tuple[Any, ...], device: str, tile: str | int) -> Opened:
    chosen = parse_device(device)
    if chosen and chosen.provider == TENSORRT:
        raise InputError(
            f"A checkpoint runs on --device auto, cpu, cuda or cuda:N, not {device!r}. "
            "TensorRT needs an exported file."
        )
    network = load_network(model, *options)
    import tensorflow as tf

    from rcnn_deploy.network.detector import KerasDetector

    place = "/CPU:0" if chosen else None
    if chosen and chosen.provider == CUDA:
        if chosen.index >= len(tf.config.list_logical_devices("GPU")):
            raise SetupError(
                f"TensorFlow can't use {device}. Install tensorflow[and-cuda] and an NVIDIA "
                "driver, or use --device cpu."
            )
        place = f"/GPU:{chosen.index}"
    detector, tiler = KerasDetector(network, LOW_SCORE_THRESHOLD), Tiler(network.spec, tile)

    def detect(images: Sequence[Any]) -> list[Detections]:
        with tf.device(place):
            return [detector(image) for image in images]

    def predict(paths: Sequence[Path]) -> Iterator[Detections]:
        return (tiler.run(load_image(path), detect) for path in paths)

    return ModelInfo(spec=network.spec, training_photos=network.training_photos), predict
