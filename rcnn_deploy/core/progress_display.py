"""Showing a job's events in a terminal."""

import time

import rich.progress

from rcnn_deploy.core.progress import Event
from rcnn_deploy.core.reports import err, print_blocks

_SECONDS_BETWEEN_REDRAWS = 0.1


class Display:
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
