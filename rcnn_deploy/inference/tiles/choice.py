"""The `tile` setting, and the advice to use it."""

import numbers

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec, PredictorSpec
from rcnn_deploy.inference.tiles.windows import WHOLE_UP_TO

LEAST_TILE, MOST_TILE = 32, 100_000
# Training's scale jitter covers about this much below its most shrunken photo.
_TOLERATED_SHRINKING = 2
# Where the trained scale is unknown. Phone photos of 12 megapixels stay above it.
_EXTREME_SCALE = 1 / 12
_USUAL_SCALE = 2 / 3


def read_tile(tile: int | str) -> int | None:
    """A tile's side, 0 for "off", or None for "auto"."""
    word = str(tile).strip().lower() if isinstance(tile, str | numbers.Integral) else ""
    if word in ("auto", "off", "0"):
        return None if word == "auto" else 0
    if not (word.isdecimal() and len(word) < 10 and LEAST_TILE <= int(word) <= MOST_TILE):
        raise InputError(
            f"tile is auto, off, or a tile's side from {LEAST_TILE} to {MOST_TILE} pixels, "
            f"not {tile!r}."
        )
    return int(word)


def fitting_tile(spec: ModelSpec | PredictorSpec, longest: int) -> int:
    """A tile, of a picture this long, that the model sees at about the scale of its training."""
    seen = min(side for side in (spec.short_side * spec.shrink, spec.long_side, longest) if side)
    scale = spec.least_trained_scale or _USUAL_SCALE
    return spec.tile or max(int(seen / scale) // 32 * 32, LEAST_TILE)


def advice(
    spec: ModelSpec | PredictorSpec,
    height: int,
    width: int,
    fix: str = "use --tile {tile}, or tile={tile} in Python",
) -> str | None:
    """What to say of a picture that runs whole, if that shrinks it far more than training did.

    fix: how the reader turns tiles on.
    """
    longest, trained = max(height, width), spec.least_trained_scale
    scale = max(place(spec, height, width).resized) / longest
    if scale >= (trained / _TOLERATED_SHRINKING or _EXTREME_SCALE):
        return None
    tile = fitting_tile(spec, longest)
    if longest <= WHOLE_UP_TO * tile:
        return None
    learnt = f", and learnt from none at under {trained:.0%}" if trained else ""
    return (
        f"The model sees a {width}×{height} picture at {scale:.0%} of its size{learnt}, so it "
        f"will miss small objects. To find them, {fix.format(tile=tile)}."
    )
