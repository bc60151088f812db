"""Polygons from a GIS over georeferenced pictures, or from QuPath over any picture."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.coordinates import (
    LONGITUDE_LATITUDE,
    UNPLACED,
    CoordinateError,
    map_bounds,
    read_crs,
    to_pixels,
)
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.pictures.opening import open_picture
from rcnn_deploy.core.pictures.picture import Georeference
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.layout import MASK_ENDING
from rcnn_deploy.data.files.parsing import LabelFile
from rcnn_deploy.data.files.slow_steps import track_if_slow
from rcnn_deploy.data.formats.maps import qupath
from rcnn_deploy.data.formats.maps.classes import Unnamed, name_classes
from rcnn_deploy.data.formats.maps.layers import Layer, bounding_boxes, read_layers
from rcnn_deploy.data.labels.entries import NO_AREA_SHAPES, Entry, Label, Reading
from rcnn_deploy.data.labels.outlines import as_polygons
from rcnn_deploy.data.labels.parts import join_segmentations, with_holes

SUFFIXES = (".geojson", ".gpkg", ".shp")
ELSEWHERE = "Polygons lie on none of the pictures that they could label, and were skipped"
NO_DATA = "Polygons lie where their picture has no data, and were skipped"
_IN_PIXELS = Georeference((1, 0, 0, 0, 1, 0), None)


def recognises(file: LabelFile) -> bool:
    if file.path.suffix.lower() != ".json":
        return True
    first = file.json[0] if isinstance(file.json, list) and file.json else file.record
    return isinstance(first, dict) and first.get("type") in ("FeatureCollection", "Feature")


def read(paths: list[Path], reading: Reading) -> None:
    """A file labels the picture that it is named after, or else every picture that it lies on."""
    folder, pictures = reading.folder, _Pictures(reading.folder)
    layers = [
        layer
        for path in track_if_slow("Reading labels", paths, len(paths))
        for layer in read_layers(path)
    ]
    owners = [_named_image(layer.path, folder) for layer in layers]
    taken = set(filter(None, owners))
    entries: dict[Path, Entry] = {}
    objects: list[Unnamed] = []
    for layer, owner in zip(layers, owners, strict=True):
        if regions := qupath.drop_regions(layer):
            reading.problems.add(qupath.REGIONS, layer.path, regions)
        if layer.skipped:
            reading.problems.add(NO_AREA_SHAPES, layer.path, layer.skipped)
        if (layer.skipped or regions) and not layer.shapes:
            continue  # A picture with only points on it is not known to be background.
        boxes, used = bounding_boxes(layer.shapes), set[int]()
        with _naming(layer.path):
            layer.crs = _crs_of(layer, boxes, pictures.measured(owner) if owner else None)
            images = [owner] if owner else pictures.under(layer, boxes, taken)
            for image in images:
                entry = entries.get(image) or pictures.entry(image, layer.path)
                labels = dict(_labels(layer, boxes, entry, reading, used))
                if owner or any(_is_well_inside(label, entry) for label in labels.values()):
                    _refuse_repeat(entries.setdefault(image, entry), layer)
                    entry.labels += labels.values()
                    objects += [(entry, labels[i], layer, layer.attributes[i]) for i in labels]
        if owner and layer.shapes and not used and entries[owner].size:
            raise _apart(layer, str(owner))
        if unused := len(layer.shapes) - len(used):
            reading.problems.add(ELSEWHERE, layer.path, unused)
    if not entries and (drawn := [layer for layer in layers if layer.shapes]) and folder.images:
        raise _apart(drawn[0], f"any georeferenced picture in {folder.root}")
    reading.entries += entries.values()
    name_classes(objects, reading)


class _Measured(NamedTuple):
    """size: None if the picture can't be read, which is reported later."""

    size: tuple[int, int] | None = None
    place: Georeference | None = None


class _Pictures:
    """The folder's pictures, and where they lie. Each header is read once."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._measured: dict[Path, _Measured] = {}
        self._bounds: dict[str | None, np.ndarray] = {}

    def measured(self, image: Path) -> _Measured:
        if image not in self._measured:
            self._measured[image] = _Measured()
            with suppress(InputError):
                picture = open_picture(image)
                if picture.is_georeferenced:
                    require_extra("geo", "Reading labels from a map", "rasterio", "shapely")
                self._measured[image] = _Measured(picture.size, picture.georeference)
        return self._measured[image]

    def entry(self, image: Path, source: Path) -> Entry:
        size, place = self.measured(image)
        split = self._folder.split_of(image) or self._folder.split_of(source, by_name=True)
        entry = Entry(source, image.name, image, size=size, split=split, place=place)
        if size:
            entry.mask_size()  # It refuses a picture that is too large for masks.
        return entry

    def under(self, layer: Layer, boxes: np.ndarray, taken: set[Path]) -> list[Path]:
        """The georeferenced pictures besides `taken` that its extent reaches, in its own split."""
        if not (len(boxes) and self._placed):
            return []
        if layer.crs not in self._bounds:
            self._bounds[layer.crs] = np.full((len(self._placed), 4), np.nan)
            for row, each in zip(
                self._bounds[layer.crs], map(self.measured, self._placed), strict=True
            ):
                assert each.place and each.size
                with suppress(CoordinateError):  # It lies where that system doesn't reach.
                    row[:] = map_bounds(each.place, each.size, layer.crs)
        extent = np.r_[boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)]
        reached = (self._placed[i] for i in np.flatnonzero(_meet(self._bounds[layer.crs], extent)))
        split = self._folder.split_of(layer.path)
        return [
            image
            for image in reached
            if image not in taken and (not split or self._folder.split_of(image) in (split, None))
        ]

    @cached_property
    def _placed(self) -> list[Path]:
        photos = (image for image in self._folder.images if not MASK_ENDING.search(image.stem))
        return [image for image in photos if self.measured(image).place]


def _named_image(path: Path, folder: Folder) -> Path | None:
    stem = Path(path.stem).stem if is_image_file(path.stem) else path.stem  # a.tif.geojson
    short = MASK_ENDING.sub("", stem)  # a_labels.geojson
    return folder.image_for(path, stem=stem) or folder.image_at(folder.stem_key(path, short))


def _crs_of(layer: Layer, boxes: np.ndarray, owner: _Measured | None) -> str | None:
    """None stands for the picture's own coordinates, which are pixels if it has no georeference."""
    is_geojson = layer.path.suffix.lower().endswith("json")
    fits_degrees = is_geojson and (np.abs(boxes) <= (180, 90, 180, 90)).all()
    if owner and owner.size and not owner.place:
        is_tiny = len(boxes) and fits_degrees and (boxes[:, 2:] - boxes[:, :2] < 1).all()
        if layer.crs or is_tiny:
            raise CoordinateError(
                "it is in map coordinates, but its picture has no georeference of its own. Save "
                "the picture as a GeoTIFF, as a world file beside it is not read"
            )
        return None
    if layer.crs:
        require_extra("geo", "Reading labels from a map", "rasterio")
        read_crs(layer.crs)
    return layer.crs or (LONGITUDE_LATITUDE if fits_degrees else None)


def _labels(
    layer: Layer, boxes: np.ndarray, entry: Entry, reading: Reading, used: set[int]
) -> Iterator[tuple[int, Label]]:
    """The layer's shapes that lie on the entry's picture, by index. Those are added to `used`."""
    if not (entry.size and entry.image):
        return
    bounds = np.array([0, 0, *entry.size[::-1]])
    place = entry.place or (UNPLACED if (boxes[:, 1] < 0).all() else _IN_PIXELS)
    near = np.flatnonzero(_meet(boxes, np.array(map_bounds(place, entry.size, layer.crs))))
    rings = [ring for index in near for polygon in layer.shapes[index] for ring in polygon]
    if not rings:
        return
    points = to_pixels(place, np.concatenate(rings), layer.crs)
    # Rounded, so that a point on a pixel's corner is not left a hair to one side of it.
    moved = iter(np.split(points.round(3), np.cumsum([len(ring) for ring in rings])))
    shapes = [[[next(moved) for _ in polygon] for polygon in layer.shapes[i]] for i in near]
    in_pixels = bounding_boxes(shapes)
    inside = np.flatnonzero(_meet(in_pixels, bounds))
    used.update(near[inside].tolist())
    has_data = _have_data(entry.image, in_pixels[inside])
    if blank := np.count_nonzero(~has_data):
        reading.problems.add(NO_DATA, entry.image, int(blank))
    for index in inside[has_data]:
        outlines = map(as_polygons, shapes[index])
        pieces = [with_holes(outer, holes, entry) for outer, *holes in outlines]
        feature = int(near[index])
        yield feature, Label("", join_segmentations(pieces, entry), origin=layer.origins[feature])


def _is_well_inside(label: Label, entry: Entry) -> bool:
    """Polygons that were clipped to one picture often reach a hair into the next."""
    assert entry.size
    x1, y1, x2, y2 = np.clip(label.extent, 0, entry.size[::-1] * 2)
    return bool(min(x2 - x1, y2 - y1) >= 1)


def _have_data(image: Path, boxes: np.ndarray) -> np.ndarray:
    """bool [N]. A town's buildings also lie under the blank margin of a picture of part of it."""
    picture, has_data = open_picture(image), np.ones(len(boxes), bool)
    if not picture.may_lack_data:
        return has_data
    inside = boxes.clip(0, picture.size[::-1] * 2)
    centres = ((inside[:, :2] + inside[:, 2:]) / 2).astype(int)
    order = np.lexsort((centres // 512).T)  # So each of the file's tiles is decoded about once.
    for index in track_if_slow("Looking under the labels", order, len(order)):
        x, y = centres[index].tolist()
        window = (max(x - 2, 0), max(y - 2, 0), x + 3, y + 3)  # A lone pixel may be a dark shadow.
        has_data[index] = picture.has_data(picture.read(window), window).any()
    return has_data


def _meet(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    return np.all((boxes[:, :2] < box[2:]) & (box[:2] < boxes[:, 2:]), axis=1)


def _refuse_repeat(entry: Entry, layer: Layer) -> None:
    """The same layer is often kept in two formats, and its objects must not count twice."""
    if entry.source != layer.path and entry.source.stem == layer.path.stem:
        raise InputError(
            f"{entry.image} is labelled in {entry.source} and in {layer.path}. Give the one file "
            "to use."
        )


def _apart(layer: Layer, pictures: str) -> InputError:
    x, y = layer.shapes[0][0][0][0]
    system = "the picture's own coordinates" if layer.crs is None else f"{layer.crs:.60}"
    return InputError(
        f"No polygon of {layer.path} lies on {pictures}. Its first point is ({x:.8g}, {y:.8g}), "
        f"which was read in {system}. Set its coordinate system in a GIS, and export it again. "
        "Labels in pixels must be named like their picture, and it must have no georeference."
    )


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except CoordinateError as error:
        raise InputError(f"{path} can't be laid over its picture: {error}.") from None
