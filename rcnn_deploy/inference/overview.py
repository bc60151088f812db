"""Drawing objects on a picture that may be too large to hold, and so is drawn reduced."""

from dataclasses import replace

import numpy as np
from PIL import Image

from rcnn_deploy.core.canvas import rescaled
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.images import Pixels
from rcnn_deploy.core.masks import InstanceMask, Patch, PredictedMask, RleMask
from rcnn_deploy.core.pictures.view import View
from rcnn_deploy.inference.outputs.drawing import draw


def draw_view(view: View, found: Detections) -> Pixels:
    if not view.picture.is_large:
        return draw(view.whole(), found)
    pixels = view.overview()
    size = pixels.shape[0], pixels.shape[1]
    scale = np.divide(size, found.image_size)[::-1]
    masks = found.instance_masks and tuple(_reduced(m, scale, size) for m in found.instance_masks)
    boxes = found.xyxy * np.tile(scale, 2)
    return draw(pixels, replace(found, xyxy=boxes, image_size=size, instance_masks=masks))


def _reduced(mask: InstanceMask, scale: np.ndarray, size: tuple[int, int]) -> InstanceMask:
    if isinstance(mask, PredictedMask):
        return mask.moved(scale, (0, 0), size)
    patch = mask.patch()
    if patch.pixels.size:
        columns, rows = rescaled(patch.pixels.shape[::-1] * scale)
        pixels = Image.fromarray(patch.pixels).resize((columns, rows), Image.Resampling.NEAREST)
        patch = Patch(int(patch.top * scale[1]), int(patch.left * scale[0]), np.array(pixels))
    return RleMask.from_patch(patch.within(np.s_[0 : size[0], 0 : size[1]]), size)
