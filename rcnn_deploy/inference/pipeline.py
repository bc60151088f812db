"""Run jobs through a predictor and save their pictures. Local runs and Ray workers share this."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import save_image
from rcnn_deploy.inference.drawing import draw
from rcnn_deploy.inference.jobs import MASKS, PICTURES, Job
from rcnn_deploy.inference.predictor import Predictor, Result
from rcnn_deploy.inference.sources import label
from rcnn_deploy.inference.video import count_frames, write_video

# The objects in one picture, or why an input gave none.
Outcome = Detections | InputError


@dataclass(frozen=True)
class Settings:
    out: Path
    pictures: bool = True
    masks: bool = False
    batch_size: int | None = None
    max_frames: int | None = None

    @property
    def folders(self) -> list[str]:
        return [name for name, wanted in ((PICTURES, self.pictures), (MASKS, self.masks)) if wanted]


def count_pictures(jobs: Sequence[Job], max_frames: int | None) -> int | None:
    """How many pictures the jobs hold, going by headers; `None` if that is open."""
    total = 0
    for job in jobs:
        listed = 0 if isinstance(job.source, int) else job.is_still or count_frames(job.source)
        limits = [limit for limit in (listed, max_frames) if limit]
        if not limits:
            return None
        total += min(limits)
    return total


def run_jobs(
    predictor: Predictor,
    jobs: Sequence[Job],
    settings: Settings,
    stopped: Callable[[], bool] = lambda: False,
) -> Generator[Outcome, None, None]:
    """Yield an outcome for each picture until `stopped()`. Only a failed write raises."""
    if settings.masks and not predictor.spec.masks:
        raise InputError("This model gives boxes only, so --save can't include masks.")
    by_source: dict[str | None, Job] = {label(job.source): job for job in jobs}
    failures: deque[InputError] = deque()
    results = predictor.frames(
        [job.source for job in jobs],
        batch_size=settings.batch_size,
        max_frames=settings.max_frames,
        on_error=failures.append,
    )
    with closing(results):
        wanted = takewhile(lambda _: not stopped(), results)
        for source, frames in groupby(wanted, key=lambda result: result[0].source):
            while failures:
                yield failures.popleft()
            yield from _save(by_source[source], frames, settings)
    yield from failures


def _save(job: Job, results: Iterable[Result], settings: Settings) -> Iterator[Detections]:
    pictures, masks = settings.out / PICTURES, settings.out / MASKS
    with ExitStack() as video:
        for frame, found in results:
            if settings.pictures and frame.fps is None:
                suffix = ".png" if job.label.lower().endswith(".png") else ".jpg"
                save_image(pictures / f"{job.name}{suffix}", draw(frame.image, found))
            elif settings.pictures and frame.fps:
                if frame.index == 0:
                    file = write_video(pictures / f"{job.name}.mp4", found.image_size, frame.fps)
                    append = video.enter_context(file)
                append(draw(frame.image, found))
            if settings.masks:
                name = job.name if frame.index is None else f"{job.name}/frame-{frame.index:06}"
                depth = np.uint8 if len(found) <= 255 else np.uint16
                save_image(masks / f"{name}.png", found.instance_map().astype(depth))
            found.source = job.label
            yield found
