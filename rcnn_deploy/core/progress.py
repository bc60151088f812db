"""How a job tells what it is doing. Any code may send an event, and the job's caller gets it.

Outside a job, as with a `Predictor`, and on any thread but the caller's, events go to the
`rcnn_deploy` logger.
"""

import functools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import rich.progress

from rcnn_deploy.core.reports import Block, Caution, err, print_blocks

T = TypeVar("T")
_SECONDS_BETWEEN_REDRAWS = 0.1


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
            progress = _Terminal()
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


class _Terminal:
    """Counts are a bar on stderr that disappears when done, and stays out of redirected output."""

    def __init__(self) -> None:
        self._started, self._drawn = time.monotonic(), 0.0
        self._bar: rich.progress.Progress | None = None

    def __call__(self, event: Event) -> None:
        if event.kind == "step":
            self.end_bar()
            print_blocks(f"[{time.monotonic() - self._started:3.0f} s] {event}")
        elif event.kind != "count":
            print_blocks(event.content)
        elif event.done == event.total:
            self.end_bar()
        elif err.is_terminal and time.monotonic() - self._drawn > _SECONDS_BETWEEN_REDRAWS:
            self._draw(event)

    def _draw(self, event: Event) -> None:
        if self._bar is None:
            self._bar = rich.progress.Progress(
                rich.progress.TextColumn("{task.description}", markup=False),
                rich.progress.BarColumn(),
                rich.progress.MofNCompleteColumn(),
                rich.progress.TimeRemainingColumn(),
                console=err,
                transient=True,
                auto_refresh=False,  # `bench` would time a thread that redraws by the clock.
            )
            self._bar.add_task("", total=event.total, completed=event.done)
            self._bar.start()
        text = " ".join(f"{name} {value:.2f}" for name, value in event.values.items()) or str(event)
        (task,) = self._bar.task_ids
        self._bar.update(task, total=event.total, completed=event.done, description=text)
        self._bar.refresh()
        self._drawn = time.monotonic()

    def end_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar = None
