"""How a job tells what it is doing. Any code may send an event, and the job's caller gets it.

Outside a job, as with a `Predictor`, and on any thread but the caller's, events go to the
`rcnn_deploy` logger.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeVar

if TYPE_CHECKING:
    from rcnn_deploy.core.reports import Block

T = TypeVar("T")


class Caution(str):
    """A sentence that is a warning. A terminal shows it on stderr."""


@dataclass(frozen=True)
class Event:
    """A step begins, a count goes up, or there is something to say. `str` gives the text."""

    kind: Literal["step", "count", "note", "warning"]
    content: Block
    done: int = 0
    total: int | None = None
    values: Mapping[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.content)


Progress = bool | Callable[[Event], object]


def _log(event: Event) -> None:
    if event.kind != "count":
        level = logging.WARNING if event.kind == "warning" else logging.INFO
        logging.getLogger("rcnn_deploy").log(level, "%s", event)


_listener: ContextVar[Callable[[Event], object]] = ContextVar("listener", default=_log)


@contextmanager
def reporting(progress: Progress) -> Iterator[None]:
    """Send this thread's events to a function, or if True to the terminal. False leaves them."""
    with ExitStack() as stack:
        if progress is True:
            # Imported here because it loads rich, which a `Predictor` must not wait for.
            from rcnn_deploy.core.progress_display import Display

            progress = Display()
            stack.callback(progress.end_bar)
        if progress is not False:
            stack.callback(_listener.reset, _listener.set(progress))
        yield


def _send(event: Event) -> None:
    listener = _listener.get()
    with reporting(_log):  # A job that the listener starts must not report back to it.
        listener(event)


def step(name: str) -> None:
    _send(Event("step", name))


def count(name: str, done: int, total: int | None, **values: float) -> None:
    _send(Event("count", name, done, total, values))


def note(*blocks: Block, **values: float) -> None:
    for block in blocks:
        kind: Literal["warning", "note"] = "warning" if isinstance(block, Caution) else "note"
        _send(Event(kind, block, values=values))


def warn(*texts: str) -> None:
    note(*map(Caution, texts))


@functools.cache
def warn_once(text: str) -> None:
    """Warn only the first time that this process has `text` to say."""
    warn(text)


def track(name: str, items: Iterable[T], total: int) -> Iterator[T]:
    for done, item in enumerate(items, start=1):
        yield item
        count(name, done, total)
