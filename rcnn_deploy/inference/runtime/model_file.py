"""`ModelFile`: an ONNX file's path or bytes, and whether they are still what was loaded."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.home import expand_home

# HDF5, zip, a pickle, and safetensors, whose JSON follows its length.
_CHECKPOINT_START = re.compile(rb'\x89HDF|PK\x03\x04|\x80[\x02-\x05]|.{4}\x00{4}\{"', re.DOTALL)


class ModelFile:
    """Making one refuses what is plainly not an ONNX file."""

    def __init__(self, model: str | os.PathLike[str] | bytes) -> None:
        if not isinstance(model, str | os.PathLike | bytes):
            raise InputError(
                f"A model is an ONNX file's path or bytes, not {type(model).__name__}."
            )
        self.name = "The model" if isinstance(model, bytes) else str(model)
        self.source = model if isinstance(model, bytes) else expand_home(Path(model)).absolute()
        if not (start := self._start()):
            raise InputError(f"{self.name} is empty. Copy or export it again.")
        if _CHECKPOINT_START.match(start):
            raise InputError(
                f"{self.name} is a checkpoint, not an ONNX file. Convert it with "
                "`rcnn-deploy export`."
            )
        self._loaded = self._size_and_time()

    @property
    def is_unchanged(self) -> bool:
        return self._size_and_time() == self._loaded

    def content(self) -> bytes:
        """The file as it was loaded."""
        if not self.is_unchanged:
            raise InputError(
                f"{self.name} has changed or gone since it was loaded. Load it again, or make the "
                "Predictor from the file's bytes."
            )
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()

    def _start(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source[:10]
        try:
            with self.source.open("rb") as file:
                return file.read(10)
        except OSError as error:
            raise InputError(f"Can't read the model {self.name}: {error.strerror}.") from None

    def _size_and_time(self) -> tuple[int, int] | None:
        if isinstance(self.source, Path):
            with suppress(OSError):
                status = self.source.stat()
                return status.st_size, status.st_mtime_ns
        return None
