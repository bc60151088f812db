"""Run inputs through a predictor and save their pictures. Local runs and Ray workers share this."""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import groupby, takewhile
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runs.inputs import Input
from rcnn_deploy.inference.runs.saving import Outcome, Settings, save_results
from rcnn_deploy.inference.sources.paths import label
from rcnn_deploy.inference.sources.video import count_frames


def count_pictures(inputs: Sequence[Input], settings: Settings) -> int | None:
    """How many pictures the inputs hold, going by headers; `None` if that is open."""
    total = 0
    for item in inputs:
        listed = 0
        if isinstance(item.source, Path):
            listed = count_frames(item.source) if item.is_video else item.frames
        limits = list(filter(None, (math.ceil(listed / settings.every), settings.max_frames)))
        if not limits:
            return None
        total += min(limits)
    return total


def run_inputs(
    predictor: Predictor,
    inputs: Sequence[Input],
    settings: Settings,
    stopped: Callable[[], bool] = lambda: False,
) -> Generator[Outcome, None, None]:
    """Yield the outcomes of each picture until `stopped()`. A full disk raises."""
    if "masks" in settings.kinds and not predictor.spec.masks:
        raise InputError("This model gives boxes only, so --save can't include masks.")
    by_source: dict[str | None, Input] = {label(item.source): item for item in inputs}
    failures: deque[InputError] = deque()
    results = predictor.frames(
        [item.source for item in inputs],
        batch_size=settings.batch_size,
        max_frames=settings.max_frames,
        every=settings.every,
        on_error=failures.append,
        stopped=stopped,
    )
    with closing(results):
        wanted = takewhile(lambda _: not stopped(), results)
        for source, frames in groupby(wanted, key=lambda result: result[0].source):
            while failures:
                yield failures.popleft()
            yield from save_results(by_source[source], frames, settings)
    yield from failures
