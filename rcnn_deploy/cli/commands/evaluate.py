"""`rcnn-deploy evaluate`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from rcnn_deploy.cli.checkpoints import H5_SUFFIXES, load_network
from rcnn_deploy.cli.console import progress_bar, say
from rcnn_deploy.cli.datasets import (
    ClassAttribute,
    DataFormat,
    LabelFrame,
    PlainBoxes,
    report_problems,
)
from rcnn_deploy.cli.judging import ClassMap, SplitOption, read_class_map
from rcnn_deploy.cli.options import (
    BoxesOnly,
    Classes,
    Config,
    Device,
    JsonFile,
    Overrides,
    SkipMissing,
)
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import InputError, SetupError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.data.options import ReadOptions

if TYPE_CHECKING:
    from rcnn_deploy.core.detections import Detections

    Predict = Callable[[Sequence[Path]], Iterator[Detections]]


def command(
    model: Annotated[Path, Argument(metavar="MODEL", help="An .onnx, .keras or .h5 file.")],
    data: Annotated[
        Path, Argument(metavar="DATA", help="Labelled images; their validation split, if any.")
    ],
    config: Config = None,
    classes: Classes = None,
    overrides: Overrides = None,
    boxes_only: BoxesOnly = False,
    skip_missing: SkipMissing = False,
    class_attribute: ClassAttribute = None,
    data_format: DataFormat = None,
    plain_boxes: PlainBoxes = None,
    label_frame: LabelFrame = None,
    device: Device = "auto",
    json_file: JsonFile = None,
    split: SplitOption = "unseen",
    class_map: ClassMap = None,
) -> None:
    """Measure COCO box and mask AP, overall and by class."""
    from rcnn_deploy.cli.scores_report import show_scores
    from rcnn_deploy.data.loading import load_dataset
    from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, average_precision
    from rcnn_deploy.evaluation.selection import select

    check_outputs(report=json_file, inputs=[model, data, config, classes])
    renames = read_class_map(class_map)
    if model.suffix.lower() in (".keras", *H5_SUFFIXES):
        info, predict = _open_checkpoint(model, config, classes, overrides, device)
    elif config or classes or overrides:
        raise InputError(
            f"--config, --classes and --set are for checkpoints; {model} has its settings built "
            "in. To change one, export again with --set."
        )
    else:
        info, predict = _open_onnx(model, device)
    spec = info.spec
    boxes_only = boxes_only or not spec.masks
    options = ReadOptions(
        boxes_only, skip_missing, class_attribute, data_format, plain_boxes, label_frame
    )
    dataset = load_dataset(data, options, prefer="val")
    report_problems(dataset)
    selection = select(dataset, spec.class_names, info.training_photos, split, renames)
    for note in selection.notes:
        say(note)
    dataset = selection.judged
    with progress_bar() as bar:
        found = predict([sample.path for sample in dataset.samples])
        scores = average_precision(
            dataset, bar.track(found, len(dataset), description="Predicting")
        )
    show_scores(scores, spec.max_detections)
    if scores.mask_ap is None:
        say(f"No mask AP: the {'labels were read as' if spec.masks else 'model finds'} boxes only.")
    if json_file:
        basis = {"score_threshold": LOW_SCORE_THRESHOLD, "left_out": selection.left_out}
        write_json(json_file, scores.to_json() | basis)


def _open_onnx(model: Path, device: str) -> tuple[ModelInfo, Predict]:
    from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD
    from rcnn_deploy.inference.predictor import Predictor

    predictor = Predictor(model, device, score_threshold=LOW_SCORE_THRESHOLD)
    return predictor.session.info, predictor.stream


def _open_checkpoint(
    model: Path, config: str | None, classes: str | None, overrides: list[str] | None, device: str
) -> tuple[ModelInfo, Predict]:
    from rcnn_deploy.core.images import load_image
    from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD

    kind, _, index = device.strip().lower().partition(":")
    if kind not in ("auto", "cpu", "cuda") or (
        index and not (kind == "cuda" and index.isdecimal())
    ):
        raise InputError(
            f"A checkpoint runs on --device auto, cpu, cuda or cuda:N, not {device!r}. "
            "TensorRT needs an exported file."
        )
    network = load_network(model, config, classes, overrides)
    import tensorflow as tf

    from rcnn_deploy.network.detector import KerasDetector

    if kind == "cuda" and int(index or 0) >= len(tf.config.list_logical_devices("GPU")):
        raise SetupError(
            f"TensorFlow can't use {device}. Install tensorflow[and-cuda] and an NVIDIA driver, "
            "or use --device cpu."
        )
    place = {"auto": None, "cpu": "/CPU:0", "cuda": f"/GPU:{int(index or 0)}"}[kind]
    detector = KerasDetector(network, LOW_SCORE_THRESHOLD)

    def predict(paths: Sequence[Path]) -> Iterator[Detections]:
        for path in paths:
            with tf.device(place):
                found = detector(load_image(path))
            yield found

    return ModelInfo(spec=network.spec, training_photos=network.training_photos), predict
