"""Finding and opening a published model's weights."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.home import expand_home

WEIGHTS_FILE = "model.safetensors"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@contextmanager
def open_weights(source: str, setting: str, example: str) -> Iterator[Any]:
    """Open a Hugging Face repository, a folder that holds its weights, or a .safetensors file.

    For the messages, `setting` is the key that named it, and `example` a repository that would do.
    """
    from safetensors import SafetensorError, safe_open  # `inspect` plans without the extra.

    path = _locate(source, setting, example)
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is not a readable .safetensors file ({error}). "
            f"Download the model's {WEIGHTS_FILE} again."
        ) from None


def require_floats(source: str, file: Any, names: Iterable[str]) -> None:
    for name in names:
        if (kind := file.get_slice(name).get_dtype()) not in ("F16", "F32", "F64"):
            raise InputError(f"{source}: {name} is {kind}. Give float32 weights.")


def _locate(source: str, setting: str, example: str) -> Path:
    path = expand_home(Path(source))
    if path.is_file():
        return path
    if path.is_dir():
        if (path / WEIGHTS_FILE).is_file():
            return path / WEIGHTS_FILE
        others = [file for file in path.glob("*.safetensors") if not file.name.startswith(".")]
        if len(others) == 1:
            return others[0]
        raise InputError(
            f"{path} has no {WEIGHTS_FILE}. Put the model's there, or name the file itself."
        )
    if not _REPOSITORY.fullmatch(source) or path.suffix in (".safetensors", ".pth", ".bin"):
        raise InputError(
            f"There is no file or folder at {source}. Give a folder that holds {WEIGHTS_FILE}, "
            f"or a Hugging Face model such as {example}."
        )
    return _download(source, setting)


def _download(repository: str, setting: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE))
    # The hub's errors share no base with those of its HTTP and Xet clients.
    except Exception as error:
        raise InputError(
            f"{repository} is not a folder, and it could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Save https://huggingface.co/{repository}/resolve/main/"
            f"{WEIGHTS_FILE} into a folder, and set {setting} to it in a --settings file."
        ) from error
