"""The time of each node on a GPU.

onnxruntime's profiler times a kernel's launch, which returns before the work is done, and sees a
replayed graph as one event. So this runs the same nodes uncaptured, in a process where each launch
waits for its kernel.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.benchmark import child
from rcnn_deploy.benchmark.profiling.trace import Kernel, read_trace
from rcnn_deploy.core.images import load_image
from rcnn_deploy.inference.runtime.session import Session


def time_kernels(model: Path, device: str, batch: int, images: Sequence[Path]) -> list[Kernel]:
    """Every node's run on one batch of each of `images`."""
    arguments = [model, device, batch, list(images)]
    rows = child.ask(__name__, arguments, f"Profiling {model}", CUDA_LAUNCH_BLOCKING="1")
    return [Kernel(name, operator, seconds) for name, operator, seconds in rows]


def _time_here(model: str, device: str, batch: int, images: list[str]) -> list[Any]:
    kernels: list[Kernel] = []
    with tempfile.TemporaryDirectory(prefix="rcnn-deploy-") as folder:
        session = Session(model, device, profile_prefix=str(Path(folder, "timed")))
        batches = (np.stack([load_image(path)] * batch) for path in images)
        # Each batch runs twice: the first time, cuDNN plans for its shapes.
        if session.replayer:
            traces = session.replayer.profile(batches, repeats=2)
        else:
            for pixels in batches:
                session.run(pixels)
                session.run(pixels)
            traces = [session.end_profiling()]
        for trace in traces:
            kernels += (kernel for run in read_trace(trace)[1::2] for kernel in run)
    return [(kernel.name, kernel.operator, kernel.seconds) for kernel in kernels]


if __name__ == "__main__":
    child.answer(_time_here)
