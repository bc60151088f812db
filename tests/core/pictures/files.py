"""TIFFs as GDAL and tifffile write them."""

import numpy as np
import rasterio
import tifffile

TRANSFORM = (0.5, 0.0, 500_000.0, 0.0, -0.5, 4_000_000.0)


def random_samples(shape, dtype="u2", seed=0):
    values = np.random.default_rng(seed).uniform(1, 120, shape)
    return (values * (1 if np.dtype(dtype).itemsize == 1 else 200)).astype(dtype)


def by_gdal(path, samples, mask=None, names=(), **profile):
    """samples: [height, width, bands]."""
    height, width, count = np.atleast_3d(samples).shape
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(*TRANSFORM), "driver": "GTiff"}
    shape = {"height": height, "width": width, "count": count, "dtype": samples.dtype}
    with rasterio.open(path, "w", **(place | shape | profile)) as file:
        file.write(np.atleast_3d(samples).transpose(2, 0, 1))
        if mask is not None:
            file.write_mask(mask)
        if names:
            file.descriptions = names
    return path


def by_tifffile(path, samples, axes=None, metadata=None, **options):
    if axes:
        options["metadata"] = {"axes": axes} | (metadata or {})
    tifffile.imwrite(path, samples, **options)
    return path


def with_tags(path, **values):
    """Make the header say what it is told."""
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in values.items():
            file.pages.first.tags[name].overwrite(value)
    return path
