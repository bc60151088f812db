"""Every tensor in a foreign file is used or knowingly skipped, or the import fails."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from rcnn_deploy.core.errors import InputError

Shape = tuple[int, ...]


def some_of(names: Iterable[str], shown: int = 6) -> str:
    """A list short enough for a message: "a, b and 3 more"."""
    listed = list(names)
    rest = f" and {len(listed) - shown} more" if len(listed) > shown else ""
    return ", ".join(name[:120] for name in listed[:shown]) + rest


def check_tensors(found: Mapping[str, Shape], expected: Mapping[str, Shape], problem: str) -> None:
    """Raise `problem`, followed by every way in which `found` is not `expected`."""
    differences = {
        "Missing": [name for name in expected if name not in found],
        "Left over": [name for name in found if name not in expected],
        "Wrong shape": [
            f"{name} is {list(found[name])} instead of {list(shape)}"
            for name, shape in expected.items()
            if found.get(name, shape) != shape
        ],
    }
    lines = [f"  {label}: {some_of(names)}" for label, names in differences.items() if names]
    if lines:
        raise InputError("\n".join([problem, *lines]))


def check_values(values: np.ndarray, name: str, source: object, *, is_variance: bool) -> None:
    if not np.isfinite(values).all() or (is_variance and (values < 0).any()):
        what = "a negative variance" if np.isfinite(values).all() else "NaN or infinity"
        raise InputError(
            f"{source}: {name} holds {what}, so training had diverged or the file is damaged. "
            "Use an earlier checkpoint."
        )
