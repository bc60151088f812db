"""What was skipped, repaired or assumed while reading, counted by file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice


@dataclass(frozen=True)
class Problem:
    """One kind of problem, and how many times each file has it."""

    text: str
    files: Counter[str]

    @property
    def count(self) -> int:
        return self.files.total()


class Problems:
    def __init__(self) -> None:
        self._files: dict[str, Counter[str]] = {}

    def add(self, text: str, file: object, count: int = 1) -> None:
        if text not in self._files:
            self._files[text] = Counter()
        # A file's name need not be valid text, and reports must be.
        self._files[text][str(file).encode(errors="backslashreplace").decode()] += count

    def __iter__(self) -> Iterator[Problem]:
        return (Problem(text, files) for text, files in self._files.items())

    def __len__(self) -> int:
        return len(self._files)


def listing(names: Iterable[object], total: int, limit: int = 5) -> str:
    """Join the first few of `total` names: "a, b and 3 more"."""
    shown = ", ".join(f"{name!s:.400}" for name in islice(names, limit))
    return f"{shown} and {total - limit:,} more" if total > limit else shown
