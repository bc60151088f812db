"""Every tensor in a foreign file is used or knowingly skipped, or the import fails."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rcnn_deploy.core.errors import InputError, listing

Shape = tuple[int, ...]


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
    lines = [f"  {label}: {listing(names)}" for label, names in differences.items() if names]
    if lines:
        raise InputError("\n".join([problem, *lines]))


def check_values(values: np.ndarray, name: str, source: object, *, is_variance: bool) -> None:
    if not np.isfinite(values).all() or (is_variance and (values < 0).any()):
        what = "a negative variance" if np.isfinite(values).all() else "NaN or infinity"
        raise InputError(
            f"{source}: {name} holds {what}, so training had diverged or the file is damaged. "
            "Use an earlier checkpoint."
        )
