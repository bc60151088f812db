"""Images that a reader came across, but that are no part of the dataset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rcnn_deploy.data.labels.entries import Entry
from rcnn_deploy.data.problems import Problems


@dataclass(slots=True)
class LeftOut(Entry):
    """An image to report under `reason`, unless another entry labels it. It may be missing."""

    reason: str = ""


def drop_left_out(entries: Sequence[Entry], problems: Problems) -> list[Entry]:
    kept = [entry for entry in entries if not isinstance(entry, LeftOut)]
    seen = {entry.image for entry in kept}
    for entry in entries:
        if isinstance(entry, LeftOut) and (entry.image is None or entry.image not in seen):
            problems.add(entry.reason, entry.image or entry.title)
            seen.add(entry.image)
    return kept
