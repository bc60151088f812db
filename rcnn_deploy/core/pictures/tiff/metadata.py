"""What a TIFF says of its channels, its pixels' size and its place on a map."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

from tifffile import RESUNIT, TiffFile

from rcnn_deploy.core.errors import require_extra
from rcnn_deploy.core.pictures.picture import Georeference, PixelSize
from rcnn_deploy.core.pictures.tiff.file import Tiff

MICROMETRE = "µm"
_MICROMETRES = {"um", "micron", "microns", "micrometer", "micrometre", "μm", "\\u00b5m"}
# A resolution in inches or centimetres that gives larger pixels is a printer's or a screen's.
_LARGEST_MICROMETRES = 10
# GDAL would otherwise look for sidecar files, which can name further files and addresses.
_ONE_FILE = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}


def read_xml(text: object) -> Element:
    with suppress(ParseError):
        return fromstring(text if isinstance(text, str) else "")
    return Element("nothing")


def gdal_bands(page: Any) -> dict[str, dict[int, str]]:
    """By role, such as "description" or "colorinterp", the text of each band that has one."""
    roles: dict[str, dict[int, str]] = defaultdict(dict)
    for item in read_xml(page.tags.valueof("GDAL_METADATA")).findall("Item[@sample][@role]"):
        if item.attrib["sample"].isdecimal():
            roles[item.attrib["role"]][int(item.attrib["sample"])] = item.text or ""
    return roles


def microscope_names(file: TiffFile, ome: Element | None, count: int) -> list[str]:
    """The names of all `count` channels by OME or ImageJ, or else none."""
    if ome is not None:
        names = [each.get("Name", each.get("Fluor", "")) for each in ome.findall("{*}Channel")]
        return names if len(names) == count else []
    labels = (file.imagej_metadata or {}).get("Labels")
    if isinstance(labels, list) and len(labels) >= count > 1:
        return [str(label).partition("\n")[0] for label in labels[:count]]
    return []


def printable(name: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", name[:500]).strip()


def pixel_size(file: TiffFile, page: Any, ome: Element | None) -> PixelSize | None:
    with suppress(ValueError, TypeError, ZeroDivisionError, IndexError):
        if ome is not None and (x := ome.get("PhysicalSizeX")):
            unit = ome.get("PhysicalSizeXUnit", MICROMETRE)
            is_alike = ome.get("PhysicalSizeYUnit", MICROMETRE) == unit
            return _size(float(x), float(ome.get("PhysicalSizeY", x) if is_alike else x), unit)
        across, down = (page.tags.valueof(f"{axis}Resolution") for axis in "XY")
        width, height = across[1] / across[0], down[1] / down[0]
        if unit := (file.imagej_metadata or {}).get("unit", ""):
            return _size(width, height, str(unit))
        scale = {RESUNIT.CENTIMETER: 1e4, RESUNIT.INCH: 25_400}.get(page.resolutionunit, math.inf)
        if width * scale <= _LARGEST_MICROMETRES:
            return _size(width * scale, height * scale, MICROMETRE)
    return None


def _size(x: float, y: float, unit: str) -> PixelSize | None:
    unit = MICROMETRE if unit.lower() in _MICROMETRES else printable(unit)
    is_real = 0 < x < math.inf and 0 < y < math.inf and not unit.startswith("pixel")
    return PixelSize(x, y, unit) if is_real else None


def georeference(tiff: Tiff) -> Georeference:
    require_extra("geo", f"Placing {tiff.name} on the map", "rasterio")
    import rasterio

    # GDAL's driver for TIFF alone, since others follow the names and addresses in a file.
    with rasterio.Env(**_ONE_FILE), rasterio.open(tiff.reopened(), driver="GTiff") as raster:
        return Georeference(raster.transform[:6], raster.crs.to_wkt() if raster.crs else None)
