"""The image files that a benchmark runs on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import find_images
from rcnn_deploy.core.images import load_image, save_image
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.core.spec.stages import PictureSpec
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.inference.runtime.session import Session

GENERATED_IMAGES = 8
GENERATED_SIDE = 512


@dataclass(frozen=True)
class Workload:
    paths: tuple[Path, ...]
    largest: int  # the index of the image with the most pixels
    skipped: tuple[str, ...]  # why each unusable image was left out


def generate_images(folder: Path) -> list[Path]:
    """Pictures of shapes, as JPEG, since that is what a camera's photos cost to decode."""
    write_shapes(folder, GENERATED_IMAGES, seed=0, size=GENERATED_SIDE)
    for path in find_images(folder):
        save_image(path.with_suffix(".jpg"), load_image(path))
    return sorted(folder.glob("*.jpg"))


def as_seen(paths: Sequence[Path], most: int, spec: PictureSpec, folder: Path) -> Sequence[Path]:
    """For a model that chooses channels, RGB copies of up to `most`, which every model can take."""
    if not spec.channels:
        return paths
    chosen = paths[:: max(len(paths) // most, 1)][:most]
    copies = [folder / f"{index}_{path.stem[:60]}.png" for index, path in enumerate(chosen)]
    for path, copy in zip(chosen, copies, strict=True):
        save_image(copy, open_view(path, Rendering.of(spec)).whole())
    return copies


def choose_images(paths: Sequence[Path], most: int, sessions: Sequence[Session]) -> Workload:
    """Up to `most` images, spread over `paths`, that decode and that every model can take."""
    count = min(most, len(paths))
    usable: list[Path] = []
    pixels: list[int] = []
    skipped: list[str] = []
    for turn in range(count):
        # An unusable image gives way to the next of its share of the list.
        for path in paths[turn * len(paths) // count : (turn + 1) * len(paths) // count]:
            try:
                height, width, _ = load_image(path).shape
                for session in sessions:
                    if not session.fixed_shape:
                        session.check_size(height, width)
            except InputError as error:
                skipped.append(str(error) if str(path) in str(error) else f"{path}: {error}")
            else:
                usable.append(path)
                pixels.append(height * width)
                break
    if not usable:
        raise InputError(f"None of the images can be used. {skipped[0]}")
    return Workload(tuple(usable), int(np.argmax(pixels)), tuple(skipped))


def resized_copies(paths: Sequence[Path], height: int, width: int, folder: Path) -> list[Path]:
    """JPEG copies of one size, for a model exported with --fixed-shape."""
    copies = [folder / f"{index}_{height}x{width}.jpg" for index in range(len(paths))]
    for path, copy in zip(paths, copies, strict=True):
        save_image(copy, np.asarray(Image.fromarray(load_image(path)).resize((width, height))))
    return copies
