"""Keeping the garbage collector from slowing large imports down."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def sparing_imports(own_process: bool = False) -> Iterator[None]:
    """Look for no garbage in the block. After TensorFlow's import, each search takes half a second.

    In our own process, or one that has frozen its objects too, later searches pass over them.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if own_process or gc.get_freeze_count():
            gc.freeze()
        if was_enabled:
            gc.enable()
