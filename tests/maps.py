"""Georeferenced pictures and map layers, as GDAL writes and reads them."""

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from rasterio.warp import transform_geom

UTM = "EPSG:32616"
HALF_METRE = rasterio.Affine(0.5, 0, 733_600, 0, -0.5, 3_725_000)
# (coordinate system, pixels to map)
PLACES = {
    "utm": (UTM, HALF_METRE),
    "turned": (UTM, HALF_METRE @ rasterio.Affine.rotation(25)),
    "degrees": ("EPSG:4326", rasterio.Affine(4e-6, 0, 10.7, 0, -4e-6, 59.9)),
    "mercator": ("EPSG:3857", rasterio.Affine(0.6, 0, 1_191_000, 0, -0.6, 8_377_000)),
    "feet": ("EPSG:2263", rasterio.Affine(1, 0, 987_000, 0, -1, 210_000)),
    "northing first": ("EPSG:31467", rasterio.Affine(0.2, 0, 3_480_000, 0, -0.2, 5_550_000)),
}


def geotiff(path, pixels=(200, 300), crs=UTM, transform=HALF_METRE, **profile):
    """pixels: [height, width(, bands)], or a size to fill with noise."""
    if isinstance(pixels, tuple):
        seed = [*pixels, abs(int(transform.c)), abs(int(transform.f))]
        pixels = np.random.default_rng(seed).integers(1, 255, pixels, np.uint8)
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    count, height, width = bands.shape
    profile |= {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", crs=crs, transform=transform, **profile) as file:
        file.write(bands)
    return path


def moved(shape, transform):
    return shapely.affinity.affine_transform(shape, transform.to_shapely())


def reprojected(shape, source, target):
    return shapely.geometry.shape(transform_geom(source, target, shape))


def write_layer(path, shapes, crs=UTM, layer=None, **columns):
    """In the format that the suffix names."""
    values = [
        np.array(column, object if isinstance(column[0], str) else None)
        for column in columns.values()
    ]
    wkb = np.array(shapely.to_wkb(shapes), object)
    kind = {"geometry_type": "Unknown", "layer": layer, "append": path.exists()}
    pyogrio.raw.write(str(path), wkb, values, list(columns), crs=crs, **kind)
    return path


def read_layer(path):
    """(coordinate system, shapes, each attribute's values)."""
    meta, _, shapes, values = pyogrio.raw.read(str(path))
    columns = {name: column.tolist() for name, column in zip(meta["fields"], values, strict=True)}
    return meta["crs"], shapely.from_wkb(shapes), columns
