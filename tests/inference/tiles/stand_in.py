"""A detector that reads the truth from the picture: each object has a colour of its own."""

import cv2
import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.masks import PredictedMask
from rcnn_deploy.core.spec import ModelSpec

SPEC = ModelSpec(class_names=("even", "odd"))


def paint(numbers):
    """From int [H, W], 0 for the background. Blue tells an object's colour from a blend."""
    number = np.arange(numbers.max() + 1)
    palette = np.column_stack([number % 256, number // 256, number**2 * 37 % 127 + 128])
    palette[0] = 0
    return palette.astype(np.uint8)[numbers]


def read(image):
    numbers = image[..., 0] + 256 * image[..., 1].astype(int)
    return np.where(image[..., 2] == numbers**2 * 37 % 127 + 128, numbers, 0)


class StandIn:
    """Reports each connected part of an object that `sees(number, part)` accepts."""

    def __init__(self, masks=True, cap=1000, sees=lambda number, part: part.sum() >= 4):
        self.masks, self.cap, self.sees, self.batches = masks, cap, sees, []

    def __call__(self, images):
        self.batches.append([image.shape for image in images])
        return [self.detect(image) for image in images]

    def detect(self, image):
        numbers, boxes, ids, masks = read(image), [], [], []
        for number in np.unique(numbers[numbers > 0]):
            count, parts, stats, _ = cv2.connectedComponentsWithStats(np.uint8(numbers == number))
            for part in range(1, count):
                x, y, width, height, _ = stats[part]
                pixels = parts[y : y + height, x : x + width] == part
                if len(boxes) < self.cap and self.sees(number, pixels):
                    side = max(width, height)
                    grid = np.zeros((side, side), np.float32)
                    grid[:height, :width] = pixels
                    square = np.float32([x, y, x + side, y + side])
                    masks.append(PredictedMask(grid, square, numbers.shape))
                    boxes.append((x, y, x + width, y + height))
                    ids.append(number % 2)
        return Detections(
            np.float32(boxes).reshape(-1, 4),
            np.full(len(boxes), 0.9, np.float32),
            np.int32(ids),
            SPEC.class_names,
            numbers.shape,
            tuple(masks) if self.masks else None,
            truncated=len(boxes) == self.cap,
        )


def blocks(size, *boxes):
    """Rectangles of one class, numbered 1, 3, 5 and so on."""
    numbers = np.zeros(size, int)
    for index, (x1, y1, x2, y2) in enumerate(boxes):
        numbers[y1:y2, x1:x2] = 2 * index + 1
    return numbers


def boxes(found):
    return sorted(map(tuple, found.xyxy.tolist()))


def scatter(seed, size, count, longest):
    """Ellipses, boxes, bars and horseshoes, which may touch but never cover each other."""
    random, numbers = np.random.default_rng(seed), np.zeros(size, int)
    for _ in range(count):
        shape = np.zeros(size, np.uint8)
        x, y = (int(random.integers(side)) for side in size[::-1])
        axes, angle = random.integers(4, longest // 2, 2).tolist(), int(random.integers(360))
        kind = random.integers(4)
        if kind == 0:
            cv2.ellipse(shape, (x, y), axes, angle, 0, 360, 1, -1)
        elif kind == 1:
            cv2.rectangle(shape, (x, y), (x + 2 * axes[0], y + 2 * axes[1]), 1, -1)
        elif kind == 2:
            cv2.line(shape, (x, y), (x + 2 * axes[0], y + 2 * axes[1] - longest // 2), 1, 5)
        else:
            cv2.ellipse(shape, (x, y), axes, angle, 0, 250, 1, 5)
        shape[numbers > 0] = 0
        parts, labels, stats, _ = cv2.connectedComponentsWithStats(shape)
        if parts > 1 and (area := stats[1:, cv2.CC_STAT_AREA]).max() >= 30:
            numbers[labels == 1 + area.argmax()] = numbers.max() + 1
    return numbers


def best_matches(found, numbers):
    """For each detection, the object that it overlaps most, and their IoU."""
    areas, matches = np.bincount(numbers.ravel()), []
    for patch in found.patches():
        shared = np.bincount(numbers[patch.window][patch.pixels], minlength=len(areas))
        number = 1 + int(shared[1:].argmax())
        union = areas[number] + patch.pixels.sum() - shared[number]
        matches.append((number, shared[number] / union))
    return sorted(matches)
