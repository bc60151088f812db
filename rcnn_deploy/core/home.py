"""The home folder: `~` in paths that no shell has seen, and the cache."""

import os
from pathlib import Path
from typing import TypeVar

PathOrText = TypeVar("PathOrText", str, Path)


def expand_home(path: PathOrText) -> PathOrText:
    """As a shell would. `Path.expanduser` raises on a name such as `~lock.jpg`."""
    return type(path)(os.path.expanduser(path))  # noqa: PTH111


def cache_folder() -> Path:
    """Holds what can be downloaded or worked out again. It may not be there yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rcnn-deploy")
