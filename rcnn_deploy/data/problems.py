"""What was skipped, repaired or assumed while reading, counted by file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass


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
        self._files: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, text: str, file: object, count: int = 1) -> None:
        # A file's name need not be valid text, and reports must be.
        self._files[text][str(file).encode(errors="backslashreplace").decode()] += count

    def update(self, other: "Problems") -> None:
        for problem in other:
            self._files[problem.text].update(problem.files)

    def __iter__(self) -> Iterator[Problem]:
        return (Problem(text, files) for text, files in self._files.items())

    def __len__(self) -> int:
        return len(self._files)
