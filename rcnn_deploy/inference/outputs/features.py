"""A picture's objects as polygons with attributes, in GeoJSON or in a GeoPackage."""

import io
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rcnn_deploy.core.borders import polygons_with_holes
from rcnn_deploy.core.coordinates import (
    LONGITUDE_LATITUDE,
    UNPLACED,
    CoordinateError,
    ground_steps,
    read_crs,
    to_map,
)
from rcnn_deploy.core.detections import Detections, decimals
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path, write_bytes
from rcnn_deploy.core.measuring.scale import significant
from rcnn_deploy.core.pictures.picture import Georeference

# A tenth of a millimetre, which is far less than a pixel even of a drone's picture.
_DEGREE_DECIMALS = 9
# Objects are converted this many at a time: one call for each is slow, and one for all is large.
_AT_ONCE = 2000
_FIELDS = {
    **{"object_id": np.int32, "class_id": np.int32, "class_name": object},
    **{"confidence": np.float64, "area": np.int64, "area_m2": np.float64},
}


class Feature(NamedTuple):
    """polygons: each is its outer ring and then its holes. A ring, [K, (x, y)], is closed."""

    polygons: list[list[np.ndarray]]
    properties: dict[str, Any]


def write_geojson(path: Path, found: Detections, place: Georeference | None) -> None:
    """In longitude and latitude if `place` says where on Earth it is, and otherwise in pixels."""
    place = place if place and place.crs else None
    try:
        with atomic_path(path) as partial, partial.open("w", encoding="ascii") as file:
            file.write('{"type": "FeatureCollection", "features": [')
            for count, feature in enumerate(_features(found, place, LONGITUDE_LATITUDE)):
                record = _on_the_globe(feature) if place else _for_qupath(feature)
                file.write((",\n" if count else "\n") + json.dumps({"type": "Feature"} | record))
            file.write("\n]}\n")
    except CoordinateError as error:
        raise InputError(
            f"{found.source} has no longitude and latitude: {error}. Use --save gpkg, which keeps "
            "the picture's own coordinates."
        ) from None


def write_geopackage(path: Path, found: Detections, place: Georeference | None) -> None:
    """In the picture's own coordinate system, as the layer `objects`."""
    import shapely
    from pyogrio.raw import write

    crs = place and place.crs
    if crs:
        try:
            read_crs(crs)
        except CoordinateError as error:
            raise InputError(f"Can't save {found.source} as gpkg: {error}.") from None
    shapes, rows = [], []
    for polygons, properties in _features(found, place or UNPLACED, None):
        shapes.append(shapely.MultiPolygon([(outer, holes) for outer, *holes in polygons]).wkb)
        rows.append(properties)
    columns = [np.array([row[key] for row in rows], kind) for key, kind in _FIELDS.items()]
    content = io.BytesIO()
    with warnings.catch_warnings(), _undated():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        write(
            content,
            np.array(shapes, object),
            columns,
            list(_FIELDS),
            layer="objects",
            driver="GPKG",
            geometry_type="MultiPolygon",
            crs=crs,
            dataset_options={"VERSION": "1.2"},  # Older GIS programs warn of a later one.
        )
    write_bytes(path, content.getvalue())


@contextmanager
def _undated() -> Iterator[None]:
    """A GeoPackage records when it was written. With a fixed date, equal runs write equal bytes."""
    import pyogrio

    before = pyogrio.get_gdal_config_option("OGR_CURRENT_DATE")
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "1970-01-01T00:00:00.000Z"})
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": before})


def _features(found: Detections, place: Georeference | None, crs: str | None) -> Iterator[Feature]:
    """Outer rings go anticlockwise and holes clockwise, as RFC 7946 asks."""
    for start in range(0, len(found), _AT_ONCE):
        some = found[start : start + _AT_ONCE]
        features = list(_in_pixels(some, start, place))
        rings = [ring for feature in features for polygon in feature.polygons for ring in polygon]
        if place and rings:
            points = to_map(place, np.concatenate(rings), crs)
            rings = np.split(points, np.cumsum([len(ring) for ring in rings[:-1]], dtype=int))
        moved = iter(rings)
        for polygons, properties in features:
            wound = [[_wound(next(moved), i == 0) for i in range(len(each))] for each in polygons]
            yield Feature(wound, properties)


def _in_pixels(found: Detections, before: int, place: Georeference | None) -> Iterator[Feature]:
    """A model without masks gives its boxes. An object with no area has no valid polygon."""
    boxes = np.reshape(decimals(found.xyxy), (-1, 4))
    steps = ground_steps(place, (boxes[:, :2] + boxes[:, 2:]) / 2) if place else None
    pixel_areas = np.full(len(found), np.nan) if steps is None else np.abs(np.linalg.det(steps))
    scores, names = decimals(found.confidence), found.class_name.tolist()
    for index, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
        if found.instance_masks is None:
            area = (x2 - x1) * (y2 - y1)
            polygons = [[np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)])]]
        else:
            patch = found.instance_masks[index].patch()
            area, polygons = np.count_nonzero(patch.pixels), polygons_with_holes(patch)
        if round(area) > 0:
            ids = before + index + 1, int(found.class_id[index])
            sizes = round(area), significant(area * pixel_areas[index])
            values = (*ids, names[index], scores[index], *sizes)
            yield Feature(polygons, dict(zip(_FIELDS, values, strict=True)))


def _wound(ring: np.ndarray, anticlockwise: bool) -> np.ndarray:
    x, y = (ring - ring[0]).astype(np.float64).T
    return ring if (x[:-1] @ y[1:] > x[1:] @ y[:-1]) == anticlockwise else ring[::-1]


def _geometry(polygons: list[list[np.ndarray]]) -> dict[str, Any]:
    lists = [[ring.round(_DEGREE_DECIMALS).tolist() for ring in polygon] for polygon in polygons]
    if len(lists) == 1:
        return {"type": "Polygon", "coordinates": lists[0]}
    return {"type": "MultiPolygon", "coordinates": lists}


def _on_the_globe(feature: Feature) -> dict[str, Any]:
    polygons = feature.polygons
    if any(np.ptp(outer[:, 0]) > 180 for outer, *_ in polygons):
        polygons = list(_cut_at_the_antimeridian(polygons))
    return {"geometry": _geometry(polygons), "properties": feature.properties}


def _cut_at_the_antimeridian(polygons: list[list[np.ndarray]]) -> Iterator[list[np.ndarray]]:
    """Or a GIS would draw the object the long way round the Earth."""
    import shapely

    eastward = [[np.c_[ring[:, 0] % 360, ring[:, 1]] for ring in polygon] for polygon in polygons]
    whole = shapely.MultiPolygon([(outer, holes) for outer, *holes in eastward])
    for west, turn in ((0, 0), (180, 360)):
        half = whole.intersection(shapely.box(west, -90, west + 180, 90))
        for part in shapely.get_parts(shapely.set_precision(half, 10**-_DEGREE_DECIMALS)):
            rings = (shapely.get_coordinates(ring) - (turn, 0) for ring in shapely.get_rings(part))
            if part.area:
                yield [_wound(ring, i == 0) for i, ring in enumerate(rings)]


def _for_qupath(feature: Feature) -> dict[str, Any]:
    """QuPath takes an object's class and numbers only from keys of its own."""
    plain = {key: value for key, value in feature.properties.items() if key != "area_m2"}
    own = {
        "objectType": "detection",
        "classification": {"name": plain["class_name"]},
        "measurements": {key: plain[key] for key in ("object_id", "confidence", "area")},
    }
    return {"geometry": _geometry(feature.polygons), "properties": plain | own}
