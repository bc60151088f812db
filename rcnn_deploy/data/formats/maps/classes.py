"""Which of a map layer's attributes is the class."""

from collections.abc import Mapping, Sequence
from typing import Any

from rcnn_deploy.core.errors import close_match_hint, listing
from rcnn_deploy.data.formats.maps.layers import Layer
from rcnn_deploy.data.formats.masks.classes import only_class
from rcnn_deploy.data.labels.entries import Entry, Label, Reading

# Attributes with these names, in any case, are the class without asking. The first is our own.
CLASS_ATTRIBUTES = ("class_name", "classname", "classification", "class", "category", "label")
LAYER = "layer"  # Every object has this attribute: the name of its layer, unless it has its own.
_NOT_CLASSES = ("objectType", "object_type", LAYER)  # QuPath's kinds of object
# An attribute with more values than this, all of them different, is a serial number or a caption.
_MOST_SINGLES = 20
_ADVICE = "Pass --class-attribute NAME, or --class-attribute none for a single class."

# An object, and the layer and the attributes that it came from.
Unnamed = tuple[Entry, Label, Layer, Mapping[str, Any]]


def name_classes(objects: Sequence[Unnamed], reading: Reading) -> None:
    """Name each object, or else set the reading's `ambiguity`."""
    chosen = reading.options.class_attribute
    columns: dict[str, dict[int, Any]] = {
        LAYER: {i: each[2].name for i, each in enumerate(objects)}
    }
    for index, (*_, attributes) in enumerate(objects):
        for key, value in attributes.items():
            columns.setdefault(key, {})[index] = _plain(value)
    column: dict[int, Any] = {}
    if chosen is None:
        column = _known_column(columns)
        reading.ambiguity = None if column else _doubt(objects, columns)
    elif chosen != "none" and chosen in columns:
        column = columns[chosen]
    elif chosen != "none":
        reading.ambiguity = (
            f"No object in {reading.folder.given} has the attribute {chosen!r}."
            f"{close_match_hint(chosen, columns)} There are {listing(columns, 12)}. {_ADVICE}"
        )
    unnamed = "" if column else only_class(reading)
    # A polygon that is added to a layer of our own results has no attributes yet.
    if CLASS_ATTRIBUTES[0] in columns and len(names := set(column.values())) == 1:
        unnamed = str(names.pop())
    for index, (_, label, _, _) in enumerate(objects):
        label.name = str(column.get(index, unnamed))
    reading.numbered = bool(column) and all(label.name.isdecimal() for _, label, _, _ in objects)


def _plain(value: Any) -> Any:
    """QuPath's class is an object, with a name or with the names of its levels."""
    if isinstance(value, dict):
        names = value.get("names")
        return ": ".join(map(str, names)) if isinstance(names, list) else str(value.get("name", ""))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else str(value)


def _known_column(columns: Mapping[str, dict[int, Any]]) -> dict[int, Any]:
    """Each object takes the first that it has, since layers from different tools may be mixed."""
    merged: dict[int, Any] = {}
    for name in CLASS_ATTRIBUTES:
        for column in (columns[key] for key in columns if key.casefold() == name):
            values = set(column.values())
            is_count = name == "label" and len(values) > 1 and not _has_text(column)
            # A label image that was turned into polygons numbers its objects as `label`.
            if not (is_count or _MOST_SINGLES < len(values) == len(column)):
                merged = column | merged
    return merged


def _has_text(column: Mapping[int, Any]) -> bool:
    return any(isinstance(value, str) for value in column.values())


def _doubt(objects: Sequence[Unnamed], columns: Mapping[str, dict[int, Any]]) -> str | None:
    """What to ask if the objects seem to be of several kinds."""
    layers: dict[int, Layer] = {}
    for entry, _, layer, _ in objects:
        if (first := layers.setdefault(id(entry), layer)) is not layer:
            return (
                f"{entry.image} is labelled by {first.name} in {first.path} and by {layer.name} in "
                f"{layer.path}. Pass --class-attribute {LAYER} to make each layer a class, or "
                "--class-attribute none for a single class, or give just one file."
            )
    choices = []
    for key, column in columns.items():
        values = dict.fromkeys(column.values())
        is_named_so = key.casefold() in ("class_id", "classid", "label", "type")
        is_usual = len(column) >= 0.9 * len(objects) and (is_named_so or _has_text(column))
        if key not in _NOT_CLASSES and is_usual and 1 < len(values) <= len(column) / 2:
            choices.append(f"{key[:60]!r} ({listing((str(v)[:30] for v in values), 4)})")
    if not choices:
        return None
    return f"In {objects[0][2].path}, the class could be {listing(choices, 8)}. {_ADVICE}"
