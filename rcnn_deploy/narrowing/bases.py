"""For one group of channels: the best narrower basis of each width, and what it would lose.

Say the narrow layer gives z = x E, for a pixel's channels x. A layer that read x can estimate it
from z by least squares, and fold that estimate into its kernel. The loss is the second moment of
what the estimate misses, weighted by how far that moves the network's outputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# The kernels of onnxruntime work on 16 channels at a time, and pad any fewer.
WIDTH_STEP = 16
MOST_WIDTHS = 32
LEAST_CANDIDATES = 128


class Moments(NamedTuple):
    """Of what one layer reads: float32 [channels, channels], each positive definite.

    They are not centred, so a pixel of zeros stays one, and so does the padding around a map.
    """

    values: np.ndarray
    gradients: np.ndarray


@dataclass(frozen=True)
class Basis:
    """Its first `widths[i]` columns lose `losses[i]`. Widths rise from 0 to the present one."""

    widths: np.ndarray
    losses: np.ndarray
    # The channels in the order in which they are kept, or their mixtures [channels, channels].
    columns: np.ndarray

    def encoder(self, width: int) -> np.ndarray:
        """The kept channels' rising indices, or a matrix [channels, width] that mixes them."""
        if self.columns.ndim == 1:
            return np.sort(self.columns[:width])
        # A rotation gives all channels a like range, so that int8 rounds none of them away.
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0]
        return (self.columns[:, :width] @ rotation).astype(np.float32)


def decoder(values: np.ndarray, encoder: np.ndarray) -> np.ndarray:
    """[width, channels]: the least-squares estimate of all channels from the narrow ones."""
    cross = encode(values.astype(np.float64), encoder)
    return np.linalg.solve(encode(cross.T, encoder), cross.T).astype(np.float32)


def encode(array: np.ndarray, encoder: np.ndarray) -> np.ndarray:
    """Narrow the last axis."""
    return array[..., encoder] if encoder.ndim == 1 else array @ encoder


def _widths(present: int) -> np.ndarray:
    step = WIDTH_STEP * -(-present // (WIDTH_STEP * MOST_WIDTHS))
    return np.append(np.arange(0, present, step), present)


def mix_channels(readers: Sequence[Moments]) -> Basis:
    """The directions that carry most of what matters, for results that no ReLU follows."""
    # Each reader's values count by how much its errors cost.
    shares = np.array([np.vdot(each.values, each.gradients) for each in readers], np.float64)
    shares /= shares.sum()
    values = sum(share * each.values for share, each in zip(shares, readers, strict=True))
    gradients = sum(each.gradients.astype(np.float64) for each in readers)
    root = np.linalg.cholesky(values)
    worth, directions = np.linalg.eigh(root.T @ gradients @ root)
    worth, directions = worth[::-1].clip(1e-12 * worth.max()), directions[:, ::-1]
    # This scale splits a direction's worth evenly between its range and its effect.
    scales = (worth / worth[0]) ** 0.25 * np.sqrt(np.diag(values).mean())
    widths = _widths(len(worth))
    losses = np.array([worth[width:].sum() for width in widths])
    return Basis(widths, losses, np.linalg.solve(root.T, directions) * scales)


def choose_channels(readers: Sequence[Moments], head_width: int = 0) -> Basis:
    """Take channels greedily: each time the one that most lowers the loss of all the readers.

    head_width: take them in whole runs of this many, which are the heads of attention.
    """
    # `unexplained` is the moments of what the chosen channels don't predict, and `effects` is the
    # same as the outputs feel it. Channels are scaled to one size first, for float32's sake.
    sizes = np.sqrt([np.diag(each.values) for each in readers])
    unexplained = np.array([each.values for each in readers]) / (sizes[:, None] * sizes[..., None])
    roots = np.array([np.linalg.cholesky(each.gradients.astype(np.float64)) for each in readers])
    roots = (roots * sizes[..., None]).mT.astype(np.float32)
    effects = roots @ unexplained

    left = np.arange(unexplained.shape[1])
    widths = np.arange(0, len(left) + 1, head_width) if head_width else _widths(len(left))
    order, losses = [], []
    for count in np.diff(widths):
        losses.append(np.einsum("rij,rij->", effects, roots[..., left], dtype=np.float64))
        best = (_best_head if head_width else _best_channels)(unexplained, effects, count)
        rest = np.setdiff1d(np.arange(len(left)), best)
        rows = unexplained[:, best]
        shares = np.linalg.solve(rows[..., best], rows[..., rest])
        unexplained = unexplained[:, rest[:, None], rest] - rows[..., rest].mT @ shares
        effects = effects[..., rest] - effects[..., best] @ shares
        order.append(left[best])
        left = left[rest]
    return Basis(widths, np.maximum([*losses, 0], 0), np.concatenate(order))


def _best_channels(unexplained: np.ndarray, effects: np.ndarray, count: int) -> np.ndarray:
    """The next `count` channels. Only the likeliest few are compared, which keeps this fast."""
    gains = (np.einsum("rij,rij->rj", effects, effects) / _diagonals(unexplained)).sum(0)
    pool = np.argsort(-gains)[: max(3 * count, LEAST_CANDIDATES)]
    moments = unexplained[:, pool[:, None], pool].astype(np.float64)
    felt = effects[..., pool].astype(np.float64)
    felt = felt.mT @ felt
    chosen: list[int] = []
    for _ in range(count):
        gains = (_diagonals(felt) / _diagonals(moments)).sum(0)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        shares = moments[:, :, best, None] / _diagonals(moments)[:, best, None, None]
        moments = moments - shares * moments[:, None, best]
        felt = felt - shares * felt[:, None, best]
        felt = felt - felt[:, :, best, None] * shares.mT
    return pool[chosen]


def _best_head(unexplained: np.ndarray, effects: np.ndarray, width: int) -> np.ndarray:
    def gain(head: np.ndarray) -> float:
        felt = effects[..., head].astype(np.float64).mT
        return float(np.vdot(felt, np.linalg.solve(unexplained[:, head[:, None], head], felt)))

    return max(np.arange(unexplained.shape[1]).reshape(-1, width), key=gain)


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("rii->ri", matrices).clip(1e-9)
