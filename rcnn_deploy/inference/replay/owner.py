"""The one thread that makes and runs a model's captures."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

_Task = tuple[Callable[[], Any], Future[Any]]


class OwnerThread:
    """Not a `ThreadPoolExecutor`, which refuses work as soon as the program's main thread ends."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        thread = threading.Thread(None, _serve, "rcnn-deploy-replay", [self._tasks], daemon=True)
        thread.start()
        weakref.finalize(self, _end, self._tasks, thread)  # This also runs at exit.

    def call(self, work: Callable[[], Any]) -> Any:
        """Wait for the work that is ahead of this, and then for its result."""
        result: Future[Any] = Future()
        self._tasks.put((work, result))
        return result.result()


def _serve(tasks: SimpleQueue[_Task | None]) -> None:
    while task := tasks.get():
        try:
            task[1].set_result(task[0]())
        except BaseException as error:
            task[1].set_exception(error)
        del task  # It would keep the model alive.


def _end(tasks: SimpleQueue[_Task | None], thread: threading.Thread) -> None:
    tasks.put(None)
    if thread is not threading.current_thread():
        thread.join()  # Python must not shut down under a run in onnxruntime.
