"""The JSON files of a `predict` run, written as results arrive so that memory stays level."""

from __future__ import annotations

import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files import atomic_path
from rcnn_deploy.inference.jobs import Job

LINES, COCO_RESULTS, COCO_IMAGES = "detections.jsonl", "coco_results.json", "coco_images.json"


@dataclass(frozen=True)
class CocoIds:
    """A dataset's own numbering, which COCO results must use to be scored against it."""

    images: dict[str, int | str]  # by each job's label
    categories: dict[str, int]  # by class name

    @classmethod
    def match(cls, dataset: Any, jobs: Sequence[Job], source: str) -> Self:
        """Find each job among the images of `dataset`, a parsed COCO file called `source`."""
        by_name = defaultdict(list)
        try:
            for image in dataset["images"]:
                parts = _parts(image["file_name"])
                by_name[parts[-1]].append((parts, image["id"]))
            # Roboflow repeats a class's name for an unused parent, so the used one goes last.
            uses = Counter(item["category_id"] for item in dataset.get("annotations", ()))
            ranked = sorted(dataset["categories"], key=lambda category: uses[category["id"]])
            categories = {category["name"]: category["id"] for category in ranked}
        except (KeyError, TypeError, AttributeError):
            raise InputError(
                f"{source} is not a COCO annotation file, with images and categories."
            ) from None
        labels: dict[int | str, str] = {}
        for job in jobs:
            parts = _parts(str(job.source))
            scored = [(_common_ending(parts, other), id_) for other, id_ in by_name[parts[-1]]]
            best = [id_ for length, id_ in scored if length == max(n for n, _ in scored)]
            if len(best) != 1:
                raise InputError(
                    f"{source} lists {len(best) or 'no'} images that could be {job.label}. "
                    "Predict on that dataset's images alone, or leave out --coco-ids."
                )
            if labels.setdefault(best[0], job.label) != job.label:
                raise InputError(
                    f"{labels[best[0]]} and {job.label} both match one image in {source}. "
                    "Leave one of them out."
                )
        return cls({label: id_ for id_, label in labels.items()}, categories)


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).replace("\\", "/").split("/")


def _common_ending(a: Sequence[str], b: Sequence[str]) -> int:
    pairs = list(zip(reversed(a), reversed(b), strict=False))
    return next((i for i, (x, y) in enumerate(pairs) if x != y), len(pairs))


def record_names(lines: bool, coco: bool, ids: CocoIds | None) -> list[str]:
    wanted = {LINES: lines, COCO_RESULTS: coco, COCO_IMAGES: coco and ids is None}
    return [name for name in wanted if wanted[name]]


@contextmanager
def open_records(
    out: Path, names: Sequence[str], ids: CocoIds | None = None
) -> Iterator[Callable[[Detections], None]]:
    """Yield a function that adds one picture to each of the files `names` in `out`.

    They replace earlier ones only if the block succeeds.
    """
    image_count = result_count = 0
    class_names: Sequence[str] = ()

    def add(found: Detections) -> None:
        nonlocal image_count, result_count, class_names
        image_count += 1
        class_names = found.class_names
        image_id = ids.images[str(found.source)] if ids else image_count
        frame = {} if found.frame is None else {"frame": found.frame}
        if LINES in files:
            record = {"source": found.source, **frame, **found.to_dict()}
            files[LINES].write(_json(record) + "\n")
        if COCO_IMAGES in files:
            height, width = found.image_size
            image = {"id": image_id, "file_name": found.source, "height": height, "width": width}
            _append(files[COCO_IMAGES], image | frame, image_count)
        if COCO_RESULTS in files:
            known = found[np.isin(found.class_name, list(ids.categories))] if ids else found
            for result in known.to_coco(image_id, ids.categories if ids else None):
                result_count += 1
                _append(files[COCO_RESULTS], result, result_count)

    with ExitStack() as moves, ExitStack() as closes:
        files: dict[str, TextIO] = {}
        for name in names:
            partial = moves.enter_context(atomic_path(out / name))
            # A file name that is not UTF-8 comes out as a JSON escape.
            file = partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n")
            files[name] = closes.enter_context(file)
        if COCO_RESULTS in files:
            files[COCO_RESULTS].write("[")
        if COCO_IMAGES in files:
            files[COCO_IMAGES].write('{"info": {}, "annotations": [], "images": [')
        yield add
        if COCO_RESULTS in files:
            files[COCO_RESULTS].write("\n]\n")
        if COCO_IMAGES in files:
            categories = [{"id": i, "name": name} for i, name in enumerate(class_names, start=1)]
            files[COCO_IMAGES].write(f'\n], "categories": {json.dumps(categories)}}}\n')


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _append(file: TextIO, item: Any, number: int) -> None:
    # Escaped, because pycocotools reads in the system's encoding.
    file.write(("\n" if number == 1 else ",\n") + json.dumps(item))
