"""Text as pixels, in whichever font has its letters."""

import functools
import io
import os
import unicodedata
from collections.abc import Iterator
from importlib import resources
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, features

from rcnn_deploy.core.errors import install_hint
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.progress import warn

_PILLOW_FONT = "Aileron"  # It is inside Pillow, and has little beyond ASCII.
# From the `fonts` extra: Latin, Greek, Cyrillic, Arabic, Hebrew, Devanagari, Thai and Georgian.
_WIDE_FONT = "FiraGO"
_SYSTEM_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "C:/Windows/Fonts",
)
_NEVER_A_LETTER = "\U0010ffff"
SHAPING_FIX = "Install FriBiDi, which Pillow needs for that: libfribidi0 on Debian and Ubuntu."


@functools.lru_cache(maxsize=256)
def render(text: str, size: int) -> NDArray[np.uint8]:
    """One line's coverage, uint8 [height, width]. The height depends on `size` alone."""
    runs = [(_font(name, size), part) for name, part in split_by_font(text)]
    widths = [font.getlength(part) for font, part in runs]
    line = Image.new("L", (int(sum(widths)) + 2, round(1.45 * size)))
    pen, left = ImageDraw.Draw(line), 1.0
    for (font, part), width in zip(runs, widths, strict=True):
        pen.text((left, round(1.08 * size)), part, fill=255, font=font, anchor="ls")
        left += width
    return np.asarray(line)


@functools.lru_cache(maxsize=4096)
def split_by_font(text: str) -> tuple[tuple[str, str], ...]:
    """(font, part) pairs, from left to right. A letter that no font has becomes its code."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    directions = [unicodedata.bidirectional(letter) for letter in text]
    if {"R", "AL", "NSM"} & set(directions) and not features.check_feature("raqm"):
        warn(f"The letters of {text!r} can't be joined and ordered. {SHAPING_FIX}")
    if all(map(_font_for, text)):
        for name in _candidates():
            if all(_has(name, letter) for letter in text):
                return ((name, text),)
    letters: list[tuple[str, str]] = []
    for letter in text:
        # Staying in one font keeps a word's marks and joins with their letters.
        if letters and _has(letters[-1][0], letter):
            letters.append((letters[-1][0], letter))
        elif font := _font_for(letter):
            letters.append((font, letter))
        else:
            letters.append((next(_candidates()), f"[U+{ord(letter):04X}]"))
    if any(len(part) > 1 for _, part in letters):
        fix = "Install its script's Noto font."
        if not _extra_fonts():
            fix = f"The 'fonts' extra has the common scripts. {install_hint('fonts')}"
        warn(f"No font has every letter of {text!r}. {fix}")
    runs = [
        (font, "".join(letter for _, letter in run))
        for font, run in groupby(letters, key=lambda pair: pair[0])
    ]
    leading = next((direction for direction in directions if direction in ("L", "R", "AL")), "L")
    return tuple(runs if leading == "L" else reversed(runs))


@functools.cache
def _font_for(letter: str) -> str | None:
    return next((name for name in _candidates() if _has(name, letter)), None)


def _candidates() -> Iterator[str]:
    yield from _extra_fonts()
    yield _PILLOW_FONT
    yield from _system_fonts()


@functools.cache
def _extra_fonts() -> list[str]:
    if not (find_spec("pymupdf_fonts") and find_spec("noto_cjk_sans_jp_regular")):
        return []
    files = resources.files("noto_cjk_sans_jp_regular").iterdir()
    return [_WIDE_FONT, *(str(file) for file in files if file.name.endswith(".otf"))]


@functools.cache
def _system_fonts() -> list[str]:
    """Plain faces first, going by the length of the name: "Sans" before "Sans-BoldOblique"."""
    fonts = [
        Path(parent, name)
        for folder in _SYSTEM_FOLDERS
        for parent, _, names in os.walk(expand_home(folder))
        for name in names
        # macOS's LastResort has a placeholder for every letter.
        if name.lower().endswith((".ttf", ".otf", ".ttc")) and "LastResort" not in name
    ]
    fonts.sort(key=lambda path: (len(path.stem.removesuffix("-Regular")), path))
    return [str(path) for path in fonts]


def _has(name: str, letter: str) -> bool:
    """Pillow doesn't expose a font's letters, so compare with its sign for a missing one."""
    if unicodedata.category(letter) == "Cf":  # Joiners and direction marks have no shape.
        return True
    try:
        font = _font(name, 24, ImageFont.Layout.BASIC)
        return bytes(font.getmask(letter)) != bytes(font.getmask(_NEVER_A_LETTER))
    except OSError:  # A damaged font, or one of bitmaps in other sizes.
        return False


@functools.lru_cache(maxsize=32)
def _font(name: str, size: int, layout: ImageFont.Layout | None = None) -> ImageFont.FreeTypeFont:
    if name == _PILLOW_FONT:
        return cast(ImageFont.FreeTypeFont, ImageFont.load_default(size))
    if name != _WIDE_FONT:
        return ImageFont.truetype(name, size, layout_engine=layout)
    import pymupdf_fonts

    return ImageFont.truetype(io.BytesIO(pymupdf_fonts.myfont("figo")), size, layout_engine=layout)
