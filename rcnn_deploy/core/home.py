"""`~` for the home folder, in paths that no shell has seen."""

import os
from pathlib import Path
from typing import TypeVar

PathOrText = TypeVar("PathOrText", str, Path)


def expand_home(path: PathOrText) -> PathOrText:
    """As a shell would. `Path.expanduser` raises on a name such as `~lock.jpg`."""
    return type(path)(os.path.expanduser(path))  # noqa: PTH111
