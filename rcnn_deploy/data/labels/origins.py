"""Where a label stands in its file, so that a person can find it there and correct it."""

from pathlib import Path
from typing import NamedTuple, Self


class Origin(NamedTuple):
    """It reads as `unit` and then `key`, as in "id 17" or "line 3". Positions count from 1.

    key: None if the whole file is this one label.
    is_id: the file itself calls the label by `key`, which therefore outlasts edits to the others.
    """

    file: Path
    unit: str = ""
    key: int | str | None = None
    is_id: bool = False

    @classmethod
    def of(cls, file: Path, unit: str, position: int, id: object, id_name: str = "id") -> Self:
        """By the `id` that the file states, if that is a whole number or plain text."""
        if type(id) is int or (type(id) is str and id.strip() and id.isprintable()):
            return cls(file, id_name, id, is_id=True)
        return cls(file, unit, position)

    def __str__(self) -> str:
        return f"{self.file}, {self.place}" if self.place else str(self.file)

    @property
    def id(self) -> int | str | None:
        return self.key if self.is_id else None

    @property
    def place(self) -> str | None:
        return None if self.key is None else f"{self.unit} {self.key}"
