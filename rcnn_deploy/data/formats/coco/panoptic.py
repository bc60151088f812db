"""COCO's panoptic format: a JSON file of segments, and a PNG for each photo with their ids."""

from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.folder import Folder, path_parts
from rcnn_deploy.data.files.mask_images import read_segment_files
from rcnn_deploy.data.files.schemas import Category, Record, check
from rcnn_deploy.data.labels.entries import Reading


class PanopticCategory(Category):
    isthing: bool = True


class Segment(Record):
    id: int
    category_id: int
    bbox: Any = None
    iscrowd: Any = 0


class Picture(Record):
    image_id: str
    file_name: str
    segments_info: list[Segment]


class Document(Record):
    annotations: list[Picture]
    categories: list[PanopticCategory]


def recognises(content: dict[str, Any]) -> bool:
    records = content["annotations"]
    first = records[0] if isinstance(records, list) and records else None
    return isinstance(first, dict) and "segments_info" in first


def as_instances(content: dict[str, Any], path: Path, reading: Reading) -> dict[str, Any]:
    """The same file as COCO instances. Only things are objects; stuff, such as sky, is not."""
    document, boxes_only = check(Document, content, path), reading.options.boxes_only
    # CVAT calls every class stuff.
    things = [c for c in document.categories if c.isthing] or document.categories
    stuff = {c.id for c in document.categories} - {c.id for c in things}
    files = [] if boxes_only else _mask_files(document.annotations, path, reading.folder)
    masks = read_segment_files(files)
    records = []
    for index, picture in enumerate(document.annotations):
        for segment in picture.segments_info:
            record = segment.model_dump() | {"image_id": picture.image_id}
            if segment.category_id in stuff:
                reading.problems.add("Regions of stuff classes count as background", path)
            elif boxes_only:
                records.append(record)
            elif runs := masks[files[index]].objects.get(segment.id):
                records.append(record | {"segmentation": runs.coco()})
            else:
                reading.problems.add("Segments that their PNG lacks were skipped", files[index])
    categories = [category.model_dump() for category in things]
    return content | {"annotations": records, "categories": categories}


def _mask_files(pictures: list[Picture], path: Path, folder: Folder) -> list[Path]:
    """They are in a folder named like the file. The nearest such folder counts."""
    named = (file for file in folder.files if fold(path.stem) in folder.key(file)[:-1])
    ranked = sorted(named, key=lambda file: file.is_relative_to(path.parent))
    by_name = {
        key[key.index(fold(path.stem)) + 1 :]: file for file in ranked if (key := folder.key(file))
    }
    files = []
    for picture in pictures:
        if (file := by_name.get(tuple(map(fold, path_parts(picture.file_name))))) is None:
            raise InputError(
                f"{path} is COCO panoptic, whose masks are PNGs, and {picture.file_name:.200} is "
                f"not in {path.with_suffix('')}. Put the PNGs there, or pass --boxes-only."
            )
        files.append(file)
    return files
