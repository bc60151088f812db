"""A folder that holds all that the GPU comparison needs, so that it runs with no TensorFlow.

val/                  the pedestrian validation photos and their labels
SIZE.keras.npz        what Keras finds in the first photos of that size
SIZE.PRECISION.onnx   each file without its large weights
weights.npz           those weights, once, in float32
"""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from benchmarks.harness.photos import Photo, labelled_photos, mosaics
from benchmarks.harness.systems import (
    CHECKPOINT,
    CLASSES,
    CONFIG,
    PEDESTRIANS,
    SIDES,
    Files,
    require_test_data,
)
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path, write_bytes
from rcnn_deploy.core.files.folders import find_images
from rcnn_deploy.jobs.networks import load_network
from rcnn_deploy.jobs.tensorflow_start import start_tensorflow

PRECISIONS = ("fp32", "fp16")
PARITY_PHOTOS = 3
CALIBRATION_PHOTOS = 8
_LARGE_BYTES = 4096


def prepare(folder: Path, sizes: Sequence[str], files: Files) -> None:
    require_test_data()
    shutil.copytree(
        PEDESTRIANS / "val", folder / "val", copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    (folder / "val").chmod(0o755)
    calibration = files.work / "calibration"
    for photo in find_images(PEDESTRIANS / "train")[:CALIBRATION_PHOTOS]:
        write_bytes(calibration / photo.name, photo.read_bytes())
    fp16 = ["--precision", "fp16", "--images", calibration]
    weights: dict[str, np.ndarray] = {}
    for size in sizes:
        for precision, name, options in (
            ("fp32", "cuda", ["--target", "cuda"]),
            ("fp16", "fp16", fp16),
        ):
            model = onnx.load(files.export(name, options, *SIDES[size]))
            take_weights(model, weights)
            write_bytes(folder / f"{size}.{precision}.onnx", model.SerializeToString())
        _store_keras_results(folder, size)
    with atomic_path(folder / "weights.npz") as partial:
        np.savez(partial, **weights)


def take_weights(model: onnx.ModelProto, weights: dict[str, np.ndarray]) -> None:
    """Move large weights into `weights`. A float16 one is its float32 twin, rounded."""
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) < _LARGE_BYTES:
            continue
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                key = hashlib.sha256(values.astype(np.float16).tobytes()).hexdigest()
            kept = weights.setdefault(key, values.ravel())
            if np.array_equal(kept.astype(values.dtype), values.ravel()):
                tensor.ClearField("raw_data")
                tensor.doc_string = key


def read_model(folder: Path, size: str, precision: str) -> bytes:
    """The exported file, byte for byte."""
    path = folder / f"{size}.{precision}.onnx"
    if not (path.is_file() and (folder / "weights.npz").is_file()):
        raise InputError(f"{folder} lacks {path.name} or its weights. Write it with --prepare.")
    model = onnx.load_model_from_string(path.read_bytes())
    with np.load(folder / "weights.npz") as weights:
        for tensor in model.graph.initializer:
            if tensor.doc_string in weights:
                dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
                tensor.raw_data = weights[tensor.doc_string].astype(dtype).tobytes()
                tensor.ClearField("doc_string")
    return model.SerializeToString()


def read_photos(folder: Path, size: str) -> list[Photo]:
    photos = labelled_photos(folder / "val")
    return photos if size == "own" else mosaics(photos)


def _store_keras_results(folder: Path, size: str) -> None:
    start_tensorflow()
    import tensorflow as tf

    from rcnn_deploy.network.detector import KerasDetector

    sides = [
        f"{key}={side}" for key, side in zip(("short_side", "long_side"), SIDES[size], strict=True)
    ]
    detector = KerasDetector(load_network(CHECKPOINT, str(CONFIG), ",".join(CLASSES), sides))
    arrays = {}
    with tf.device("/cpu:0"):
        for index, photo in enumerate(read_photos(folder, size)[:PARITY_PHOTOS]):
            # The pixels too: another machine's JPEG decoder may differ by a grey level.
            results = detector.run(photo.pixels[None]) | {"images": photo.pixels[None]}
            arrays |= {f"{index}/{name}": values for name, values in results.items()}
    with atomic_path(folder / f"{size}.keras.npz") as partial:
        np.savez_compressed(partial, **arrays)


def read_keras_results(folder: Path, size: str) -> list[dict[str, np.ndarray]]:
    results: dict[str, dict[str, np.ndarray]] = {}
    with np.load(folder / f"{size}.keras.npz") as arrays:
        for key, values in arrays.items():
            index, _, name = key.partition("/")
            results.setdefault(index, {})[name] = values
    return list(results.values())
