"""Which file an imported name comes from."""

from __future__ import annotations

import os
from pathlib import Path

from rcnn_deploy.checkpoints.script.values import Imported


def find_module(name: Imported, script: Path) -> tuple[Path, int] | None:
    """The module that the most leading parts of `name` spell, and how many those are."""
    for count in range(len(name.parts), 0, -1):
        # Scripts often put their checkout, up to two folders above them, on sys.path.
        for up in range(3):
            for folder in dict.fromkeys([name.folder, script.parent]):
                stem = folder.joinpath(*[".."] * up, *name.parts[:count])
                for file in [f"{stem}/__init__.py", f"{stem}.py"][: 1 if up and count == 1 else 2]:
                    # Unlike pathlib, this doesn't raise on a name that is too long.
                    if os.path.isfile(file) and not script.samefile(file):  # noqa: PTH113
                        return Path(file).resolve(), count
    return None
