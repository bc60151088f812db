"""One run of `predict`, from its sources to its files."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.inference.outputs.destination import (
    check_destination,
    open_destination,
    run_digest,
)
from rcnn_deploy.inference.outputs.records import CocoFile, CocoIds, open_records, record_names
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runs.cluster import Cluster, run_on_ray
from rcnn_deploy.inference.runs.inputs import plan_inputs
from rcnn_deploy.inference.runs.pipeline import (
    Outcome,
    Settings,
    UnsavedError,
    count_pictures,
    run_inputs,
)
from rcnn_deploy.inference.runtime.session import check_threshold

KINDS = ("pictures", "jsonl", "coco", "masks")


@dataclass
class Summary:
    """What a run did."""

    out: Path
    names: list[str]  # of the folders, each with a slash, and the files in `out`
    pictures: int = 0
    classes: Counter[str] = field(default_factory=Counter)
    truncated: int = 0  # pictures that reached the model's cap on detections
    unread: int = 0  # inputs
    unsaved: int = 0  # files; their objects are still in the JSON
    stopped: bool = False
    earlier: Path | None = None  # where the results that were in `out` have moved

    def count(self, outcome: Outcome) -> None:
        if isinstance(outcome, Detections):
            self.pictures += 1
            self.truncated += outcome.truncated
            self.classes.update(outcome.class_name.tolist())
        elif isinstance(outcome, UnsavedError):
            self.unsaved += 1
        else:
            self.unread += 1


class Prediction:
    """Making one checks the options, finds the inputs and loads the model. Only `run` writes."""

    def __init__(
        self,
        model: Path,
        sources: Sequence[str],
        out: Path | None = None,
        *,
        save: Iterable[str] = ("pictures", "jsonl", "coco"),
        score_threshold: float | None = None,
        coco_ids: CocoFile | None = None,
        device: str = "auto",
        threads: int | None = None,
        batch_size: int | None = None,
        max_frames: int | None = None,
        ray: str | None = None,
    ) -> None:
        kinds = _read_kinds(save)
        if score_threshold is not None:
            check_threshold(score_threshold)
        self.left_out: set[Path] = set()  # files of a folder or glob that are no image or video
        self.inputs = plan_inputs(sources, out, self.left_out.update)
        self.ids = CocoIds.match(coco_ids, self.inputs) if coco_ids else None
        self._model, self._out, self._score_threshold = model, out, score_threshold
        self._files = [model, *([coco_ids.path] if coco_ids else [])]
        self._records = record_names("jsonl" in kinds, "coco" in kinds or bool(coco_ids), self.ids)
        self._settings = Settings(
            Path(), "pictures" in kinds, "masks" in kinds, batch_size, max_frames
        )
        if out is not None:
            check_destination(out, self._settings.folders, self._records, self._files)
        self._engine: Cluster | Predictor
        if ray is not None:
            self._engine = Cluster(ray, device, threads)
            self.where = f"the Ray cluster at {ray}"
        else:
            self._engine = Predictor(model, device, threads, score_threshold)
            self.where = self._engine.session.where

    @property
    def is_live(self) -> bool:
        """Whether a camera is read, so that being stopped is how the run ends."""
        return any(isinstance(item.source, int) for item in self.inputs)

    def count_pictures(self) -> int | None:
        return count_pictures(self.inputs, self._settings.max_frames)

    def run(
        self,
        on_outcome: Callable[[Outcome], None] = lambda outcome: None,
        stop: threading.Event | None = None,
    ) -> Summary:
        """Predict until `stop` is set. What is done is kept, even if an exception ends the run."""
        stop = stop or threading.Event()
        folders = self._settings.folders
        digest = run_digest(
            self.inputs, self._files, self._score_threshold, self._settings.max_frames
        )
        with open_destination(self._out, folders, self._files) as place:
            summary = Summary(place.out, [f"{name}/" for name in folders] + self._records)
            is_whole = False
            try:
                with (
                    open_records(place.work, self._records, self.ids) as record,
                    closing(self._outcomes(place.work, stop)) as outcomes,
                ):
                    for outcome in outcomes:
                        if isinstance(outcome, Detections):
                            record(outcome)
                        elif len(self.inputs) == 1 and not summary.pictures:
                            raise outcome
                        summary.count(outcome)
                        on_outcome(outcome)
                summary.stopped = stop.is_set()
                is_whole = not summary.stopped
            except BaseException as error:
                if summary.pictures:
                    error.add_note(f"The {summary.pictures:,} pictures done are in {place.out}.")
                raise
            finally:
                if summary.pictures:
                    summary.earlier = place.publish(self.inputs, digest, is_whole)
        if not summary.pictures and not summary.stopped:
            raise InputError("No input could be read, so nothing was written.")
        return summary

    def _outcomes(self, folder: Path, stop: threading.Event) -> Generator[Outcome, None, None]:
        settings = replace(self._settings, out=folder.absolute())
        if isinstance(self._engine, Predictor):
            return run_inputs(self._engine, self.inputs, settings, stop.is_set)
        return run_on_ray(
            self._engine, self._model, self._score_threshold, self.inputs, settings, stop
        )


def _read_kinds(words: Iterable[str]) -> set[str]:
    kinds = {kind.strip().lower() for kind in words if kind.strip()}
    if unknown := sorted((kinds or {""}) - set(KINDS)):
        hint = close_match_hint(unknown[0], KINDS)
        raise InputError(f"--save takes some of {','.join(KINDS)}, not {unknown[0]!r}.{hint}")
    return kinds
