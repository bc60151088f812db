"""`predict`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.interrupts import stop_on_signals
from rcnn_deploy.core.progress import Progress, count, note, warn
from rcnn_deploy.core.reports import Block, Caution, Report
from rcnn_deploy.data.files.parsing import read_json
from rcnn_deploy.inference.outputs.records import CocoFile
from rcnn_deploy.inference.runs.pipeline import Outcome, UnsavedError
from rcnn_deploy.inference.runs.prediction import Prediction, Summary
from rcnn_deploy.inference.sources.paths import describe_left_out
from rcnn_deploy.jobs.calling import AnyPath, Count, Paths, as_list, job, optional_path

_CLASSES_SHOWN = 10


@dataclass(repr=False, kw_only=True)
class PredictResult(Report, Summary):
    inputs: int
    where: str
    left_out: list[Path]  # files of a folder or glob that are no image or video

    def blocks(self) -> Iterator[Block]:
        if not self.pictures:
            return
        counts = [f"{number} {name}" for name, number in self.classes.most_common(_CLASSES_SHOWN)]
        objects = ", ".join(counts + ["…"] * (len(self.classes) > _CLASSES_SHOWN)) or "none"
        yield f"Pictures: {self.pictures}, on {self.where}. Objects: {objects}."
        yield f"Wrote {', '.join(self.names)} in {self.out}"
        if self.earlier:
            yield f"The results that were there are now in {self.earlier}"
        if self.left_out:
            yield describe_left_out(self.left_out)
        if self.truncated:
            yield Caution(
                f"{self.truncated:,} of {self.pictures:,} pictures reached the model's cap on "
                "detections, so objects may be missing. To raise it, export again with "
                "--set max_detections=N."
            )

    @property
    def error(self) -> InputError | None:
        faults = {
            f"{self.unread} of {self.inputs} inputs could not be read": self.unread,
            f"{self.unsaved} of the pictures could not be written": self.unsaved,
        }
        text = " and ".join(filter(faults.get, faults))
        return InputError(f"{text}; the rest are done.") if text else None


@job
def predict(
    model: AnyPath,
    sources: Paths,
    *,
    out: AnyPath | None = None,
    save: str | Sequence[str] = "pictures,jsonl,coco",
    score_threshold: float | None = None,
    coco_ids: AnyPath | None = None,
    device: str = "auto",
    threads: int | None = None,
    batch_size: int | None = None,
    max_frames: Count | None = None,
    ray: str | None = None,
    progress: Progress = False,
) -> PredictResult:
    """Find objects in images and videos, and write annotated pictures and JSON.

    An input that can't be read is a warning, and sets the result's `error`. To get detections as
    arrays, use `Predictor`.
    """
    coco_ids = optional_path(coco_ids)
    prediction = Prediction(
        Path(model),
        [str(source) for source in as_list(sources)],
        optional_path(out),
        save=",".join(as_list(save)).split(","),
        score_threshold=score_threshold,
        coco_ids=CocoFile(coco_ids, read_json(coco_ids)) if coco_ids else None,
        device=device,
        threads=threads,
        batch_size=batch_size,
        max_frames=max_frames,
        ray=ray,
    )
    done, total = 0, prediction.count_pictures()

    def advance(outcome: Outcome) -> None:
        nonlocal done
        if isinstance(outcome, InputError):
            warn(str(outcome))
        done += not isinstance(outcome, UnsavedError)
        count("Predicting", done, total)

    with stop_on_signals(even_if_ignored=prediction.is_live) as stop:
        if prediction.is_live:
            warn("Press Ctrl-C to stop the camera and save.")
        summary = prediction.run(advance, stop)
    result = PredictResult(
        **vars(summary),
        inputs=len(prediction.inputs),
        where=prediction.where,
        left_out=sorted(prediction.left_out),
    )
    if prediction.ids and (unlisted := sorted(result.classes.keys() - prediction.ids.categories)):
        warn(f"{coco_ids} has no category {', '.join(unlisted)}; the COCO results leave those out.")
    if result.stopped and not (prediction.is_live and result.pictures):
        note(*result.blocks(), Caution(f"Stopped after {result.pictures:,} pictures."))
        raise stop.exception
    return result
