"""The polygons of a GeoJSON file, a GeoPackage or a shapefile, in their own coordinates.

GDAL could read all three, but it goes by a file's content, which can tell it to open any other
file or address. Each reader here knows one format, and is given the bytes or an open database.
"""

import io
import re
import sqlite3
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core.coordinates import LONGITUDE_LATITUDE
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.text_files import read_bytes
from rcnn_deploy.data.files.limits import MAX_JSON_BYTES, MAX_YAML_BYTES
from rcnn_deploy.data.files.parsing import read_json
from rcnn_deploy.data.labels.origins import Origin

_TOO_LARGE = "Clip it to your pictures' area."
# As in EPSG:32616, urn:ogc:def:crs:EPSG::32616 and http://www.opengis.net/def/crs/EPSG/0/32616.
_NAMED_CRS = re.compile(r"\b(EPSG|ESRI|IGNF|OGC)[:/](?:[\d.]*[:/])?(\w+)$", re.IGNORECASE)
# A GeoPackage's geometry starts with 8 bytes, and then an envelope of this size, by its flags.
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)

Polygons = list[list[np.ndarray]]  # each an outer ring and then its holes, [K, (x, y)]


@dataclass
class Layer:
    """crs: None if the file doesn't say. skipped: how many features have no polygon."""

    path: Path
    name: str
    crs: str | None = None
    shapes: list[Polygons] = field(default_factory=list)
    attributes: list[Mapping[str, Any]] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    skipped: int = 0

    def add(
        self, geometry: Mapping[str, Any] | None, attributes: Mapping[str, Any], origin: Origin
    ) -> None:
        """geometry: in GeoJSON's form."""
        if polygons := [rings for rings in map(_rings, _polygons(geometry)) if rings]:
            self.shapes.append(polygons)
            self.origins.append(origin)
            self.attributes.append({k: v for k, v in attributes.items() if v not in (None, "")})
        else:
            self.skipped += 1


def bounding_boxes(shapes: list[Polygons]) -> np.ndarray:
    outlines = (np.concatenate([outer for outer, *_ in polygons]) for polygons in shapes)
    return np.reshape([(points.min(axis=0), points.max(axis=0)) for points in outlines], (-1, 4))


def read_layers(path: Path) -> list[Layer]:
    reader = {".gpkg": _read_geopackage, ".shp": _read_shapefile}.get(path.suffix.lower())
    if reader:
        require_extra("geo", f"Reading {path.name}", "shapely", "shapefile")
    try:
        return list((reader or _read_geojson)(path))
    except InputError:
        raise
    except Exception as error:  # SQLite, GEOS and pyshp each raise many kinds on a damaged file.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{path} can't be read as a map layer: {cause:.200}. Export it again, with plain "
            "polygons."
        ) from None


def _polygons(geometry: Mapping[str, Any] | None) -> Iterator[Any]:
    match geometry and geometry["type"]:
        case "Polygon":
            yield geometry["coordinates"]  # type: ignore[index]
        case "MultiPolygon":
            yield from geometry["coordinates"]  # type: ignore[index]
        case "GeometryCollection":
            for part in geometry["geometries"]:  # type: ignore[index]
                yield from _polygons(part)


def _rings(polygon: Iterable[Any]) -> list[np.ndarray]:
    """Without heights, and without the last point where it repeats the first."""
    rings = [np.array([point[:2] for point in ring], np.float64) for ring in polygon if len(ring)]
    if not all(ring.shape[1:] == (2,) and np.isfinite(ring).all() for ring in rings):
        raise ValueError("a point is not a pair of numbers")
    return [ring[:-1] if len(ring) > 1 and (ring[0] == ring[-1]).all() else ring for ring in rings]


def _read_geojson(path: Path) -> Iterator[Layer]:
    content, layer = read_json(path), Layer(path, path.stem)
    if isinstance(content, list):  # QuPath can leave out the collection around its features.
        content = {"features": content}
    if stated := content.get("crs"):
        named = _NAMED_CRS.search(str(stated["properties"].get("name")))
        if not named:
            raise InputError(
                f"{path} doesn't give its coordinate system by a code, such as EPSG:32616, and "
                "links are never followed. Export it in longitude and latitude."
            )
        is_default = named[2].upper() == "CRS84"
        layer.crs = LONGITUDE_LATITUDE if is_default else f"{named[1]}:{named[2]}".upper()
    features = [content] if content.get("type") == "Feature" else content["features"]
    for number, feature in enumerate(features, start=1):
        plane = (feature["geometry"] or {}).get("plane", {})  # QuPath's
        if plane.get("z") or plane.get("t"):
            raise InputError(
                f"{path} has objects past the first of several slices or frames. Save each as a "
                "picture of its own, with its objects."
            )
        origin = Origin.of(path, "feature", number, feature.get("id"))
        layer.add(feature["geometry"], feature.get("properties") or {}, origin)
    yield layer


def _read_geopackage(path: Path) -> Iterator[Layer]:
    import shapely

    if not path.is_file():
        raise ValueError("it is not a file")
    # While a GIS has it open, the latest edits are in a log beside it. Otherwise SQLite must not
    # start one, as the folder may be read-only.
    mode = "mode=ro" if Path(f"{path.resolve()}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
        database.execute("PRAGMA trusted_schema = OFF")
        database.row_factory = sqlite3.Row
        tables = "SELECT lower(name) FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        stored = {name for (name,) in database.execute(tables)}

        def rows(table: str) -> Iterator[dict[str, Any]]:
            if table.lower() not in stored:  # A view is a query, which need never end.
                raise ValueError(f"it has no plain table {table}")
            return map(
                dict, database.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
            )

        systems = {row["srs_id"]: _stated_crs(row) for row in rows("gpkg_spatial_ref_sys")}
        for listed in list(rows("gpkg_geometry_columns")):
            layer = Layer(path, listed["table_name"], systems[listed["srs_id"]])
            keys = database.execute("SELECT name FROM pragma_table_info(?) WHERE pk", [layer.name])
            id_column = next((name for (name,) in keys), "")
            units = f"layer {layer.name}, feature", f"layer {layer.name}, {id_column}"
            for number, row in enumerate(rows(layer.name), start=1):
                origin = Origin.of(path, units[0], number, row.get(id_column), units[1])
                blob = row.pop(next(k for k in row if k.lower() == listed["column_name"].lower()))
                shape = blob and shapely.from_wkb(blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :])
                layer.add(shape.__geo_interface__ if shape else None, row, origin)
            yield layer


def _stated_crs(row: Mapping[str, Any]) -> str | None:
    if named := _NAMED_CRS.fullmatch(f"{row['organization']}:{row['organization_coordsys_id']}"):
        return named[0].upper()
    texts = (str(row.get(key, "undefined")) for key in ("definition_12_063", "definition"))
    # GDAL writes a local system called "Undefined SRS" for a layer that has none.
    return next((text for text in texts if "undefined" not in text[:40].lower()), None)


def _read_shapefile(path: Path) -> Iterator[Layer]:
    import shapefile

    def companion(suffix: str, limit: int) -> bytes:
        files = filter(Path.exists, map(path.with_suffix, (suffix, suffix.upper())))
        return next((read_bytes(file, limit, _TOO_LARGE) for file in files), b"")

    crs = companion(".prj", MAX_YAML_BYTES).decode("utf-8-sig", "replace").strip()
    layer = Layer(path, path.stem, crs or None)
    # The index matters, since a shape that was edited in place can leave a gap behind it.
    parts = {name: companion(f".{name}", MAX_JSON_BYTES) for name in ("shx", "dbf")}
    parts["shp"] = read_bytes(path, MAX_JSON_BYTES, _TOO_LARGE)
    files: Any = {name: io.BytesIO(content) for name, content in parts.items() if content}
    code_page = companion(".cpg", MAX_YAML_BYTES).decode("ascii", "ignore").strip()
    with warnings.catch_warnings(action="ignore"):  # pyshp remarks on much that it reads well.
        file = shapefile.Reader(**files, encoding="latin-1")
        for index, shape in enumerate(file.iterShapes()):
            record: Any = file.record(index) if parts["dbf"] else {}
            if record is not None:  # None marks a feature that was deleted.
                values = record.as_dict() if parts["dbf"] else {}
                is_polygon = shape.shapeTypeName.startswith("POLYGON")
                layer.add(
                    shape.__geo_interface__ if is_polygon else None,
                    {_text(key, code_page): _text(values[key], code_page) for key in values},
                    Origin(path, "FID", index, is_id=True),  # A GIS numbers them so, from 0.
                )
    yield layer


def _text(value: Any, code_page: str) -> Any:
    """Decode again what was read as Latin-1. A file that names no code page is often UTF-8."""
    for encoding in (code_page, f"cp{code_page.split()[-1]}") if code_page else ("utf-8", "cp1252"):
        with suppress(LookupError, UnicodeError):
            return value.encode("latin-1").decode(encoding) if isinstance(value, str) else value
    return value
