"""ImageJ's regions of interest (ROIs): a zip from the ROI Manager, or loose .roi files."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.files.folders import is_stray
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.pictures.opening import open_picture
from rcnn_deploy.core.text_files import read_bytes
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.limits import MAX_COORDINATE, MAX_OBJECTS, MAX_TEXT_BYTES
from rcnn_deploy.data.files.parsing import LabelFile
from rcnn_deploy.data.files.slow_steps import track_if_slow
from rcnn_deploy.data.formats.masks.classes import class_names, only_class
from rcnn_deploy.data.labels.entries import NO_AREA_SHAPES, Entry, Label, Reading
from rcnn_deploy.data.labels.geometry import ellipse
from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.data.labels.outlines import as_polygons
from rcnn_deploy.data.labels.parts import even_odd

# As in a_rois.zip, a_RoiSet.zip, RoiSet_a.zip and a bare RoiSet.zip.
_SET_WORD = re.compile(r"(^|[ _.-]+)roi[ _-]?(s|set)?$|^roi[ _-]?(s|set)?[ _.-]+", re.IGNORECASE)
_SAVE_AGAIN = "Save it again from ImageJ's ROI Manager."


def recognises(file: LabelFile) -> bool:
    if file.path.suffix.lower() == ".roi":
        return True
    try:
        if not file.path.is_file():
            return False
        with zipfile.ZipFile(file.path) as archive:
            members = _members(archive)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return _SET_WORD.search(file.path.stem) is not None  # Then its damage is reported.
    return bool(members) and all(member.filename.lower().endswith(".roi") for member in members)


def read(paths: list[Path], reading: Reading) -> None:
    require_extra("imagej", "Reading ImageJ's ROIs", "roifile")
    sets: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        is_named = path.suffix.lower() == ".zip" or _image_of(path, reading.folder)
        sets[path if is_named else path.parent].append(path)  # A zip was unpacked into a folder.
    grouped: list[tuple[int, Label]] = []
    for source, files in track_if_slow("Reading ROIs", sets.items(), len(sets)):
        image = _image_of(source, reading.folder) or _only_image(source, reading.folder)
        split = reading.folder.split_of(files[0])
        entry = Entry(source, _stem(source) or source.name, image, split=split)
        entry.size = entry.measure()
        reading.entries.append(entry)
        if entry.size:
            grouped += _read_set(files, entry, reading)
    _name_classes(grouped, reading)


def _stem(source: Path) -> str:
    stem = _SET_WORD.sub("", source.name if source.is_dir() else source.stem)
    return Path(stem).stem if is_image_file(stem) else stem  # a.tif.zip


def _image_of(source: Path, folder: Folder) -> Path | None:
    if not (stem := _stem(source)):
        return None
    return folder.image_beside(source, stem) or folder.image_for(source, stem=stem)


def _only_image(source: Path, folder: Folder) -> Path | None:
    """A set that names no image, such as RoiSet.zip, labels the only image of its folder."""
    if _stem(source) and not source.is_dir():
        return None
    images = [image for image in folder.images if image.parent == source] or [
        image for image in folder.images if image.parent == source.parent
    ]
    if len(images) > 1:
        raise InputError(
            f"The ROIs in {source} could belong to {images[0].name} or {images[1].name}. Name each "
            f"set after its image, as in {images[0].stem}.zip."
        )
    return images[0] if images else None


def _read_set(files: list[Path], entry: Entry, reading: Reading) -> list[tuple[int, Label]]:
    """Add the ROIs to `entry`, and return each with the number of its group."""
    from roifile import ImagejRoi

    grouped, last_position = [], 0
    for path in files:
        try:
            for origin, content in _contents(path):
                roi = ImagejRoi.frombytes(content)
                if label := _label(roi, entry):
                    label.origin = origin
                    grouped.append((roi.group, label))
                    last_position = max(last_position, roi.position, roi.z_position, roi.t_position)
                else:
                    reading.problems.add(NO_AREA_SHAPES, entry.source)
        except InputError:
            raise
        except Exception as error:  # zipfile and roifile raise many kinds on a damaged file.
            raise InputError(f"{path} can't be read: {error!s:.200}. {_SAVE_AGAIN}") from None
    # In a picture of one frame, a position can only be the channel that the ROI was drawn on.
    if last_position > 1 and entry.image and open_picture(entry.image).frames > 1:
        raise InputError(
            f"{entry.source} has ROIs past the first of several slices or frames. Save each as a "
            "picture of its own, with its ROIs."
        )
    entry.labels = [label for _, label in grouped]
    return grouped


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    files = (member for member in archive.infolist() if not member.is_dir())
    return [member for member in files if not any(map(is_stray, member.filename.split("/")))]


def _contents(path: Path) -> Iterator[tuple[Origin, bytes]]:
    if path.suffix.lower() == ".roi":
        yield Origin(path), read_bytes(path, MAX_TEXT_BYTES, _SAVE_AGAIN)
        return
    with zipfile.ZipFile(path) as archive:
        members = _members(archive)
        if len(members) > MAX_OBJECTS or sum(m.file_size for m in members) > MAX_TEXT_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_OBJECTS:,} ROIs or {MAX_TEXT_BYTES:,} unpacked "
                "bytes. Cut the image into tiles."
            )
        for number, member in enumerate(members, start=1):
            # Other methods unpack all that they are given, whatever size the zip states.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("ImageJ doesn't use its kind of compression")
            name = PurePosixPath(member.filename).stem  # as the ROI Manager lists it
            with archive.open(member) as file:
                yield (
                    Origin.of(path, "ROI number", number, name, "ROI"),
                    file.read(member.file_size),
                )


def _label(roi: Any, entry: Entry) -> Label | None:
    """None for points, lines and text. ImageJ's coordinates are of pixels' corners, like ours."""
    kind = roi.roitype.name
    if roi.subtype.name in ("TEXT", "IMAGE"):
        return None
    if roi.composite or kind in ("POLYGON", "FREEHAND", "TRACED"):
        return Label("", even_odd(as_polygons(roi.coordinates(multi=True)), entry))
    if kind not in ("RECT", "OVAL"):
        return None
    x, y, width, height = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
    if roi.subpixelrect:
        x, y, width, height = roi.xd, roi.yd, roi.widthd, roi.heightd
    if not (np.abs([x, y, width, height]) <= MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is not a number within ±{MAX_COORDINATE:,}")
    if kind == "RECT":
        return Label("", box=(x, y, x + width, y + height), fillable=True)
    return Label("", (ellipse(x + width / 2, y + height / 2, width / 2, height / 2),))


def _name_classes(grouped: list[tuple[int, Label]], reading: Reading) -> None:
    """A group is a class. ImageJ keeps the groups' names in its settings, and not in the ROIs."""
    groups = {group for group, _ in grouped}
    if groups <= {0} or reading.options.class_attribute == "none":
        names = dict.fromkeys(groups, only_class(reading))
    else:
        listed = class_names(reading.folder, groups - {0})
        reading.class_names, reading.numbered = list(listed.values()), not listed
        names = {group: listed.get(group, str(group)) for group in groups}
    for group, label in grouped:
        label.name = names[group]
