"""Where a checkpoint's name leads. A new kind of file is a row in `_READERS`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rcnn_deploy.checkpoints import zoo
from rcnn_deploy.checkpoints.imported import ImportedCheckpoint
from rcnn_deploy.checkpoints.settings import Setting
from rcnn_deploy.checkpoints.tensor_files import is_tensor_file, read_tensors
from rcnn_deploy.core.errors import InputError, listing, require_extra
from rcnn_deploy.core.progress import count, note, warn

# The frameworks' own 0.05 is for measuring AP, and would fill a picture with false objects.
READY_SCORE_THRESHOLD = 0.5
_MATTERPORT = (".h5", ".hdf5")
_ADVICE = (
    "Give a .keras, a Matterport .h5, a .pth, .pkl or .safetensors of torchvision, Detectron2 or "
    "MMDetection, or a ready model's name, such as coco."
)


class Foreign(NamedTuple):
    """Another framework's checkpoint. Neither function needs TensorFlow."""

    read: Callable[[], ImportedCheckpoint]
    describe: Callable[[], dict[str, object]]  # what the file alone tells, as JSON values
    needs_config: bool = True


def _open_keras(path: Path, config: str | None, classes: str | None) -> Path:
    if config or classes:
        raise InputError(
            f"--config and --classes are for another framework's checkpoint; {path} holds its own. "
            "To change a setting or rename the classes, use --set, as in --set class_names=cat,dog."
        )
    return path


def _open_h5(path: Path, config: str | None, classes: str | None) -> Foreign:
    require_extra("h5", "Reading an .h5", "h5py")
    from rcnn_deploy.checkpoints.matterport import describe_h5, read_matterport

    return Foreign(partial(read_matterport, path, config, classes), partial(describe_h5, path))


def _open_state_dict(
    path: Path, config: str | None, classes: str | None, ready: zoo.ReadyModel | None = None
) -> Foreign:
    # The jobs that only refuse a checkpoint shouldn't wait for the importers to load.
    from rcnn_deploy.checkpoints.frameworks import reader_for

    file = read_tensors(path)
    model = reader_for(file, ready)
    if file.passed_over:
        others = listing(place or "no key" for place in file.passed_over)
        warn(f"Using the weights under {file.place or 'no key'}, and not those under {others}.")
    if model.beside:
        warn(
            f"Left out what is beside the model: {listing(model.beside)}. If your own code uses "
            "that before or after the model when it predicts, do the same around the exported file."
        )

    def read() -> ImportedCheckpoint:
        imported = model.read(config, classes)
        return _with_ready_threshold(imported, model.score_threshold) if ready else imported

    unused = sum(key.endswith(".num_batches_tracked") for key in file.tensors)
    facts = {"format": model.name, **model.layers.describe(), "training_only_tensors": unused}
    return Foreign(read, facts.copy, model.needs_config)


def _with_ready_threshold(imported: ImportedCheckpoint, name: str) -> ImportedCheckpoint:
    if any(each.name == name and each.origin == "config" for each in imported.settings):
        return imported
    ours = Setting(name, READY_SCORE_THRESHOLD, "rcnn-deploy")
    settings = [ours if each.name == name else each for each in imported.settings]
    spec = imported.spec.replace(score_threshold=ours.value)
    return replace(imported, spec=spec, settings=settings)


# How each kind of file is known, and how it is opened. The first that knows a file takes it.
_READERS = (
    (lambda path: path.suffix == ".keras", _open_keras),
    (lambda path: path.suffix.lower() in _MATTERPORT, _open_h5),
    (is_tensor_file, _open_state_dict),
)


def is_checkpoint(name: str | Path) -> bool:
    path = Path(name)
    if path.suffix.lower() in (".keras", *_MATTERPORT) or zoo.ready_model(str(name)):
        return True
    return os.path.isfile(path) and is_tensor_file(path)  # noqa: PTH113 (pathlib may raise)


def refuse_checkpoint(name: str | Path) -> None:
    """For the jobs that run only ONNX files."""
    if is_checkpoint(name):
        raise InputError(
            f"{name} is a checkpoint, not an ONNX file. Convert it with "
            f"`rcnn-deploy export {name} -o model.onnx`."
        )


def open_checkpoint(
    name: str | Path, config: str | Path | None, classes: str | Path | Sequence[str] | None
) -> Path | Foreign:
    """The path of one of ours, which only Keras can read, or the way to read any other."""
    path, options = Path(name), (None if config is None else str(config), _as_text(classes))
    if ready := zoo.ready_model(str(name)):
        return _open_state_dict(_fetch(ready), *options, ready)
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"There is no checkpoint file at {path}. {_ADVICE}")
    for knows, open_file in _READERS:
        if knows(path):
            return open_file(path, *options)
    raise InputError(f"{path} is not a checkpoint. {_ADVICE}")


def _fetch(model: zoo.ReadyModel) -> Path:
    note(f"{model.name}: {model.licence}")
    if not model.path.exists():
        note(f"Downloading {model.url} to {model.path.parent}")
    return zoo.fetch(
        model, lambda done, total: count("Downloading, kB", done // 1000, total and total // 1000)
    )


def _as_text(classes: str | Path | Sequence[str] | None) -> str | None:
    """As the command line would give them, in a form that keeps a file a file and names names."""
    if classes is None or isinstance(classes, str):
        return classes
    if isinstance(classes, Path):
        return str(classes.absolute())
    if any("," in name for name in classes):
        raise InputError("A class name holds a comma. Give --classes a file with one name a line.")
    return ",".join(classes) + ","
