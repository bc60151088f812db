"""`evaluate`."""

from collections.abc import Callable, Iterator, Sequence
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
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, average_precision
from rcnn_deploy.evaluation.result import EvaluateResult
from rcnn_deploy.evaluation.selection import Split, select
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.jobs import calling
from rcnn_deploy.jobs.calling import AnyPath, Classes, Name, Pairs, Reading, job
from rcnn_deploy.jobs.datasets import load_dataset, read_class_map
from rcnn_deploy.jobs.networks import load_network

Predict = Callable[[Sequence[Path]], Iterator[Detections]]


@job
def evaluate(
    model: Name,
    data: AnyPath,
    *,
    split: Split = "unseen",
    class_map: Pairs = None,
    set: Pairs = None,
    config: Name | None = None,
    classes: Classes = None,
    device: str = "auto",
    json: AnyPath | None = None,
    progress: Progress = False,
    **reading: Unpack[Reading],
) -> EvaluateResult:
    """Measure COCO box and mask AP, overall and by class.

    `model` is an ONNX file or a checkpoint. The result holds AP from 0 to 1, and prints it out
    of 100.
    """
    json = calling.optional_path(json)
    check_outputs(report=json, inputs=calling.files_among(model, data, config, classes))
    renames = read_class_map(class_map)
    if is_checkpoint(model):
        info, predict = _in_keras(model, config, classes, set, device)
    elif config or classes or set:
        raise InputError(
            f"--config, --classes and --set are for checkpoints; {model} has its settings built "
            "in. To change one, export again with --set."
        )
    else:
        predictor = Predictor(model, device, score_threshold=LOW_SCORE_THRESHOLD)
        info, predict = predictor.session.info, predictor.stream
    spec = info.spec
    if not spec.masks:
        reading["boxes_only"] = True
    dataset = load_dataset(data, prefer="val", **reading)
    selection = select(dataset, spec.class_names, info.training_photos, split, renames)
    note(*selection.notes)
    judged = selection.judged
    found = track("Predicting", predict([sample.path for sample in judged.samples]), len(judged))
    result = EvaluateResult(
        **vars(average_precision(judged, found)),
        left_out=selection.left_out,
        max_detections=spec.max_detections,
        model_has_masks=spec.masks,
    )
    if json:
        write_json(json, result.to_json())
    return result


def _in_keras(
    model: Name, config: Name | None, classes: Classes, overrides: Pairs, device: str
) -> tuple[Metadata[Any], Predict]:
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
