"""Where a graph's time goes and, on a CPU, how near its arithmetic comes to the peak."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rcnn_deploy.benchmark.child import call_in_child
from rcnn_deploy.benchmark.profiling.peak import Peak
from rcnn_deploy.benchmark.profiling.trace import RUNTIME_STAGE, Kernel, read_trace
from rcnn_deploy.core import contract
from rcnn_deploy.core.images import load_image
from rcnn_deploy.inference.runtime.devices import CPU
from rcnn_deploy.inference.runtime.library import load_runtime
from rcnn_deploy.inference.runtime.session import Session

SLOWEST_NODES = 25


@dataclass(frozen=True)
class Cost:
    """Means for one image. GMAC are billions of multiply-adds, as really executed."""

    ms: float
    share_of_time: float
    fp32_gmac: float
    int8_gmac: float
    share_of_peak: float  # the time that the arithmetic would take at the peak, over `ms`


@dataclass(frozen=True)
class Profile:
    peak_gmac_per_second: Peak | None  # None on a GPU, where arithmetic is not counted
    total: Cost
    by_stage: dict[str, Cost]  # in order of execution
    by_operator: dict[str, Cost]  # slowest first
    slowest_nodes: dict[str, Cost]


def profile_model(
    model: Path, threads: int | None, batch: int, images: Sequence[Path], peak: Peak
) -> Profile:
    """Profile one batch of each of `images`, after a run that warms up."""
    with tempfile.TemporaryDirectory(prefix="rcnn-deploy-") as folder:
        session = Session(model, "cpu", threads, profile_prefix=str(Path(folder, "timed")))
        sample = np.stack([load_image(images[0])] * (batch if session.fixed_shape else 1))
        session.run(sample)
        for path in images:
            session.run_in_parts(np.stack([load_image(path)] * batch))
        kernels = [kernel for run in read_trace(session.end_profiling())[1:] for kernel in run]
        del session
        unpacked = _with_weights(model, sample, Path(folder, "shapes"))
    return summarise(kernels, unpacked, batch * len(images), peak)


def _with_weights(model: Path, images: np.ndarray, prefix: Path) -> dict[str, Kernel]:
    """Each node from an untimed run without weight packing, which hides the weights' shapes."""
    runtime = load_runtime()
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.enable_profiling = True
    options.profile_file_prefix = str(prefix)
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = runtime.InferenceSession(model, options, providers=[CPU])
    session.run(None, {contract.IMAGES: images})
    return {kernel.name: kernel for kernel in read_trace(Path(session.end_profiling()))[0]}


def profile_on_gpu(model: Path, device: str, batch: int, images: Sequence[Path]) -> Profile:
    """Run the nodes uncaptured, in a process where each launch waits for its kernel.

    onnxruntime's profiler times a kernel's launch, which otherwise returns before the work is
    done, and sees a replayed graph as one event.
    """
    call = partial(_gpu_kernels, model, device, batch, images)
    kernels = call_in_child(call, f"Profiling {model}", CUDA_LAUNCH_BLOCKING="1")
    return summarise(kernels, {}, batch * len(images), None)


def _gpu_kernels(model: Path, device: str, batch: int, images: Sequence[Path]) -> list[Kernel]:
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
        runs = [run for trace in traces for run in read_trace(trace)[1::2]]
    # Without their shapes, as a GPU's arithmetic is not counted.
    return [Kernel(k.name, k.operator, k.seconds) for run in runs for k in run]


def summarise(
    kernels: Sequence[Kernel], unpacked: Mapping[str, Kernel], images: int, peak: Peak | None
) -> Profile:
    all_seconds = sum(kernel.seconds for kernel in kernels)

    def cost(group: Sequence[Kernel]) -> Cost:
        seconds = sum(kernel.seconds for kernel in group)
        fp32, int8 = (
            sum(k.multiply_adds(unpacked.get(k.name, k)) for k in group if k.is_int8 == kind) / 1e9
            for kind in (False, True)
        )
        at_peak = fp32 / peak.fp32 + int8 / peak.int8 if peak else 0.0
        return Cost(
            ms=1000 * seconds / images,
            share_of_time=seconds / all_seconds,
            fp32_gmac=fp32 / images,
            int8_gmac=int8 / images,
            share_of_peak=at_peak / seconds if seconds else 0.0,
        )

    def slowest_first(key: Callable[[Kernel], str]) -> list[tuple[str, Cost]]:
        groups = defaultdict(list)
        for kernel in kernels:
            groups[key(kernel)].append(kernel)
        return sorted(((name, cost(g)) for name, g in groups.items()), key=lambda row: -row[1].ms)

    stages = dict(slowest_first(lambda kernel: kernel.stage))
    nodes = slowest_first(lambda kernel: f"{kernel.name} ({kernel.operator})")
    return Profile(
        peak_gmac_per_second=peak,
        total=cost(kernels),
        by_stage={s: stages[s] for s in (*contract.STAGES, RUNTIME_STAGE) if s in stages},
        by_operator=dict(slowest_first(lambda kernel: kernel.operator)),
        slowest_nodes=dict(nodes[:SLOWEST_NODES]),
    )
