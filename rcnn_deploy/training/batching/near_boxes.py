"""Boxes near the objects' own, which give the heads positives that the RPN has not proposed."""

import numpy as np

# Each edge moves by up to this share of the box's side.
REACH = 0.2


def near_boxes(
    boxes: np.ndarray, weights: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """float32 [count, 4], or zeros without objects. weights: how often each of `boxes` is drawn."""
    if not (len(boxes) and count):
        return np.zeros((count, 4), np.float32)
    drawn = boxes[random.choice(len(boxes), count, p=weights / weights.sum())]
    sides = np.tile(drawn[:, 2:] - drawn[:, :2], 2)
    return (drawn + sides * random.uniform(-REACH, REACH, drawn.shape)).astype(np.float32)
