"""`rcnn-deploy predict`."""

from __future__ import annotations

import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rcnn_deploy.cli.console import progress_bar, say, warn
from rcnn_deploy.cli.options import Device
from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.core.files import refuse_to_overwrite

if TYPE_CHECKING:
    from rcnn_deploy.core.detections import Detections
    from rcnn_deploy.inference.jobs import Job
    from rcnn_deploy.inference.pipeline import Outcome

KINDS = ("pictures", "jsonl", "coco", "masks")
_CLASSES_SHOWN = 10


def command(
    model: Annotated[Path, Argument(metavar="MODEL.onnx", help="A file from `export`.")],
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Images, videos, folders, quoted globs, or camera:N."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("predictions"),
    save: Annotated[
        str, Option(metavar="KINDS", help=f"What to write, from {','.join(KINDS)}.")
    ] = "pictures,jsonl,coco",
    score_threshold: Annotated[
        float | None, Option(help="The least confidence to report; by default, the model's.")
    ] = None,
    coco_ids: Annotated[
        Path | None,
        Option(metavar="FILE", help="Number the COCO results as this annotation file does."),
    ] = None,
    device: Device = "auto",
    threads: Annotated[
        int | None, Option(help="Cores to use; with --ray, for each worker.")
    ] = None,
    batch_size: Annotated[
        int | None, Option(help="Images of one size to run together; 1 on a CPU, 8 on a GPU.")
    ] = None,
    max_frames: Annotated[
        int | None, Option(min=1, help="Stop each video or camera after this many frames.")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT or auto.")
    ] = None,
) -> None:
    """Find objects in images and videos, and write annotated pictures and JSON."""
    from rcnn_deploy.data.parsing import read_json
    from rcnn_deploy.inference.cluster import Fleet, run_on_ray
    from rcnn_deploy.inference.jobs import claim_folders, plan_jobs
    from rcnn_deploy.inference.pipeline import Settings, run_jobs
    from rcnn_deploy.inference.predictor import Predictor
    from rcnn_deploy.inference.records import CocoIds, open_records, record_names
    from rcnn_deploy.inference.session import check_threshold

    kinds = _read_kinds(save)
    if score_threshold is not None:
        check_threshold(score_threshold)
    jobs = plan_jobs(sources, out)
    ids = CocoIds.match(read_json(coco_ids), jobs, str(coco_ids)) if coco_ids else None
    records = record_names("jsonl" in kinds, "coco" in kinds or ids is not None, ids)
    for name in records:
        refuse_to_overwrite(out / name, [model, coco_ids, *map(Path, sources)])
    settings = Settings(
        out.absolute(), "pictures" in kinds, "masks" in kinds, batch_size, max_frames
    )

    with _stop_on_interrupt(jobs) as stopped:
        if ray is not None:
            where = f"the Ray cluster at {ray}"
            fleet = Fleet(ray, device, threads)
            outcomes = run_on_ray(fleet, model, score_threshold, jobs, settings)
        else:
            predictor = Predictor(model, device, threads, score_threshold)
            where = predictor.session.provider.removesuffix("ExecutionProvider")
            outcomes = run_jobs(predictor, jobs, settings, stopped)
        with (
            claim_folders(out, settings.folders),
            open_records(out, records, ids) as record,
            closing(outcomes),
        ):
            pictures, failures, classes = _follow(outcomes, record, jobs, max_frames)

    counts = [f"{count} {name}" for name, count in classes.most_common(_CLASSES_SHOWN)]
    counts += ["…"] * (len(classes) > _CLASSES_SHOWN)
    say(f"Pictures: {pictures}, on {where}. Objects: {', '.join(counts) or 'none'}.")
    say(f"Wrote {', '.join([f'{name}/' for name in settings.folders] + records)} in {out}")
    if ids and (unlisted := sorted(set(classes) - set(ids.categories))):
        warn(f"{coco_ids} has no category {', '.join(unlisted)}; the COCO results leave those out.")
    if failures:
        raise InputError(f"{failures} of {len(jobs)} inputs could not be read; the rest are done.")


def _read_kinds(text: str) -> set[str]:
    kinds = {kind.strip().lower() for kind in text.split(",") if kind.strip()}
    if unknown := sorted((kinds or {""}) - set(KINDS)):
        hint = close_match_hint(unknown[0], KINDS)
        raise InputError(f"--save takes some of {','.join(KINDS)}, not {unknown[0]!r}.{hint}")
    return kinds


@contextmanager
def _stop_on_interrupt(jobs: Sequence[Job]) -> Iterator[Callable[[], bool]]:
    """Ctrl-C is how a camera's run ends, so there it finishes the files instead of aborting."""
    stop = threading.Event()
    if not any(isinstance(job.source, int) for job in jobs):
        yield stop.is_set
        return

    def on_interrupt(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, earlier)  # A second one aborts.

    warn("Press Ctrl-C to stop the camera and save.")
    earlier = signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield stop.is_set
    finally:
        signal.signal(signal.SIGINT, earlier)


def _follow(
    outcomes: Iterable[Outcome],
    record: Callable[[Detections], None],
    jobs: Sequence[Job],
    max_frames: int | None,
) -> tuple[int, int, Counter[str]]:
    """Record each outcome under a progress bar. Counts pictures, failures and each class."""
    from rcnn_deploy.inference.pipeline import count_pictures

    pictures = failures = 0
    classes: Counter[str] = Counter()
    with progress_bar() as progress:
        task = progress.add_task("Predicting", total=count_pictures(jobs, max_frames))
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                if len(jobs) == 1 and not pictures:
                    raise outcome
                failures += 1
                warn(str(outcome))
            else:
                pictures += 1
                classes.update(outcome.class_name.tolist())
                record(outcome)
            progress.advance(task)
    if not pictures:
        raise InputError("No input could be read, so nothing was written.")
    return pictures, failures, classes
