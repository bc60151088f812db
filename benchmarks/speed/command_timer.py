"""Run one case of `commands.py`, and write its seconds, CPU seconds and peak megabytes.

    command_timer.py COST.json command WORD...
    command_timer.py COST.json call SETUP STATEMENT

It imports next to nothing, because a child's peak memory starts from that of its parent.
"""

import json
import os
import sys
import time
from pathlib import Path

LEAST_SECONDS = 0.5  # A quicker call is repeated.


def time_command(*words: str) -> tuple[float, float, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "rcnn_deploy", *words]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    if status:
        sys.exit(f"It ended with status {os.waitstatus_to_exitcode(status)}.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def time_call(setup: str, statement: str) -> tuple[float, float, float]:
    """The mean of the calls after a first, which pays for imports."""
    names: dict[str, object] = {}
    exec(f"from rcnn_deploy import *\n{setup}\n{statement}", names)
    code, calls = compile(statement, "statement", "exec"), 0
    start, cpu_start = time.perf_counter(), time.process_time()
    while (seconds := time.perf_counter() - start) < LEAST_SECONDS:
        exec(code, names)
        calls += 1
    cpu_seconds = time.process_time() - cpu_start
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds / calls, cpu_seconds / calls, int(peak) / 1024


if __name__ == "__main__":
    result, kind, *arguments = sys.argv[1:]
    cost = {"command": time_command, "call": time_call}[kind](*arguments)
    Path(result).write_text(json.dumps(cost))
