"""Progress for the steps of reading a dataset, most of which are usually over at once."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rcnn_deploy.core.progress import count

T = TypeVar("T")
QUIET_SECONDS = 1.0


def track_if_slow(name: str, items: Iterable[T], total: int) -> Iterator[T]:
    """Count the items, once they have taken long enough for someone to wonder."""
    started = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - started >= QUIET_SECONDS:
            count(name, done, total)
