"""Label Studio's own JSON and JSON-MIN: the tasks, their annotations and their images."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import AliasChoices, Field

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files import embedded
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.parsing import LabelFile, read_json
from rcnn_deploy.data.files.schemas import Record, check
from rcnn_deploy.data.formats.label_studio.regions import ResultItem, read_regions
from rcnn_deploy.data.labels.entries import DEFAULT_CLASS, Entry, Reading

UNLABELLED = "Tasks with no submitted annotation were skipped"
SEVERAL = "Tasks have several annotations; the ground truth was used, or else the latest"
UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)")


class Annotation(Record):
    result: list[ResultItem] | None
    cancelled: bool | None = Field(None, validation_alias=AliasChoices("was_cancelled", "skipped"))
    ground_truth: bool | None = None
    changed: str | None = Field(None, validation_alias=AliasChoices("updated_at", "created_at"))


class Task(Record):
    data: dict[str, Any]
    annotations: list[Annotation] | None = Field(
        None, validation_alias=AliasChoices("annotations", "completions")
    )


def recognises(file: LabelFile) -> bool:
    return any(
        isinstance(task, dict)
        and (
            {"annotation_id", "annotator"} <= task.keys()
            or ("data" in task and task.keys() & {"annotations", "completions", "predictions"})
        )
        for task in (file.json if isinstance(file.json, list) else [file.json])
    )


def read(paths: Sequence[Path], reading: Reading) -> None:
    folder = reading.folder
    originals: dict[str, set[str]] = {}
    for photo in folder.images:
        originals.setdefault(_as_uploaded(photo.name), set()).add(photo.name)
    for path in paths:
        for index, record in enumerate(_tasks(read_json(path))):
            task = check(Task, record, path, index)
            name = _image_name(task, f"{path}: task {index + 1}")
            image = embedded.extract(name, path) if name.startswith("data:") else None
            name = f"task {index + 1}" if image else name
            image = image or folder.image_named(name, path)
            if image is None and (upload := UPLOAD.fullmatch(name)):
                image = _original(originals.get(_as_uploaded(upload[1]), set()), path, folder)
            done = [each for each in task.annotations or () if not each.cancelled]
            if not done:
                reading.entries.append(Entry(path, name, image, left_out=UNLABELLED))
                continue
            entry = Entry(path, name, image, split=folder.split_of(path, by_name=True))
            if len(done) > 1:
                reading.problems.add(SEVERAL, entry.title)
            best = max(done[::-1], key=lambda each: (bool(each.ground_truth), each.changed or ""))
            results = best.result or []
            entry.size = _stated_size(results) or (entry.measure() if results else None)
            entry.labels = list(read_regions(results, entry, reading.problems))
            reading.entries.append(entry)
    labels = [label for entry in reading.entries for label in entry.labels]
    if not any(label.name for label in labels):
        for label in labels:
            label.name = DEFAULT_CLASS


def _tasks(content: Any) -> Iterator[Any]:
    """The tasks in their full form. JSON-MIN has a flat row for each annotation of a task."""
    rebuilt: dict[str, Any] = {}
    for index, row in enumerate(content if isinstance(content, list) else [content]):
        if not isinstance(row, dict) or isinstance(row.get("data"), dict) or "annotations" in row:
            yield row
            continue
        task = rebuilt.setdefault(str(row.get("id", f"#{index}")), {"data": row, "annotations": []})
        values = [value for field in row.values() if isinstance(field, list) for value in field]
        results = [
            value | {"id": "", "value": value} for value in values if isinstance(value, dict)
        ]
        if results or row.get("annotation_id"):
            task["annotations"].append({"result": results, "updated_at": row.get("updated_at")})
    yield from rebuilt.values()


def _image_name(task: Task, place: str) -> str:
    """The path in the task's image address, which may stand under any key."""
    paths = {key: _path_in(value) for key, value in task.data.items() if isinstance(value, str)}
    images = {key: path for key, path in paths.items() if is_image_file(path)}
    if len(names := set(images.values())) == 1:
        return names.pop()
    tags = {result.to_name for each in task.annotations or () for result in each.result or ()}
    if len(tags) <= 1:
        for key in (*tags, "image"):
            if key in (images or paths):
                return paths[key]
    raise InputError(
        f"{place} has {len(images) or 'no'} images in its data. Only a project with one image "
        "in each task can be read; put its address under the key `image`."
    )


def _path_in(address: str) -> str:
    if local := re.search(r"/local-files/?\?d=([^&]*)", address):
        return unquote(local[1])
    return unquote(address.partition("?")[0]) if "://" in address else address


def _as_uploaded(name: str) -> str:
    """An upload's name has underscores for spaces, and loses most punctuation."""
    return re.sub(r"[^-\w.]", "", fold(unquote(name)).replace(" ", "_"))


def _original(names: set[str], path: Path, folder: Folder) -> Path | None:
    if len(names) > 1:
        raise InputError(
            f"{path} labels an upload that could be {' or '.join(sorted(names)[:2])}. "
            "Use the copies in Label Studio's media/upload folder."
        )
    return folder.image_named(min(names), path) if names else None


def _stated_size(results: list[ResultItem]) -> tuple[int, int] | None:
    """What the percentages are of. The editor states 1x1 for an image that it has not loaded."""
    for result in results:
        height, width = int(result.original_height or 0), int(result.original_width or 0)
        if min(height, width) > 1:
            return height, width
    return None
