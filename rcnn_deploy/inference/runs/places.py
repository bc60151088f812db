"""Whether the inputs' objects can be put on the map, which is checked before any work."""

from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path

from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.pictures.opening import open_picture
from rcnn_deploy.core.progress import warn_once
from rcnn_deploy.inference.runs.inputs import Input

# GDAL puts a georeference first in an .aux.xml, and the far commoner statistics after it.
_AUX_BYTES = 65_536


def check_places(inputs: Sequence[Input], kinds: Set[str]) -> None:
    """A GIS would show a picture's objects in pixels far from the picture, so refuse that."""
    if "gpkg" in kinds:
        require_extra("geo", "--save gpkg", "rasterio", "shapely", "pyogrio")
    for item in inputs if kinds & {"geojson", "gpkg"} else ():
        picture = open_picture(str(item.source)) if item.tiff_size else None
        if picture and picture.is_georeferenced:
            require_extra("geo", "--save geojson for a GeoTIFF", "rasterio", "shapely")
            with suppress(InputError):  # It is reported in its turn.
                if "geojson" in kinds and not (picture.georeference and picture.georeference.crs):
                    warn_once(
                        "A GeoTIFF names no coordinate system, so its GeoJSON is in pixels. Use "
                        "--save gpkg, or give it one with gdal_translate -a_srs."
                    )
        elif picture and picture.needs_warping:
            raise InputError(
                f"{item.label} is placed on the map only by control points or a sensor's model. "
                "Rectify it first, with gdalwarp."
            )
        elif isinstance(item.source, Path) and (sidecar := _placing_file(item.source)):
            raise InputError(
                f"{item.label} is placed on the map only by {sidecar.name}, which is not read. "
                "Make a GeoTIFF of the two, with gdal_translate or your GIS's export."
            )


def _placing_file(picture: Path) -> Path | None:
    """A world file, such as a.tfw, a.tifw or a.wld, or an .aux.xml that does its job."""
    kind = picture.suffix[1:].lower()
    for suffix in (f".{kind[:1]}{kind[-1:]}w", f".{kind}w", ".wld"):
        for world_file in map(picture.with_suffix, (suffix, suffix.upper())):
            if world_file.is_file():
                return world_file
    extra = picture.with_name(f"{picture.name}.aux.xml")
    with suppress(OSError):
        if extra.is_file():
            with extra.open("rb") as file:
                start = file.read(_AUX_BYTES)
            return extra if b"<GeoTransform" in start or b"<GCPList" in start else None
    return None
