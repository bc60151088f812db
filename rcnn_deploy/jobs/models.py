"""From an ONNX file or any checkpoint to its objects, the doubtful ones too."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from rcnn_deploy.checkpoints.opening import is_checkpoint
from rcnn_deploy.core.contract import Metadata, ModelInfo
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError, SetupError, install_hint
from rcnn_deploy.core.files.training_photos import read_record
from rcnn_deploy.core.pictures.channels import Channels
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering, View
from rcnn_deploy.core.progress import warn_once
from rcnn_deploy.data.dataset import Sample, open_sample
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runtime.devices import CUDA, TENSORRT, parse_device
from rcnn_deploy.inference.tiles.tiler import Tiler
from rcnn_deploy.jobs.calling import Name
from rcnn_deploy.jobs.networks import load_network

Photo = Path | Sample  # A sample is a window of its file.
Opened = tuple[Metadata[Any], Callable[[Sequence[Photo]], Iterator[Detections]]]


def open_models(
    models: Sequence[Name],
    options: tuple[Any, ...],
    device: str,
    tile: str | int,
    channels: Channels = (),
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
            opened.append(_in_keras(model, options, device, tile, channels))
            options = ()
        else:
            predictor = Predictor(
                model,
                device,
                None,
                LOW_SCORE_THRESHOLD,
                tile,
                capture_any_time=True,
                channels=channels,
            )
            info = with_training_photos(predictor.session.info, model)
            opened.append((info, partial(_in_onnx, predictor)))
    return opened


def _open(photo: Photo, rendering: Rendering) -> View:
    return (
        open_sample(photo, rendering) if isinstance(photo, Sample) else open_view(photo, rendering)
    )


def _in_onnx(predictor: Predictor, photos: Sequence[Photo]) -> Iterator[Detections]:
    for are_windows, group in groupby(photos, lambda photo: isinstance(photo, Sample)):
        if are_windows:
            yield from (predictor.batch([_open(photo, predictor.rendering)])[0] for photo in group)
        else:
            yield from _first_frames(predictor, [p for p in group if not isinstance(p, Sample)])


def _first_frames(predictor: Predictor, paths: Sequence[Path]) -> Iterator[Detections]:
    """One result for each path, as its labels are for one picture."""
    for found in predictor.stream(paths, max_frames=1):
        if found.frame is not None:
            warn_once("Labels belong to one picture, so only the first frame of a stack is used.")
        yield found


def with_training_photos(info: Metadata[Any], model: Name) -> Metadata[Any]:
    """An ONNX file's `info`, with the record that lies beside it if it holds none itself."""
    photos = info.training_photos or read_record(Path(model))
    return info.model_copy(update={"training_photos": photos})


def _in_keras(
    model: Name, options: tuple[Any, ...], device: str, tile: str | int, channels: Channels
) -> Opened:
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
                f"TensorFlow can't use {device}. Use --device cpu, or install an NVIDIA driver "
                f"and, in a new environment, the 'train-gpu' extra. {install_hint('train-gpu')}"
            )
        place = f"/GPU:{chosen.index}"
    detector, tiler = KerasDetector(network, LOW_SCORE_THRESHOLD), Tiler(network.spec, tile)

    def detect(images: Sequence[Any]) -> list[Detections]:
        with tf.device(place):
            return [detector(image) for image in images]

    def predict(photos: Sequence[Photo]) -> Iterator[Detections]:
        rendering = Rendering.of(network.spec, channels)
        return (tiler.run(_open(photo, rendering), detect) for photo in photos)

    return ModelInfo(spec=network.spec, training_photos=network.training_photos), predict
