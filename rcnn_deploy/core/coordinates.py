"""From a georeferenced picture's pixels to the map, and back. It needs the `geo` extra.

Points are float64 [N, (x, y)]. A coordinate system is WKT or a code, such as "EPSG:4326".
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from rcnn_deploy.core.boxes import Box
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.pictures.picture import Georeference

LONGITUDE_LATITUDE = "EPSG:4326"
# A GIS shows a picture that has no georeference with its rows going down from y = 0.
UNPLACED = Georeference((1, 0, 0, 0, -1, 0), None)
_EARTH_CENTRED = "EPSG:4978"  # x, y and z in metres
_CODE = re.compile(r"([A-Za-z]+):(\w+)")
# WKT can hold PROJ's own syntax, in which a parameter may name a file or an address to read. Only
# these parameters are let through, which is enough for what GDAL writes.
_PLAIN_PARAMETER = re.compile(
    r"\+(?:(?:proj|datum|ellps|units|axis|pm|sweep)=\w+|nadgrids=@null"
    r"|(?:[abfhkR]|rf|zone|alpha|gamma|lonc|to_meter|towgs84|(?:lat|lon|[kxy])_\w+)=[-+\d.,e]+)"
    r'(?=[ "])'
    r'|using[ _]towgs84=[-\d.,]+"'  # in the name that PROJ makes up for a datum
)
_NAMES_A_FILE = re.compile(r"=|PARAMETERFILE|PROJ4_GRIDS|GEOIDMODEL", re.IGNORECASE)


class CoordinateError(InputError):
    """A coordinate system can't be used, or points can't be taken into it."""


def to_map(place: Georeference, pixels: np.ndarray, crs: str | None = None) -> np.ndarray:
    """The points in `crs`, or else in the picture's own coordinate system."""
    matrix = np.reshape(place.transform, (2, 3))
    return _reproject(pixels @ matrix[:, :2].T + matrix[:, 2], place.crs, crs)


def to_pixels(place: Georeference, points: np.ndarray, crs: str | None = None) -> np.ndarray:
    """The opposite of `to_map`."""
    matrix = np.reshape(place.transform, (2, 3))
    if not np.linalg.det(matrix[:, :2]):
        raise CoordinateError("the picture's georeference gives its pixels no area")
    return (_reproject(points, crs, place.crs) - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T


def map_bounds(place: Georeference, size: tuple[int, int], crs: str | None) -> Box:
    """A box in `crs` around a picture of this `size`."""
    height, width = size
    corners = to_map(place, np.array([[0, 0], [width, 0], [0, height], [width, height]]))
    left, bottom, right, top = np.r_[corners.min(axis=0), corners.max(axis=0)].tolist()
    if place.crs and crs and place.crs != crs:
        from rasterio.warp import transform_bounds

        with _explained():
            systems = read_crs(place.crs), read_crs(crs)
            left, bottom, right, top = transform_bounds(*systems, left, bottom, right, top)
    return (left, bottom, right, top) if left <= right else (-180, bottom, 180, top)


def ground_steps(place: Georeference, pixels: np.ndarray) -> np.ndarray | None:
    """[N, 2, 2]: at each point, the matrix that takes a step in pixels to metres on the ground.

    A map's own units won't do: they may be degrees, and a metre of Web Mercator is half a metre
    in Oslo. None if the coordinate system doesn't say where on Earth the picture is.
    """
    from rasterio.warp import transform

    if place.crs is None:
        return None
    points = to_map(place, (pixels[:, None] + [[0, 0], [1, 0], [0, 1]]).reshape(-1, 2))
    try:
        with _explained():
            systems = read_crs(place.crs), read_crs(_EARTH_CENTRED)
            in_space = np.transpose(transform(*systems, *points.T, np.zeros(len(points))))
    except CoordinateError:
        return None
    triples = in_space.reshape(-1, 3, 3)
    steps = (triples[:, 1:] - triples[:, :1]).transpose(0, 2, 1)
    # R keeps the lengths of the two steps and the angle between them, in their own plane.
    return np.linalg.qr(steps).R


@lru_cache(maxsize=256)
def read_crs(text: str) -> Any:
    """rasterio's `CRS`. Its own readers of free text would also take a path or an address."""
    from rasterio.crs import CRS

    if _NAMES_A_FILE.search(_PLAIN_PARAMETER.sub("", text)):
        raise CoordinateError("its coordinate system refers to another file, which is never opened")
    with _explained():
        code = _CODE.fullmatch(text)
        if code and code[1].upper() in ("EPSG", "ESRI", "IGNF", "OGC"):
            return CRS.from_authority(code[1].upper(), code[2])
        return CRS.from_wkt(text)


def _reproject(points: np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    if not (source and target and len(points)) or source == target:
        return points
    from rasterio.warp import transform

    with _explained():
        moved = np.transpose(transform(read_crs(source), read_crs(target), *points.T))
    if not np.isfinite(moved).all():
        raise CoordinateError("its coordinates lie outside their coordinate system")
    return moved


@contextmanager
def _explained() -> Iterator[None]:
    import rasterio

    try:
        with rasterio.Env():  # Without it, GDAL also prints its errors.
            yield
    except CoordinateError:
        raise
    except Exception as error:  # rasterio doesn't publish the types of GDAL's errors.
        raise CoordinateError(f"its coordinates can't be converted ({error!s:.150})") from None
