"""Take a generated town from a GeoTIFF and a map layer through train, export and predict.

    python -m benchmarks.accuracy.town FOLDER [--epochs N] [--picture docs/pictures/aerial.jpg]

The model is judged on a second town, by the GeoPackage that it writes, as GDAL reads it.
"""

import argparse
import math
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pyogrio.raw
import rasterio
import shapely
from rasterio.features import rasterize

import rcnn_deploy
from rcnn_deploy.data.loading import load_splits
from rcnn_deploy.data.options import ReadOptions

CRS, TO_MAP = "EPSG:32632", rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_400_000)
PLOT, PLOTS_A_BLOCK = 56, 3  # A plot's side is in pixels.
ROOFS = [(168, 84, 64), (120, 120, 128), (196, 190, 176), (88, 84, 92), (150, 104, 80)]
SHOWN = 504  # the side of each half of the picture


def make_town(folder: Path, plots: int, seed: int) -> list[shapely.Polygon]:
    """Write town.tif and buildings.gpkg, and return the buildings in pixels."""
    random, side = np.random.default_rng(seed), plots * PLOT
    patchy = cv2.resize(random.normal(0, 9, (plots * 2, plots * 2, 1)), (side, side))
    pixels = np.array([104, 128, 84]) + patchy[..., None]
    for start in range(0, side, PLOT * PLOTS_A_BLOCK):
        pixels[start : start + 7] = pixels[:, start : start + 7] = 140
    buildings = []
    for x, y in product(range(PLOT // 2 + 3, side, PLOT), repeat=2):
        if random.random() < 0.75:
            buildings.append(_building(x, y, random))
            continue
        for tree in random.integers((x - 16, y - 16), (x + 16, y + 16), (3, 2)):
            cv2.circle(pixels, tree.tolist(), int(random.integers(5, 10)), (52, 88, 50), -1)
    shadows = [shapely.affinity.translate(building, 3, 3) for building in buildings]
    pixels[rasterize(shadows, (side, side)) > 0] *= 0.55
    numbers = rasterize(zip(buildings, range(1, len(buildings) + 1), strict=True), (side, side))
    roofs = random.choice(ROOFS, len(buildings) + 1) + random.normal(0, 8, (len(buildings) + 1, 1))
    pixels[numbers > 0] = roofs[numbers[numbers > 0]]
    pixels = cv2.GaussianBlur(pixels + random.normal(0, 7, pixels.shape), (0, 0), 0.6)

    folder.mkdir(parents=True)
    shape = {"count": 3, "height": side, "width": side, "dtype": "uint8"}
    with rasterio.open(folder / "town.tif", "w", crs=CRS, transform=TO_MAP, **shape) as file:
        file.write(pixels.clip(0, 255).astype(np.uint8).transpose(2, 0, 1))
    shapes = shapely.to_wkb([_moved(building, TO_MAP) for building in buildings])
    classes = [np.full(len(shapes), "building", object)]
    layer = str(folder / "buildings.gpkg")
    pyogrio.raw.write(layer, shapes, classes, ["class"], crs=CRS, geometry_type="Polygon")
    return buildings


def _building(x: int, y: int, random: np.random.Generator) -> shapely.Polygon:
    """A rectangle or an L, at any angle."""
    width, depth = random.uniform(9, 17, 2)
    shape = shapely.box(x - width, y - depth, x + width, y + depth)
    if random.random() < 0.4:
        shape -= shapely.box(x, y, x + PLOT, y + PLOT)
    return shapely.affinity.rotate(shape, random.uniform(0, math.tau), use_radians=True)


def _moved(shape: shapely.Geometry, transform: rasterio.Affine) -> shapely.Geometry:
    return shapely.affinity.affine_transform(shape, transform.to_shapely())


def _outlined(picture: Path, shapes: list, colour: tuple[int, int, int]) -> np.ndarray:
    pixels = rcnn_deploy.load_image(picture).copy()
    rings = shapely.get_rings(shapely.get_parts(shapes))
    # OpenCV counts from pixels' centres, here in quarters of a pixel.
    points = [np.rint((shapely.get_coordinates(ring) - 0.5) * 4).astype(np.int32) for ring in rings]
    return cv2.polylines(pixels, points, True, colour, 2, cv2.LINE_AA, shift=2)


def draw(folder: Path, labels: list, found: list, path: Path) -> None:
    """On the left the labels, with the held-out strip paler. On the right the second town."""
    left = _outlined(folder / "labelled/town.tif", labels, (255, 230, 0))
    x1, y1, x2, y2 = load_splits(folder / "labelled", None, ReadOptions(), 0)[1].samples[0].window
    left[y1:y2, x1:x2] = left[y1:y2, x1:x2] // 2 + 127
    right = _outlined(folder / "unseen/town.tif", found, (0, 255, 255))
    halves = [
        cv2.resize(half, (SHOWN, SHOWN), interpolation=cv2.INTER_AREA) for half in (left, right)
    ]
    rcnn_deploy.save_image(
        path, np.hstack([halves[0], np.full((SHOWN, 12, 3), 255, np.uint8), halves[1]])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder to work in")
    parser.add_argument("--epochs", type=int, help="by default, as `train` plans")
    parser.add_argument("--picture", type=Path, help="where to draw the labels and the result")
    options = parser.parse_args()
    folder = options.folder

    labels, truth = make_town(folder / "labelled", 15, 0), make_town(folder / "unseen", 9, 1)
    run = rcnn_deploy.train(
        folder / "labelled", out=folder / "run", epochs=options.epochs, progress=True
    )
    rcnn_deploy.export(run.best, folder / "town.onnx")
    rcnn_deploy.predict(folder / "town.onnx", folder / "unseen", out=folder / "found", save="gpkg")
    shapes = shapely.from_wkb(pyogrio.raw.read(str(folder / "found/gpkg/town.gpkg"))[2])
    found = np.array([_moved(shape, ~TO_MAP) for shape in shapes])[:, None]
    ious = shapely.area(shapely.intersection(found, truth)) / shapely.area(
        shapely.union(found, truth)
    )
    best = ious.max(axis=0, initial=0)
    print(
        f"{np.count_nonzero(best > 0.5)} of {len(truth)} buildings found, at a median IoU of "
        f"{np.median(best):.2f}, among {len(shapes)} polygons. "
        f"{shapely.is_valid(shapes).sum()} are valid."
    )
    if options.picture:
        draw(folder, labels, list(found[:, 0]), options.picture)


if __name__ == "__main__":
    main()
