"""Load time and peak memory, measured in a fresh process so that they are one model's own."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rcnn_deploy.benchmark.child import call_in_child
from rcnn_deploy.benchmark.pipeline import run_pass
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runtime.library import load_runtime


@dataclass(frozen=True)
class Footprint:
    load_ms: float  # opening the file; imports are left out
    first_run_ms: float
    peak_memory_mb: float  # the whole process's, in the host's memory; a GPU's is not counted


def measure_footprint(
    model: Path, device: str, threads: int | None, batch: int, images: Sequence[Path]
) -> Footprint:
    """Start a process that loads `model` and predicts each of `images`."""
    call = partial(_measure_here, model, device, threads, batch, images)
    return call_in_child(call, f"{model}, at a batch of {batch},")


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


def _measure_here(
    model: Path, device: str, threads: int | None, batch: int, images: Sequence[Path]
) -> Footprint:
    load_runtime()
    start = time.perf_counter()
    predictor = Predictor(model, device, threads, capture_any_time=True)
    load = time.perf_counter() - start
    passes = [run_pass(predictor, path, batch) for path in images]
    return Footprint(1000 * load, 1000 * passes[0].total, peak_resident_mb())
