"""Load time and peak memory, measured in a fresh process so that they are one model's own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from rcnn_deploy.benchmark.pipeline import run_pass
from rcnn_deploy.core.errors import SetupError
from rcnn_deploy.inference.runtime import load_runtime
from rcnn_deploy.inference.session import Session


@dataclass(frozen=True)
class Footprint:
    load_ms: float  # opening the file; imports are left out
    first_run_ms: float
    peak_memory_mb: float  # the whole process's, in the host's memory; a GPU's is not counted


def measure_footprint(
    model: Path, device: str, threads: int | None, batch: int, images: Sequence[Path]
) -> Footprint:
    """Start a process that loads `model` and predicts each of `images`."""
    job = [str(model), device, threads, batch, [str(path) for path in images]]
    done = subprocess.run(
        # -P and the explicit path: the child imports what this process does, and nothing else.
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        input=json.dumps(job).encode(),
        capture_output=True,
    )
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SetupError(
            f"{model} stopped with status {done.returncode} at a batch of {batch}. "
            + (last_words or "If memory ran out, lower --batch.")
        )
    return Footprint(**json.loads(done.stdout.splitlines()[-1]))


def peak_resident_mb(pid: int | None = None) -> float:
    """The most memory that this process has held; on Linux, `pid` may name another."""
    if sys.platform == "linux":
        # Not ru_maxrss, which on Linux starts from the parent's size.
        status = Path(f"/proc/{pid or 'self'}/status").read_bytes()
        return int(status.partition(b"VmHWM:")[2].split()[0]) * 1024 / 1e6
    elif sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e6
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # bytes on macOS


def _measure_here() -> None:
    model, device, threads, batch, images = json.loads(sys.stdin.buffer.read())
    load_runtime()
    start = time.perf_counter()
    session = Session(model, device, threads)
    load = time.perf_counter() - start
    passes = [run_pass(session, Path(path), batch) for path in images]
    print(json.dumps(asdict(Footprint(1000 * load, 1000 * passes[0].total, peak_resident_mb()))))


if __name__ == "__main__":
    _measure_here()
