"""Child processes that run only in their turn, so that an idle one can't spin on a core."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from benchmarks.harness.environments import ROOT, last_lines
from rcnn_deploy.core.errors import SetupError


class Child:
    """A command and whatever it starts, kept stopped until `resume`. It logs to a file."""

    def __init__(self, command: Sequence[object], log: Path, *, piped: bool = False) -> None:
        self.log = log
        with log.open("wb") as output:
            # A group of its own is signalled as one, and is hung up on if this process dies.
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=ROOT,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else output,
                stderr=output,
                process_group=0,
                bufsize=0,
            )
        self.suspend()

    def suspend(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def failure(self) -> SetupError:
        status, output = self.process.wait(), last_lines(self.log.read_bytes())
        return SetupError(f"{self.log.stem} ended with status {status}:\n{output}")

    def _signal(self, number: int) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        self.process.communicate()


class Worker(Child):
    """The near end of `workers.serve`."""

    def __init__(self, python: Path, module: str, log: Path) -> None:
        super().__init__([python, "-m", module], log, piped=True)

    def ask(self, action: str, argument: object) -> Any:
        assert self.process.stdin and self.process.stdout
        self.resume()
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([action, argument]).encode() + b"\n")
        reply = self.process.stdout.readline()
        if not reply:
            raise self.failure()
        self.suspend()
        return json.loads(reply)


def take_turns(children: Mapping[str, Child], slice_seconds: float) -> dict[str, float]:
    """Run the children to their ends, one slice at a time, and add up each one's slices."""
    seconds = dict.fromkeys(children, 0.0)
    waiting = dict(children)
    while waiting:
        for name, child in list(waiting.items()):
            start = time.perf_counter()
            child.resume()
            try:
                status = child.process.wait(slice_seconds)
            except subprocess.TimeoutExpired:
                child.suspend()
            else:
                if status:
                    raise child.failure()
                del waiting[name]
            seconds[name] += time.perf_counter() - start
    return seconds
