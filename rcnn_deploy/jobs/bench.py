"""`bench`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from rcnn_deploy.benchmark.chart import check_chart, draw_chart
from rcnn_deploy.benchmark.results import BenchResult
from rcnn_deploy.benchmark.runs import load_setups, measure
from rcnn_deploy.checkpoints.opening import refuse_checkpoint
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.core.progress import Progress
from rcnn_deploy.data.photo_search import find_photos
from rcnn_deploy.jobs.calling import AnyPath, Paths, as_list, job, optional_path

Numbers = Sequence[int | str] | int | str | None


@job
def bench(
    models: Paths,
    *,
    images: AnyPath | None = None,
    batch: Numbers = None,
    threads: Numbers = None,
    rounds: Annotated[int, Field(ge=1, le=100_000)] = 30,
    warmup: Annotated[int, Field(ge=0, le=100_000)] = 3,
    profile: bool = False,
    chart: AnyPath | None = None,
    device: str = "auto",
    json: AnyPath | None = None,
    progress: Progress = False,
) -> BenchResult:
    """Time exported models side by side, from an image file to pasted masks.

    `models`, `batch` and `threads` each take one value or a list. Every combination is timed.
    """
    files = [Path(model) for model in as_list(models)]
    for file in files:
        refuse_checkpoint(file)
    images, chart, json = map(optional_path, (images, chart, json))
    batches, thread_counts = _numbers("--batch", batch), _numbers("--threads", threads)
    photos = find_photos(images) if images else []
    if profile:
        require_extra("bench", "--profile", "onnx")
    if chart:
        check_chart(chart)
    check_outputs(report=json, chart=chart, inputs=[*files, *photos])
    setups = load_setups(files, device, batches, thread_counts)
    result = measure(setups, photos, device, rounds, warmup, profile)
    if json:
        write_json(json, result.to_json())
    if chart:
        draw_chart(result, chart)
    return result


def _numbers(option: str, given: Numbers) -> tuple[int, ...]:
    """Read `1,2,4`, `"1, 2, 4"` or a list, without repeats."""
    text = " ".join(map(str, as_list(given)))
    words = text.replace(",", " ").split()
    if (given and not words) or not all(re.fullmatch(r"[0-9]{1,9}", word) for word in words):
        raise InputError(f"{option} takes whole numbers, such as 1,2,4, not {text!r}.")
    return tuple(dict.fromkeys(int(word) for word in words))
