"""Write COCO JSON that is a whole dataset after every photo, however the writing ends."""

import json
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pycocotools import mask as coco_mask

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.files.growing import GrowingFile
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.dataset import Instance, Sample
from rcnn_deploy.data.formats.target import AddLabels, Target

_BETWEEN_LISTS, _TAIL = b'\n],\n"annotations": [', b"\n]}\n"
_FIRST_ROOM = 4096  # bytes


@contextmanager
def write(target: Target, split: str) -> Iterator[AddLabels]:
    """SPLIT/annotations.json, an object to a line. Ids count from 1, as CVAT needs."""
    # ASCII with escapes, since pycocotools opens the file in the system's encoding.
    info = json.dumps({"description": target.credit or "Converted by rcnn-deploy"})
    categories = [{"id": i, "name": name} for i, name in enumerate(target.class_names, start=1)]
    head = f'{{"info": {info},\n"categories": {json.dumps(categories)},\n"images": ['
    with closing(_Document(target.folder / split / "annotations.json", head.encode())) as document:
        yield document.add


class _Document:
    """Two lists grow in one file: the annotations at its end, and the images into blank room.

    The room doubles whenever it runs out, so the bytes written stay in proportion to the dataset.
    """

    def __init__(self, path: Path, head: bytes) -> None:
        self._head, self._room = head, _FIRST_ROOM
        self._images, self._image_count, self._object_count = bytearray(), 0, 0
        self._file = GrowingFile.create(path, self._start(self._room), _TAIL)

    def add(self, sample: Sample, name: str) -> None:
        image_id = self._image_count + 1
        image = {"id": image_id, "file_name": name, "height": sample.height, "width": sample.width}
        line = _item(image)
        annotations = b"".join(
            _item({"id": number, "image_id": image_id} | _annotation(instance, sample))
            for number, instance in enumerate(sample.instances, self._object_count + 1)
        )
        if (needed := len(self._images) + len(line)) > self._room:
            self._rewrite(2 * needed)
        # The image goes last. Listed without its objects, it would pass for background.
        self._file.append(annotations)
        self._file.overwrite(len(self._head) + len(self._images), line)
        self._images += line
        self._image_count, self._object_count = image_id, self._object_count + len(sample.objects)

    def close(self) -> None:
        with suppress(InputError):  # On a full disk the blank room stays, which JSON allows.
            self._rewrite(len(self._images))
        self._file.close()

    def _start(self, room: int) -> bytes:
        return self._head + self._images.ljust(room) + _BETWEEN_LISTS

    def _rewrite(self, room: int) -> None:
        self._file.check_unchanged()
        path = self._file.path
        with atomic_path(path) as partial, partial.open("wb") as new, path.open("rb") as old:
            new.write(self._start(room))
            old.seek(len(self._start(self._room)))
            shutil.copyfileobj(old, new)
            self._file.close()  # Windows can't replace an open file.
        self._file, self._room = GrowingFile(path, _TAIL), room


def _item(record: dict[str, Any]) -> bytes:
    return (b",\n" if record["id"] > 1 else b"\n") + json.dumps(record).encode()


def _annotation(instance: Instance, sample: Sample) -> dict[str, Any]:
    x1, y1, x2, y2 = instance.box
    rle: Any = instance.rle(sample.height, sample.width)
    parts = instance.segmentation or ()
    return {
        "category_id": instance.class_id + 1,
        "iscrowd": int(instance.crowd),
        **({} if instance.score is None else {"score": instance.score}),
        "bbox": [round(value, 6) for value in (x1, y1, x2 - x1, y2 - y1)],
        "area": int(coco_mask.area(rle)) if rle else round((x2 - x1) * (y2 - y1), 6),
        "segmentation": rle if isinstance(parts, RleMask) else [part.tolist() for part in parts],
    }
