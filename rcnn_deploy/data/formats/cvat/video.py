"""The tracks of "CVAT for video 1.1", as the shapes on each frame."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

from pydantic import PositiveInt

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.layout import LABEL_FOLDER, split_named
from rcnn_deploy.data.files.schemas import Record, Side, check
from rcnn_deploy.data.labels.entries import Entry, Reading

FRAME_NAME = re.compile(r"frame_(\d{1,9})", re.IGNORECASE)
BETWEEN_KEYFRAMES = "Frames lie between a track's keyframes with no shape, and were left out"
BY_ORDER = "Frames were matched with photos in the order of their names, CVAT's default"


class Shape(Record):
    frame: int
    outside: bool = False


class Task(Record):
    mode: str = ""
    subset: str = ""
    size: int | None = None
    start_frame: int = 0
    stop_frame: int | None = None
    step: PositiveInt = 1  # The task holds only one frame in so many of the video's.
    height: Side = 0
    width: Side = 0


def frames(
    root: Element, path: Path, folder: Folder, reading: Reading
) -> Iterator[tuple[Entry, list[Element]]]:
    """Each frame's entry, still without labels, and its shapes as an image's export has them."""
    tracks: dict[str, list[Element]] = defaultdict(list)
    for track in root.iterfind("track"):
        tracks[track.get("subset", "")].append(track)
    for subset, own in tracks.items():
        task = _task(root, path)
        shapes, next_shapes = _by_frame(own, path)
        images = _images(task, subset, path, folder, reading)
        reach = 0  # Frames before this one lack the shape of an object that is in them.
        split = split_named((subset or task.subset,)) or folder.split_of(path, by_name=True)
        for number in sorted(shapes.keys() | images.keys()):
            size = (task.height, task.width)  # Only a video's export states it, and masks need it.
            entry = Entry(path, f"frame_{number:06}", images.get(number), [], size, split)
            entry.size = entry.size or entry.measure()
            entry.left_out = BETWEEN_KEYFRAMES if number < reach else None
            reach = max(reach, next_shapes.get(number, 0))
            yield entry, shapes.get(number, [])


def _task(root: Element, path: Path) -> Task:
    """A task's or a job's facts. A project has a task for each video, so there they are unknown."""
    sizes = (*root.iterfind("meta/original_size/*"), *root.iterfind("meta/task/original_size/*"))
    fields = (*root.iterfind("meta/task/*"), *root.iterfind("meta/job/*"), *sizes)
    stated = {field.tag: text for field in fields if (text := (field.text or "").strip())}
    step = re.search(r"step\s*=\s*([1-9]\d{0,8})", stated.get("frame_filter", ""))
    return check(Task, stated | {"step": step[1] if step else "1"}, path, "meta")


def _by_frame(tracks: list[Element], path: Path) -> tuple[dict[int, list[Element]], dict[int, int]]:
    """Each frame's visible shapes, and the frame by which all of their tracks have another.

    CVAT writes a shape for every frame that it exports. Other programs may write only keyframes.
    """
    shapes: dict[int, list[Element]] = defaultdict(list)
    next_shapes: dict[int, int] = defaultdict(int)
    for track in tracks:
        place = (path, "track", track.get("id", ""))
        states = [check(Shape, element.attrib, *place) for element in track]
        for element, state in zip(track, states, strict=True):
            if not state.outside:
                element.set("label", track.get("label", ""))
                element.set("track_id", track.get("id", ""))
                element.set("group_id", track.get("group_id", "0"))
                shapes[state.frame].append(element)
        for state, following in pairwise(sorted(states, key=lambda state: state.frame)):
            if not state.outside:
                next_shapes[state.frame] = max(next_shapes[state.frame], following.frame)
    return shapes, next_shapes


def _images(
    task: Task, subset: str, path: Path, folder: Folder, reading: Reading
) -> dict[int, Path]:
    """The picture of each frame. Another export's frames have the same names, so must not count."""
    home = path.parent.parent if LABEL_FOLDER.fullmatch(fold(path.parent.name)) else path.parent
    near = [image for image in folder.images if image.is_relative_to(home)]
    if subset:
        near = [image for image in near if fold(subset) in folder.key(image)[:-1]]
    if len({image.parent for image in near}) > 1:
        # A folder named like the file, or else the export's own.
        names = (fold(path.stem), "images")
        named = ([i for i in near if fold(i.parent.name) == name] for name in names)
        near = next(filter(None, named), near)
    numbered = [(int(name[1]), i) for i in near if (name := FRAME_NAME.fullmatch(i.stem))]
    if near and (task.mode == "annotation" or not (numbered or task.mode)):
        return _in_order(task, near, path, reading)
    if not numbered:
        raise InputError(
            f'{path} is "CVAT for video", and its frames are not here. Export it with "Save '
            'images" on, or put the frames beside it as frame_000000.png and so on.'
        )
    images: dict[int, Path] = {}
    for number, image in numbered:
        if images.setdefault(number, image) != image:
            raise InputError(
                f"{path} labels frame {number}, which could be {images[number]} or {image}. "
                "Put each export in a folder of its own."
            )
    last = max(images) if task.stop_frame is None else task.stop_frame
    if (min(images), max(images)) == (task.start_frame + 1, last + 1):
        raise InputError(
            f"{path} counts frames from {task.start_frame}, but the pictures start at "
            f"{images[min(images)]}. Number them as it does; ffmpeg has -start_number."
        )
    # Nobody saw the other frames, so their objects have no shapes.
    shown = range(task.start_frame, last + 1, task.step)
    return {number: image for number, image in images.items() if number in shown}


def _in_order(task: Task, photos: list[Path], path: Path, reading: Reading) -> dict[int, Path]:
    """A task made of photos keeps their names, but this export gives only their numbers."""
    plain = sorted(photos, key=str)
    natural = sorted(photos, key=lambda p: re.sub(r"\d+", lambda m: m[0].zfill(20), str(p)))
    if len(photos) != task.size or task.step > 1 or plain != natural:
        raise InputError(
            f"{path} is CVAT for video, which doesn't name the photos, and their order can't be "
            'told. Export the task as "CVAT for images 1.1".'
        )
    reading.problems.add(BY_ORDER, path)
    return dict(enumerate(plain, start=task.start_frame))
