"""Figures as the terminal and the page both write them."""

import os


def as_text(path: str | os.PathLike[str]) -> str:
    """A file's name may hold bytes that no JSON or page can."""
    return os.fsencode(path).decode(errors="replace")


def points(share: float) -> str:
    """Out of 100, as papers give AP."""
    return f"{100 * share:z.1f}"


def signed_points(share: float) -> str:
    return f"{100 * share:+z.1f}"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
