"""Resizing and padding a training image as the model will treat what it predicts on."""

import cv2
import numpy as np
from PIL import Image

from rcnn_deploy.core.canvas import rescaled
from rcnn_deploy.core.spec.stages import PreprocessSpec
from rcnn_deploy.inference.tiles.windows import WHOLE_UP_TO


def resize(
    spec: PreprocessSpec, pixels: np.ndarray, size: np.ndarray, coarseness: float = 1.0
) -> np.ndarray:
    """uint8 [height, width, 3] to `size`, (width, height).

    coarseness: how many times the tiler would shrink these pixels before the model gets them.
    """
    if coarseness > WHOLE_UP_TO:
        fed = rescaled(np.divide(pixels.shape[1::-1], coarseness))
        pixels = cv2.resize(pixels, fed, interpolation=cv2.INTER_AREA)
    width, height = size.astype(int).tolist()
    if spec.resize_filter == "antialiased":
        return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)


def padding_colour(spec: PreprocessSpec) -> np.ndarray | int:
    """What a uint8 canvas holds around its image."""
    return np.rint(spec.pixel_mean).clip(0, 255) if spec.padding == "mean" else 0
