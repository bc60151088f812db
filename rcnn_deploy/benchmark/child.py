"""Calling one of this package's functions in a fresh process."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from rcnn_deploy.core.errors import SetupError

T = TypeVar("T")


def call_in_child(call: Callable[[], T], subject: str, **environment: str) -> T:
    """`call` and its result must be picklable. `subject` names a failure."""
    done = subprocess.run(
        # -P and the explicit path: the child imports what this process does, and nothing else.
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment,
        input=pickle.dumps(call),
        capture_output=True,
    )
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SetupError(
            f"{subject} stopped with status {done.returncode}. "
            + (last_words or "If memory ran out, lower --batch.")
        )
    return pickle.loads(bytes.fromhex(done.stdout.splitlines()[-1].decode()))


if __name__ == "__main__":
    # As one last line of text, since the call's libraries may print too.
    print(pickle.dumps(pickle.load(sys.stdin.buffer)()).hex())
