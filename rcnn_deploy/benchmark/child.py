"""Running one of this package's modules in a fresh process, with JSON in and out."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from rcnn_deploy.core.errors import SetupError


def ask(module: str, arguments: list[Any], subject: str, **environment: str) -> Any:
    """What `module`'s call of `answer` makes of `arguments`. `subject` names a failure."""
    done = subprocess.run(
        # -P and the explicit path: the child imports what this process does, and nothing else.
        [sys.executable, "-P", "-m", module],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment,
        input=json.dumps(arguments, default=str).encode(),
        capture_output=True,
    )
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SetupError(
            f"{subject} stopped with status {done.returncode}. "
            + (last_words or "If memory ran out, lower --batch.")
        )
    return json.loads(done.stdout.splitlines()[-1])


def answer(function: Callable[..., Any]) -> None:
    print(json.dumps(function(*json.loads(sys.stdin.buffer.read()))))
