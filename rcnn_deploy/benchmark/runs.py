"""`bench`: models, batch sizes and thread counts, timed side by side."""

import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np

from rcnn_deploy.benchmark.footprint import Footprint, measure_footprint
from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.benchmark.pipeline import Pass, run_pass
from rcnn_deploy.benchmark.profiling.peak import measure_peak
from rcnn_deploy.benchmark.profiling.profile import Profile, profile_model, profile_on_gpu
from rcnn_deploy.benchmark.results import BenchResult, Measurement
from rcnn_deploy.benchmark.timing import Latency, interleave, speedup
from rcnn_deploy.benchmark.workload import as_seen, choose_images, generate_images, resized_copies
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import image_size
from rcnn_deploy.core.progress import count
from rcnn_deploy.inference.predictor import MAX_BATCH, Predictor
from rcnn_deploy.inference.runtime.session import Session

MAX_SETUPS = 64
PROFILED_ROUNDS = 5


@dataclass
class Setup:
    """One row of the report in the making."""

    model: Path
    predictor: Predictor
    threads: int | None
    batch: int
    images: Sequence[Path] = ()
    passes: list[Pass] = field(default_factory=list)
    profile: Profile | None = None

    @property
    def session(self) -> Session:
        return self.predictor.session


def measure(
    setups: list[Setup], paths: list[Path], device: str, rounds: int, warmup: int, profile: bool
) -> BenchResult:
    """Time `setups` on the images at `paths`, or on generated ones if there are none."""
    on_gpu = any(setup.session.on_gpu or setup.session.replaying for setup in setups)
    with tempfile.TemporaryDirectory(prefix="rcnn-deploy-") as temporary:
        scratch = Path(temporary)
        sessions = [setup.session for setup in setups]
        seen = as_seen(paths, rounds, setups[0].predictor.spec, scratch)
        workload = choose_images(seen or generate_images(scratch), rounds, sessions)
        for setup in setups:
            fixed = setup.session.fixed_shape
            setup.images = (
                resized_copies(workload.paths, *fixed[1:], scratch) if fixed else workload.paths
            )
            if setup.session.replaying:  # Or a capture would be made in a timed round.
                sizes = [image_size(path) for path in setup.images]
                setup.predictor.warm_up(sizes, batch_size=setup.batch)
        # A GPU plans its kernels anew for each size of image, so it must have seen them all.
        warmup = max(warmup, len(workload.paths)) if on_gpu else warmup
        total = len(setups) * (1 + warmup + rounds + profile)
        steps = itertools.count(1)

        def advance() -> None:
            count("Timing", next(steps), total)

        def timed(setup: Setup, index: int) -> None:
            image = setup.images[index % len(setup.images)]
            setup.passes.append(run_pass(setup.predictor, image, setup.batch))
            advance()

        footprints = []
        for s in setups:
            # onnxruntime's memory pool is still growing after one run.
            sample = [s.images[index] for index in (0, workload.largest, -1)]
            footprints.append(measure_footprint(s.model, device, s.threads, s.batch, sample))
            advance()
        # Each pass times its own phases, which leaves the progress bar out.
        interleave({str(i): partial(timed, s) for i, s in enumerate(setups)}, rounds, warmup)
        for s in setups:
            del s.passes[:warmup]
        peak_for = cache(measure_peak)
        for s in setups if profile else ():
            sample = list(s.images[:PROFILED_ROUNDS])
            if s.session.on_gpu or s.session.replaying:
                s.profile = profile_on_gpu(s.model, device, s.batch, sample)
            else:
                s.profile = profile_model(s.model, s.threads, s.batch, sample, peak_for(s.threads))
            advance()
    models = {setup.model for setup in setups}
    distinct_names = len({model.name for model in models}) == len(models)
    results = [
        _measurement(s.model.name if distinct_names else str(s.model), s, setups[0], footprint)
        for s, footprint in zip(setups, footprints, strict=True)
    ]
    return BenchResult(
        machine=Machine.describe(),
        images=len(workload.paths),
        generated_images=not paths,
        skipped_images=workload.skipped,
        rounds=rounds,
        warmup=warmup,
        results=tuple(results),
    )


def load_setups(
    models: Sequence[Path], device: str, batches: Sequence[int], thread_counts: Sequence[int]
) -> list[Setup]:
    """No `batches` means 1, or a fixed-shape model's own."""
    combinations = len(models) * (len(thread_counts) or 1) * (len(batches) or 1)
    if not 1 <= combinations <= MAX_SETUPS:
        raise InputError(
            f"These models, batch sizes and thread counts make {combinations} combinations; "
            f"one run takes 1 to {MAX_SETUPS}."
        )
    setups = []
    for model, threads in itertools.product(models, thread_counts or (None,)):
        predictor = Predictor(model, device, threads, capture_any_time=True)
        session = predictor.session
        own = session.fixed_shape[0] if session.fixed_shape else 1
        for batch in batches or (own,):
            if not 1 <= batch <= MAX_BATCH:
                raise InputError(f"--batch is from 1 to {MAX_BATCH:,}, not {batch}.")
            if session.fixed_shape and batch != own:
                raise InputError(
                    f"{model} was exported with --fixed-shape for batches of {own}, not {batch}. "
                    "Leave out --batch, or export without --fixed-shape."
                )
            setups.append(Setup(model, predictor, threads, batch))
    return setups


def _measurement(name: str, setup: Setup, baseline: Setup, footprint: Footprint) -> Measurement:
    def per_image(of: Setup) -> list[float]:
        return [each.total / of.batch for each in of.passes]

    decode, graph, paste, detections, replayed = zip(*setup.passes, strict=True)
    session = setup.session
    return Measurement(
        model=name,
        precision=session.info.precision,
        target=session.info.target,
        fixed_shape=session.fixed_shape,
        provider=session.provider,
        cpu_nodes=tuple(map(str, sorted(session.cpu_nodes(), key=lambda node: not node.is_heavy))),
        replayed_share=float(np.mean(replayed)) if session.replayer else None,
        batch=setup.batch,
        threads=setup.threads,
        batch_ms=Latency.of([each.total for each in setup.passes]),
        image_ms=Latency.of(per_image(setup)),
        decode_ms=Latency.of(decode).median / setup.batch,
        graph_ms=Latency.of(graph).median / setup.batch,
        paste_ms=Latency.of(paste).median / setup.batch,
        images_per_second=1 / float(np.mean(per_image(setup))),
        speedup=speedup(per_image(baseline), per_image(setup)),
        detections_per_image=float(np.mean(detections)),
        profile=setup.profile,
        **asdict(footprint),
    )
