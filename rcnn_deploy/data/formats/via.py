"""VGG Image Annotator 1 and 2: JSON exports, project files and CSV exports."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError, close_match_hint, listing
from rcnn_deploy.data.files import embedded
from rcnn_deploy.data.files.limits import MAX_JSON_BYTES
from rcnn_deploy.data.files.parsing import LabelFile, parse_json, read_start, read_text, reading_csv
from rcnn_deploy.data.files.schemas import Coordinate, Record, check, coordinates
from rcnn_deploy.data.labels.entries import DEFAULT_CLASS, NO_AREA_SHAPES, Entry, Label, Reading
from rcnn_deploy.data.labels.geometry import bounds, ellipse, polygon
from rcnn_deploy.data.labels.origins import Origin

CSV_HEADER = re.compile(r"^.*region_shape_attributes.*", re.MULTILINE | re.IGNORECASE)
FLAG_VALUES = frozenset({"true", "false", "yes", "no"})
# What a shape with no name is, by the first of these that it has.
SHAPE_BY_KEY = {"all_points_x": "polygon", "width": "rect", "rx": "ellipse", "r": "circle"}
NOT_LABELLED = (
    "Images have no regions, and were left out as not labelled yet "
    "(to keep one, set its file attribute `background` to yes)"
)

# An object, and the values of its attributes. A checkbox may have several.
Unnamed = tuple[Entry, Label, dict[str, tuple[str, ...]]]


class Image(Record):
    filename: str
    regions: Any = None
    file_attributes: Any = None
    base64_img_data: str | None = None


class Region(Record):
    shape_attributes: dict[str, Any]
    region_attributes: dict[str, Any] | None = None
    csv_row: int | None = None  # Our own key, from `_parse_csv`.


class Polyline(Record):
    all_points_x: list[Coordinate]
    all_points_y: list[Coordinate]


def recognises(file: LabelFile) -> bool:
    if _is_csv(file):
        return CSV_HEADER.search(read_start(file.path)) is not None
    return "_via_img_metadata" in file.record or any(
        isinstance(image, dict) and "regions" in image for image in file.record.values()
    )


def _is_csv(file: LabelFile) -> bool:
    return file.path.suffix.lower() == ".csv"


def _parse_csv(path: Path) -> dict[str, Any]:
    """Rebuild the JSON export from a CSV one, which has a row for each region."""
    text = read_text(path, MAX_JSON_BYTES)
    header = CSV_HEADER.search(text)
    if header is None or "filename" not in header[0].lower():
        raise InputError(f"{path} has no filename column in its header row. Export it again.")
    images: dict[str, Any] = {}
    with reading_csv(path):
        rows = csv.DictReader(
            io.StringIO(text[header.start() :], ""),
            delimiter=max(",;\t", key=header[0].count),
            skipinitialspace=True,
        )
        rows.fieldnames = [name.strip("# ").lower() for name in rows.fieldnames or ()]
        for row in rows:
            place = f"{path}, row {rows.line_num},"
            name = row.get("filename") or ""
            shape, attributes = (
                parse_json(row.get(column) or "{}", place)
                for column in ("region_shape_attributes", "region_attributes")
            )
            if name.strip() or shape:
                image = images.setdefault(name, {"filename": name, "regions": []})
                if not shape:
                    image["file_attributes"] = parse_json(row.get("file_attributes") or "{}", place)
                region = {"shape_attributes": shape, "region_attributes": attributes}
                image["regions"].append(region | {"csv_row": rows.line_num})
    return images


def read(file: LabelFile, reading: Reading) -> list[Unnamed]:
    """Add the file's images. Their objects wait for `name_classes`, which sees every file."""
    path, folder = file.path, reading.folder
    content = _parse_csv(path) if _is_csv(file) else file.record
    images = content.get("_via_img_metadata", content)
    if not isinstance(images, dict):
        raise InputError(f"{path}: _via_img_metadata should be an object. Save the project again.")
    split = folder.split_of(path, by_name=True)
    unnamed: list[Unnamed] = []
    for key, record in sorted(images.items()):
        image = check(Image, record, path, key)
        found = folder.image_named(image.filename, path)
        if found is None and image.base64_img_data:
            found = embedded.extract(image.base64_img_data, path)
        entry = Entry(path, image.filename, found, split=split)
        labelled = _is_background(image.file_attributes)
        regions = image.regions or []
        if not isinstance(regions, dict | list):
            raise InputError(f"{path}: {key}.regions should be a list. Export again.")
        items = regions.items() if isinstance(regions, dict) else enumerate(regions)
        for number, (index, item) in enumerate(items, start=1):
            place = (path, key, "regions", index)
            region = check(Region, item, *place) if item else None
            if region is None or not region.shape_attributes:
                continue
            labelled = True
            label = _read_shape(region.shape_attributes, place)
            if label is None:
                reading.problems.add(NO_AREA_SHAPES, entry.title)
                continue
            row = region.csv_row
            label.origin = Origin(path, "row", row) if row else Origin(path, "region", number)
            entry.labels.append(label)
            attributes = (region.region_attributes or {}).items()
            unnamed.append((entry, label, {k: vs for k, v in attributes if (vs := _values(v))}))
        entry.left_out = None if labelled else NOT_LABELLED
        reading.entries.append(entry)
    return unnamed


def _is_background(attributes: Any) -> bool:
    """VIA lists every image that was added to it, so having no regions doesn't say this."""
    items = attributes.items() if isinstance(attributes, dict) else ()
    values = (v for key, value in items if key.casefold() == "background" for v in _values(value))
    return any(value.casefold() in ("yes", "true", "1") for value in values)


def _read_shape(shape: dict[str, Any], place: tuple[Any, ...]) -> Label | None:
    implied = next((name for key, name in SHAPE_BY_KEY.items() if key in shape), None)
    match shape.get("name") or implied:
        case "polygon" | "polyline" as kind:
            outline = check(Polyline, shape, *place)
            xs, ys = outline.all_points_x, outline.all_points_y
            if len(xs) != len(ys):
                raise InputError(
                    f"{place[0]}: region {place[3]} of {place[1]} has {len(xs)} x and {len(ys)} y "
                    "coordinates. Draw it again."
                )
            if kind == "polyline" and len(xs) < 3:
                return None
            return Label(DEFAULT_CLASS, (polygon(zip(xs, ys, strict=True)),))
        case "rect":
            x, y, width, height = coordinates(shape, "x y width height", *place)
            return Label(
                DEFAULT_CLASS, box=bounds([(x, y), (x + width, y + height)]), fillable=True
            )
        case "circle":
            x, y, radius = coordinates(shape, "cx cy r", *place)
            return Label(DEFAULT_CLASS, (ellipse(x, y, radius, radius),))
        case "ellipse":  # VIA's angle is in radians.
            return Label(
                DEFAULT_CLASS, (ellipse(*coordinates(shape, "cx cy rx ry theta?", *place)),)
            )
        case "point":
            return None
        case other:
            raise InputError(
                f"{place[0]}: region {place[3]} of {place[1]} has the unknown shape {other!r:.40}. "
                "Draw it as a polygon, rect, circle or ellipse."
            )


def _values(value: Any) -> tuple[str, ...]:
    if isinstance(value, dict):
        value = [option for option, ticked in value.items() if ticked]
    items = value if isinstance(value, list) else [value]
    texts = (str(item).strip() for item in items if item is not None)
    return tuple(text for text in texts if text)


def name_classes(by_file: list[list[Unnamed]], reading: Reading) -> None:
    """Name each object from `--class-attribute`, or else from the only one that can be meant."""
    unnamed, chosen = [each for own in by_file for each in own], reading.options.class_attribute
    columns: dict[str, Counter[tuple[str, ...]]] = {}
    for _, _, attributes in unnamed:
        for key, values in attributes.items():
            columns.setdefault(key, Counter())[values] += 1
    if chosen == "none" or not unnamed or not (columns or chosen):
        return
    chosen = chosen or _class_attribute(unnamed, columns)
    if chosen not in columns:
        choices = (
            f"{key[:60]!r} ({listing((' + '.join(v)[:30] for v in counts), 4)})"
            for key, counts in columns.items()
        )
        cause = (
            f"no object has the attribute {chosen!r}.{close_match_hint(chosen, columns)}"
            if chosen
            else "it is not clear which attribute is the class."
        )
        reading.ambiguity = (
            f"In {unnamed[0][0].source}, {cause} "
            f"There are {listing(choices, 8) or 'none'}. "
            "Pass --class-attribute NAME, or --class-attribute none for a single class."
        )
        return
    for entry, label, attributes in unnamed:
        values = attributes.get(chosen, ("",))
        label.name = values[0]
        if len(values) > 1:
            reading.ambiguity = (
                f"{entry.title} has an object that is both {values[0]!r} and {values[1]!r}. "
                f"Tick one value of {chosen!r}, or pass another --class-attribute."
            )


def _class_attribute(
    unnamed: list[Unnamed], columns: dict[str, Counter[tuple[str, ...]]]
) -> str | None:
    """The attribute that most objects have, with one value each, if there is just one such."""
    likely = [
        key
        for key, counts in columns.items()
        if 2 * counts.total() > len(unnamed)
        and all(len(values) == 1 for values in counts)
        and not all(values[0].casefold() in FLAG_VALUES for values in counts)
        and not 20 < len(counts) == counts.total()  # a serial number or a caption
    ]
    if not likely:
        return None
    for _, _, attributes in unnamed:
        named_by_another = attributes and likely[0] not in attributes
        if named_by_another or len({attributes.get(key) for key in likely}) > 1:
            return None
    return likely[0]
