"""What a run of `predict` did."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.reports import Block, Caution, Report
from rcnn_deploy.inference.runs.saving import UnsavedError
from rcnn_deploy.inference.sources.paths import describe_left_out

_CLASSES_SHOWN = 10


@dataclass(repr=False)
class PredictResult(Report):
    out: Path
    names: list[str]  # of the folders, each with a slash, and the files in `out`
    inputs: int
    where: str
    left_out: list[Path]  # files of a folder or glob that are no image or video
    pictures: int = 0
    classes: Counter[str] = field(default_factory=Counter)
    truncated: int = 0  # pictures that reached the model's cap on detections
    replayed_share: float | None = None  # of the pictures and tiles, where a GPU replays the model
    unread: int = 0  # inputs
    unsaved: int = 0  # files; their objects are still in the JSON
    earlier: Path | None = None  # where the results that were in `out` have moved
    labels: list[Path] = field(default_factory=list)  # folders that `train` reads

    def count(self, outcome: Detections | InputError) -> None:
        if isinstance(outcome, Detections):
            self.pictures += 1
            self.truncated += outcome.truncated
            self.classes.update(outcome.class_name.tolist())
        elif isinstance(outcome, UnsavedError):
            self.unsaved += 1
        else:
            self.unread += 1

    def blocks(self) -> Iterator[Block]:
        if not self.pictures:
            return
        counts = [f"{number} {name}" for name, number in self.classes.most_common(_CLASSES_SHOWN)]
        objects = ", ".join(counts + ["…"] * (len(self.classes) > _CLASSES_SHOWN)) or "none"
        yield f"Pictures: {self.pictures}, on {self.where}. Objects: {objects}."
        if self.replayed_share is not None:
            slower = " The others ran as the plain graph, which is slower."
            share = math.floor(100 * self.replayed_share)
            yield f"Replayed: {share}% of them.{slower * (share < 100)}"
        yield f"Wrote {', '.join(self.names)} in {self.out}"
        if self.earlier:
            yield f"The results that were there are now in {self.earlier}"
        if self.left_out:
            yield describe_left_out(self.left_out)
        if self.truncated:
            yield Caution(
                f"{self.truncated:,} of {self.pictures:,} pictures reached the model's cap on "
                "detections, so objects may be missing. Use --tile, or export again with "
                "--set max_detections=N."
            )
        if self.labels:
            yield f"The labels in {self.labels[0]} are the model's. Correct them before you train."
            yield "Next: " + shlex.join(["rcnn-deploy", "inspect", str(self.labels[0])])

    @property
    def error(self) -> InputError | None:
        faults = {
            f"{self.unread} of {self.inputs} inputs could not be read": self.unread,
            f"{self.unsaved} of the pictures could not be written": self.unsaved,
        }
        text = " and ".join(filter(faults.get, faults))
        return InputError(f"{text}; the rest are done.") if text else None
