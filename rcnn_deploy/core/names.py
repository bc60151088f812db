"""Names for new files, which must stay apart on every file system."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

# File systems allow 255 bytes, and the suffix needs some.
_MOST_STEM_BYTES = 255 - len(".jpg")


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Equal for two names that macOS or Windows would take for one file."""
    return unicodedata.normalize("NFC", name).casefold()


class UniqueNames:
    """Gives out names with no suffix, each once: `a`, then `a-2` and `a-3`. They may be paths."""

    def __init__(self, reserved: Iterable[str] = (), most_bytes: int = _MOST_STEM_BYTES) -> None:
        self._uses, self._most_bytes = Counter(map(fold, reserved)), most_bytes

    def take(self, wanted: str) -> str:
        name = first = self._fitted(wanted, "")
        while self._uses[fold(name)]:
            self._uses[fold(first)] += 1
            name = self._fitted(wanted, f"-{self._uses[fold(first)]}")
        self._uses[fold(name)] = 1
        return name

    def _fitted(self, stem: str, ending: str) -> str:
        while len(os.fsencode(Path(stem).name + ending)) > self._most_bytes:
            stem = stem[:-1]
        return stem + ending


def common_depth(folders: Iterable[Sequence[str]]) -> int:
    """How many leading parts the folders, each a `Path.parts`, all share."""
    levels = zip(*folders, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
