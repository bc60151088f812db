"""Whether a picture runs in tiles, and of what side."""

import numbers

from rcnn_deploy.core.errors import InputError

LEAST_TILE, MOST_TILE = 32, 100_000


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
