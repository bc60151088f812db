"""Where a checkpoint's name leads. A new framework or ready model is a branch here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rcnn_deploy.core.errors import InputError, require_extra

if TYPE_CHECKING:
    from rcnn_deploy.checkpoints.matterport import ImportedCheckpoint

_MATTERPORT = (".h5", ".hdf5")
_ADVICE = "Give a .keras or an .h5 file."


class Foreign(NamedTuple):
    """Another framework's checkpoint. Neither function needs TensorFlow."""

    read: Callable[[], ImportedCheckpoint]
    describe: Callable[[], dict[str, object]]  # what the file alone tells, as JSON values


def is_checkpoint(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (".keras", *_MATTERPORT)


def open_checkpoint(
    name: str | Path, config: str | Path | None, classes: str | Path | Sequence[str] | None
) -> Path | Foreign:
    """The path of one of ours, which only Keras can read, or the way to read any other."""
    path = Path(name)
    if not path.is_file():
        raise InputError(f"There is no checkpoint file at {path}. {_ADVICE}")
    if path.suffix.lower() in _MATTERPORT:
        require_extra("h5", "Reading an .h5", "h5py")
        from rcnn_deploy.checkpoints.matterport import describe_h5, read_matterport

        read = partial(read_matterport, path, _as_option(config), _as_option(classes))
        return Foreign(read, partial(describe_h5, path))
    if path.suffix != ".keras":
        raise InputError(f"{path} is not a checkpoint. {_ADVICE}")
    if config or classes:
        raise InputError(
            f"--config and --classes are for an .h5; {path} holds its own. To change a setting "
            "or rename the classes, use --set, as in --set class_names=cat,dog."
        )
    return path


def _as_option(value: str | Path | Sequence[str] | None) -> str | None:
    if value is None or isinstance(value, str | Path):
        return None if value is None else str(value)
    if any("," in name for name in value):
        raise InputError("A class name holds a comma. Give --classes a file with one name a line.")
    return ",".join(value)
