"""The JSON and CSV files of a `predict` run, which are valid and on disk after every picture."""

from __future__ import annotations

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.growing import GrowingFile
from rcnn_deploy.inference.outputs.tables import Tables
from rcnn_deploy.inference.runs.inputs import Input

LINES, COCO_RESULTS, COCO_IMAGES = "detections.jsonl", "coco_results.json", "coco_images.json"
TABLE, COUNTS = "objects.csv", "counts.csv"
# A kill may come between two files, and pycocotools refuses a result whose image is not listed.
_WRITING_ORDER = (LINES, COCO_IMAGES, COCO_RESULTS, TABLE, COUNTS)
_MOST_PARTS = 32  # of a path that are compared


class CocoFile(NamedTuple):
    path: Path
    content: Any  # its parsed JSON


@dataclass(frozen=True)
class CocoIds:
    """A dataset's own numbering, which COCO results must use to be scored against it."""

    images: dict[str, int | str]  # by each input's label
    categories: dict[str, int]  # by class name

    @classmethod
    def match(cls, file: CocoFile, inputs: Sequence[Input]) -> Self:
        """Find each input among the file's images, by the longest ending that their paths share."""
        source, dataset = file
        ids: dict[tuple[str, ...], list[int | str]] = {}
        try:
            for image in dataset["images"]:
                for ending in _endings(image["file_name"]):
                    ids.setdefault(ending, []).append(image["id"])
            # Roboflow repeats a class's name for an unused parent, so the used one goes last.
            uses = Counter(item["category_id"] for item in dataset.get("annotations", ()))
            ranked = sorted(dataset["categories"], key=lambda category: uses[category["id"]])
            categories = {category["name"]: category["id"] for category in ranked}
        except (KeyError, TypeError, AttributeError):
            raise InputError(
                f"{source} is not a COCO annotation file, with images and categories."
            ) from None
        labels: dict[int | str, str] = {}
        for item in inputs:
            best = next(filter(None, map(ids.get, _endings(str(item.source)))), [])
            if len(best) != 1:
                raise InputError(
                    f"{source} lists {len(best) or 'no'} images that could be {item.label}. "
                    "Predict on that dataset's images alone, or leave out --coco-ids."
                )
            if labels.setdefault(best[0], item.label) != item.label:
                raise InputError(
                    f"{labels[best[0]]} and {item.label} both match one image in {source}. "
                    "Leave one of them out."
                )
        return cls({label: id_ for id_, label in labels.items()}, categories)


def _endings(path: str) -> list[tuple[str, ...]]:
    """The path's last parts, from all of them down to the file's name."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")[-_MOST_PARTS:]
    return [tuple(parts[start:]) for start in range(len(parts))]


def record_names(kinds: Collection[str], ids: CocoIds | None) -> list[str]:
    wanted = {
        LINES: "jsonl" in kinds,
        COCO_RESULTS: "coco" in kinds or ids is not None,
        COCO_IMAGES: "coco" in kinds and ids is None,
        TABLE: "csv" in kinds,
        COUNTS: "csv" in kinds,
    }
    return [name for name in wanted if wanted[name]]


@contextmanager
def open_records(
    out: Path,
    names: Sequence[str],
    ids: CocoIds | None = None,
    on_close: Callable[[dict[str, str]], object] = lambda digests: None,
    tables: Tables | None = None,
) -> Iterator[Callable[[Detections], None]]:
    """Yield a function that adds one picture to each of the files `names` in `out`.

    However the block ends, the files are valid and hold the same pictures. With none, none is made.
    `on_close` gets the digest of each file as it was written.
    """
    with closing(_Records(out, names, ids, tables or Tables())) as records:
        try:
            yield records.add
        finally:
            on_close(records.digests())


class _Progress(NamedTuple):
    images: int
    results: int
    sizes: dict[str, int]  # of each file, without its tail
    hashes: dict[str, Any]  # of those bytes


class _Records:
    def __init__(
        self, out: Path, names: Sequence[str], ids: CocoIds | None, tables: Tables
    ) -> None:
        self._out, self._ids, self._tables = out, ids, tables
        self._names = [name for name in _WRITING_ORDER if name in names]
        self._files: dict[str, GrowingFile] = {}
        self._tails: dict[str, bytes] = {}
        # Replaced in one step, so an interrupt can't leave it between two pictures.
        self._done = _Progress(0, 0, {}, {})

    def add(self, found: Detections) -> None:
        if not self._files:
            self._create(found.class_names)
        ids, done = self._ids, self._done
        image_id = ids.images[str(found.source)] if ids else done.images + 1
        frame = {} if found.frame is None else {"frame": found.frame, "time": found.time}
        height, width = found.image_size
        image = {"id": image_id, "file_name": found.source, "height": height, "width": width}
        texts, results = {COCO_IMAGES: _items([image | frame], done.images)}, []
        if LINES in self._files:
            line = {"source": found.source, **frame, **found.to_dict()}
            texts[LINES] = json.dumps(line, ensure_ascii=False) + "\n"
        if COCO_RESULTS in self._files:
            known = found[np.isin(found.class_name, list(ids.categories))] if ids else found
            results = known.to_coco(image_id, ids.categories if ids else None)
            texts[COCO_RESULTS] = _items(results, done.results)
        if TABLE in self._files:
            texts[TABLE] = self._tables.objects(found)
        if COUNTS in self._files:
            texts[COUNTS] = self._tables.counts(found)
        hashes = {name: sha.copy() for name, sha in done.hashes.items()}
        for name, file in self._files.items():
            # A file name that is not UTF-8 comes out as an escape.
            content = texts[name].encode(errors="backslashreplace")
            file.append(content)
            hashes[name].update(content)
        sizes = {name: file.size for name, file in self._files.items()}
        self._done = _Progress(done.images + 1, done.results + len(results), sizes, hashes)

    def digests(self) -> dict[str, str]:
        digests = {}
        for name, sha in self._done.hashes.items():
            whole = sha.copy()
            whole.update(self._tails[name])
            digests[name] = whole.hexdigest()
        return digests

    def close(self) -> None:
        """Take back a picture that only some of the files have."""
        with ExitStack() as stack:
            for name, file in self._files.items():
                if not self._done.images:
                    stack.callback(file.path.unlink, missing_ok=True)
                stack.callback(file.close)
                if self._done.images:
                    with suppress(InputError):  # What ended the run is the error to show.
                        file.cut(self._done.sizes[name])

    def _create(self, class_names: Sequence[str]) -> None:
        categories = json.dumps([{"id": i, "name": name} for i, name in enumerate(class_names, 1)])
        index = '{"info": {}, "annotations": [], "images": ['
        heads_and_tails = {
            LINES: ("", ""),
            COCO_IMAGES: (index, f'\n], "categories": {categories}}}\n'),
            COCO_RESULTS: ("[", "\n]\n"),
            TABLE: (self._tables.objects_head, ""),
            COUNTS: (self._tables.counts_head, ""),
        }
        for name in self._names:
            head, self._tails[name] = map(str.encode, heads_and_tails[name])
            self._files[name] = GrowingFile.create(self._out / name, head, self._tails[name])
            self._done.hashes[name] = hashlib.sha256(head)


def _items(items: Sequence[Any], before: int) -> str:
    """Elements of a JSON list, escaped because pycocotools reads in the system's encoding."""
    return "".join(
        (",\n" if index else "\n") + json.dumps(item) for index, item in enumerate(items, before)
    )
