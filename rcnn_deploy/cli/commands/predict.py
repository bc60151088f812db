"""`rcnn-deploy predict`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from rcnn_deploy.cli.console import progress_bar, say, warn
from rcnn_deploy.cli.options import Device
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.interrupts import stop_on_signals

if TYPE_CHECKING:
    from rcnn_deploy.inference.runs.pipeline import Outcome
    from rcnn_deploy.inference.runs.prediction import Prediction, Summary

_CLASSES_SHOWN = 10


def command(
    model: Annotated[Path, Argument(metavar="MODEL.onnx", help="A file from `export`.")],
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Images, videos, folders, quoted globs, or camera:N."),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Default: predictions, then predictions-2 and so on."),
    ] = None,
    save: Annotated[
        str, Option(metavar="KINDS", help="What to write, from pictures,jsonl,coco,masks.")
    ] = "pictures,jsonl,coco",
    score_threshold: Annotated[
        float | None, Option(help="The least confidence to report; by default, the model's.")
    ] = None,
    coco_ids: Annotated[
        Path | None,
        Option(metavar="FILE", help="Number the COCO results as this annotation file does."),
    ] = None,
    device: Device = "auto",
    threads: Annotated[
        int | None, Option(help="Cores to use; with --ray, for each worker.")
    ] = None,
    batch_size: Annotated[
        int | None, Option(help="Images of one size to run together; 1 on a CPU, 8 on a GPU.")
    ] = None,
    max_frames: Annotated[
        int | None, Option(min=1, help="Stop each video or camera after this many frames.")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT or auto.")
    ] = None,
) -> None:
    """Find objects in images and videos, and write annotated pictures and JSON."""
    from rcnn_deploy.data.files.parsing import read_json
    from rcnn_deploy.inference.outputs.records import CocoFile
    from rcnn_deploy.inference.runs.pipeline import UnsavedError
    from rcnn_deploy.inference.runs.prediction import Prediction

    prediction = Prediction(
        model,
        sources,
        out,
        save=save.split(","),
        score_threshold=score_threshold,
        coco_ids=CocoFile(coco_ids, read_json(coco_ids)) if coco_ids else None,
        device=device,
        threads=threads,
        batch_size=batch_size,
        max_frames=max_frames,
        ray=ray,
    )
    total = prediction.count_pictures()
    with stop_on_signals(even_if_ignored=prediction.is_live) as stop, progress_bar() as bar:
        if prediction.is_live:
            warn("Press Ctrl-C to stop the camera and save.")
        task = bar.add_task("Predicting", total=total)

        def show(outcome: Outcome) -> None:
            if isinstance(outcome, InputError):
                warn(str(outcome))
            bar.advance(task, not isinstance(outcome, UnsavedError))

        summary = prediction.run(show, stop)

    if summary.pictures:
        _show(prediction, summary)
    if prediction.ids and (unlisted := sorted(summary.classes.keys() - prediction.ids.categories)):
        warn(f"{coco_ids} has no category {', '.join(unlisted)}; the COCO results leave those out.")
    if summary.stopped and not (prediction.is_live and summary.pictures):
        warn(f"Stopped after {summary.pictures:,} pictures.")
        raise Exit(stop.exit_status)
    faults = {
        f"{summary.unread} of {len(prediction.jobs)} inputs could not be read": summary.unread,
        f"{summary.unsaved} of the pictures could not be written": summary.unsaved,
    }
    if any(faults.values()):
        raise InputError(f"{' and '.join(filter(faults.get, faults))}; the rest are done.")


def _show(prediction: Prediction, summary: Summary) -> None:
    from rcnn_deploy.inference.sources.paths import describe_left_out

    counts = [f"{count} {name}" for name, count in summary.classes.most_common(_CLASSES_SHOWN)]
    counts += ["…"] * (len(summary.classes) > _CLASSES_SHOWN)
    objects = ", ".join(counts) or "none"
    say(f"Pictures: {summary.pictures}, on {prediction.where}. Objects: {objects}.")
    say(f"Wrote {', '.join(summary.names)} in {summary.out}")
    if summary.earlier:
        say(f"The results that were there are now in {summary.earlier}")
    if prediction.left_out:
        say(describe_left_out(sorted(prediction.left_out)))
    if summary.truncated:
        warn(
            f"{summary.truncated:,} of {summary.pictures:,} pictures reached the model's cap on "
            "detections, so objects may be missing. To raise it, export again with "
            "--set max_detections=N."
        )
