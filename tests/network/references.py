"""Slow and plain NumPy versions of the network's geometry."""

import math

import numpy as np


def iou(a, b):
    sides = np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None)
    union = np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - np.prod(sides)
    return np.prod(sides) / union if union > 0 else 0.0


def greedy_nms(boxes, threshold, limit):
    kept = []
    for index, box in enumerate(boxes):
        if all(iou(box, boxes[other]) <= threshold for other in kept):
            kept.append(index)
    return kept[:limit]


def level_of(spec, box, canvas):
    height, width = canvas
    area = (box[2] - box[0]) * (box[3] - box[1])
    area *= height * width / ((height - spec.corner_offset) * (width - spec.corner_offset))
    level = 4 + round(math.log2(math.sqrt(area) / spec.roi_level_size)) if area > 0 else 0
    return min(max(level, spec.roi_first_level), 5)


def sampled_roi_align(spec, maps, box, image, size, canvas, samples):
    """The mean of each bin's samples, taken one by one. 0 samples is one for each cell."""
    level = level_of(spec, box, canvas)
    features = maps[level - 2][image]

    def weights(start, end, cells):
        start, length = start / 2**level, (end - start) / 2**level
        start, length = (
            (start, max(length, 1)) if spec.roi_grid == "unaligned" else (start - 0.5, length)
        )
        count = samples or max(math.ceil(length / size), 1)
        at = start + (np.arange(size * count) + 0.5) * length / (size * count)
        tents = np.maximum(1 - abs(at.clip(0, cells - 1)[:, None] - np.arange(cells)), 0)
        return (tents * (at <= cells)[:, None]).reshape(size, count, cells).mean(1)

    down, across = weights(*box[1::2], features.shape[0]), weights(*box[::2], features.shape[1])
    return np.einsum("ir,rwc,jw->ijc", down, features, across, optimize=True)


def roi_align(spec, maps, box, image, size, canvas):
    """maps: P2 to P5."""
    level = level_of(spec, box, canvas)
    features = maps[level - 2][image]

    def position(start, end, step, axis):
        last = features.shape[axis] - 1
        if spec.roi_grid == "corners":
            at = (start + (end - start) * step / (size - 1)) / (canvas[axis] - 1) * last
        else:
            at = (start + (end - start) * (step + 0.5) / size) / 2**level - 0.5
        at = min(max(at, 0), last)
        return int(at), min(int(at) + 1, last), at - int(at)

    pooled = np.zeros((size, size, features.shape[-1]))
    for row, column in np.ndindex(size, size):
        top, bottom, down = position(box[1], box[3], row, 0)
        left, right, across = position(box[0], box[2], column, 1)
        upper = features[top, left] * (1 - across) + features[top, right] * across
        lower = features[bottom, left] * (1 - across) + features[bottom, right] * across
        pooled[row, column] = upper * (1 - down) + lower * down
    return pooled


def deformable_convolution(x, offsets, kernel, stride, offset_groups):
    """One image, tap by tap. A position is read through tents, so off the map it is zero."""
    height, width, channels = x.shape
    read = np.zeros((*offsets.shape[:2], 3, 3, channels))
    run = channels // offset_groups
    for row, column, group, i, j in np.ndindex(*offsets.shape[:2], offset_groups, 3, 3):
        own, tap = offsets[row, column], 9 * group + 3 * i + j
        at = np.array([row, column]) * stride + (i - 1, j - 1) + own[2 * tap : 2 * tap + 2]
        down, across = (
            np.maximum(1 - abs(a - np.arange(n)), 0)
            for a, n in zip(at, (height, width), strict=True)
        )
        logits = own[18 * offset_groups :]
        weight = 1 / (1 + math.exp(-logits[tap])) if len(logits) else 1
        part = slice(group * run, (group + 1) * run)
        read[row, column, i, j, part] = weight * np.einsum("r,rwc,w", down, x[..., part], across)
    groups = channels // kernel.shape[2]
    pairs = zip(np.split(read, groups, -1), np.split(kernel, groups, -1), strict=True)
    return np.concatenate([np.tensordot(*pair, 3) for pair in pairs], -1)
