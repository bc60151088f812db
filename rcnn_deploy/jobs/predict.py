"""`predict`."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rcnn_deploy.checkpoints.class_outputs import find_classes
from rcnn_deploy.checkpoints.opening import refuse_checkpoint
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.core.interrupts import stop_on_signals
from rcnn_deploy.core.measuring.scale import read_pixel_size
from rcnn_deploy.core.pictures.channels import ChannelChoice, read_channels
from rcnn_deploy.core.pictures.limits import MAX_LABELLED_PIXELS
from rcnn_deploy.core.progress import Progress, count, note, warn
from rcnn_deploy.core.reports import Caution
from rcnn_deploy.data.files.parsing import read_json
from rcnn_deploy.inference.outputs import destination
from rcnn_deploy.inference.outputs.records import CocoFile, CocoIds, open_records, record_names
from rcnn_deploy.inference.outputs.tables import Tables
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runs.cluster import run_on_ray
from rcnn_deploy.inference.runs.inputs import Input, measured, plan_inputs
from rcnn_deploy.inference.runs.pipeline import count_pictures, run_inputs
from rcnn_deploy.inference.runs.places import check_places
from rcnn_deploy.inference.runs.result import PredictResult
from rcnn_deploy.inference.runs.saving import Saved, Settings
from rcnn_deploy.jobs.calling import AnyPath, Count, Paths, as_list, job, optional_path
from rcnn_deploy.jobs.prelabels import LABEL_KINDS, check_label_folders, open_labels

KINDS = ("pictures", "jsonl", "coco", "masks", "csv", "geojson", "gpkg", *LABEL_KINDS)


@job
def predict(
    model: AnyPath,
    sources: Paths,
    *,
    out: AnyPath | None = None,
    save: str | Sequence[str] = "pictures,jsonl,coco",
    score_threshold: float | None = None,
    keep: str | Sequence[str] | None = None,
    tile: str | int = "auto",
    channels: ChannelChoice = None,
    pixel_size: str | None = None,
    coco_ids: AnyPath | None = None,
    device: str = "auto",
    threads: int | None = None,
    batch_size: int | None = None,
    max_frames: Count | None = None,
    every: Count = 1,
    ray: str | None = None,
    progress: Progress = False,
) -> PredictResult:
    """Find objects in images and videos, and write pictures, JSON, measurements or labels.

    An input that can't be read is a warning, and sets the result's `error`. What is done is kept,
    however the run ends. For detections as arrays, use `Predictor`.
    """
    model, out, coco_ids = Path(model), optional_path(out), optional_path(coco_ids)
    refuse_checkpoint(model)
    kinds = _read_kinds(",".join(as_list(save)))
    left_out: set[Path] = set()
    inputs = plan_inputs([str(source) for source in as_list(sources)], out, left_out.update)
    _check_sizes(inputs, kinds)
    check_places(inputs, kinds)
    scale = () if pixel_size is None else read_pixel_size(pixel_size)
    ids = CocoIds.match(CocoFile(coco_ids, read_json(coco_ids)), inputs) if coco_ids else None
    files = [model, *as_list(coco_ids)]
    records = record_names(kinds, ids)
    labels = [kind for kind in LABEL_KINDS if kind in kinds]
    settings = Settings(Path(), kinds, batch_size, max_frames, every, pixel_size=pixel_size)
    if out is not None:
        destination.check_destination(out, settings.folders, records, files)
        check_label_folders(out, labels)
    options: dict[str, Any] = {"threads": threads, "score_threshold": score_threshold, "tile": tile}
    options |= {"capture_any_time": True, "channels": channels}
    # With Ray, this one refuses a bad file or option before any worker starts.
    predictor = Predictor(model, "cpu" if ray else device, **options)
    where = f"the Ray cluster at {ray}" if ray else predictor.session.where
    if keep is not None:
        settings = replace(settings, keep=find_classes(predictor.spec, keep))
    is_live = any(isinstance(item.source, int) for item in inputs)  # Being stopped is how it ends.
    seen = predictor.rendering.channels  # These may show that a TIFF's pages are not frames.
    inputs = [measured(item, seen) if seen and item.frames > 1 else item for item in inputs]
    total = count_pictures(inputs, settings)
    chosen = read_channels(channels)
    choices = (score_threshold, max_frames, every, settings.keep, str(tile), *chosen, *scale)
    versions = destination.input_versions(inputs, files, *choices)
    reported = [predictor.spec.class_names[id_] for id_ in settings.keep or ()]
    counted = reported or predictor.spec.class_names
    tables = Tables.plan(counted, inputs if "csv" in kinds else (), seen)

    with (
        stop_on_signals(even_if_ignored=is_live) as stop,
        destination.open_destination(out, settings.folders, records, versions, files) as place,
    ):
        if is_live:
            warn("Press Ctrl-C to stop the camera and save.")
        names = [f"{name}/" for name in (*settings.folders, *labels)] + records
        result = PredictResult(place.out, names, len(inputs), where, sorted(left_out))
        result.labels = [place.out / kind for kind in labels]
        settings = replace(settings, out=place.out.absolute())
        try:
            with ExitStack() as stack:
                growing = open_records(place.out, records, ids, place.files.update, tables)
                writers = [stack.enter_context(growing)]
                if labels:
                    settings = replace(settings, frames=place.scratch.absolute())
                    folders = open_labels(place.out, labels, model, inputs, settings)
                    writers.insert(0, stack.enter_context(folders))
                if ray:
                    options["device"] = device
                    outcomes = run_on_ray(ray, predictor, options, inputs, settings, stop)
                else:
                    outcomes = run_inputs(predictor, inputs, settings, stop.is_set)
                for outcome in stack.enter_context(closing(outcomes)):
                    if isinstance(outcome, Saved):
                        place.files[outcome.name] = outcome.digest
                        continue
                    if isinstance(outcome, Detections):
                        for write in writers:
                            write(outcome)
                        place.done.add(str(outcome.source))
                    elif len(inputs) == 1 and not result.pictures:
                        raise outcome
                    else:
                        warn(str(outcome))
                    result.count(outcome)
                    count("Predicting", result.pictures + result.unread, total)
            place.is_whole = not stop.is_set()
        except BaseException as error:
            if result.pictures:
                error.add_note(_describe_kept(result, kinds, inputs))
            raise
    result.earlier = place.earlier.aside
    if replayer := predictor.session.replayer:
        result.where, result.replayed_share = predictor.session.where, replayer.share
    if ids and (unlisted := sorted(result.classes.keys() - ids.categories)):
        warn(f"{coco_ids} has no category {', '.join(unlisted)}; the COCO results leave those out.")
    if not place.is_whole and not (is_live and result.pictures):
        note(*result.blocks(), Caution(f"Stopped after {result.pictures:,} pictures."))
        raise stop.exception
    if not result.pictures:
        raise InputError("No input could be read, so nothing was written.")
    return result


def _describe_kept(result: PredictResult, kinds: set[str], inputs: Sequence[Input]) -> str:
    kept = f"The results of {result.pictures:,} pictures are in {result.out}."
    if "pictures" not in kinds or not any(item.is_video for item in inputs):
        return kept
    # The encoder holds some frames back, so a video can't be promised to have them all.
    if kinds == {"pictures"}:
        kept = f"What could be written is in {result.out}."
    return f"{kept} An annotated video may lack its last seconds."


def _check_sizes(inputs: Sequence[Input], kinds: set[str]) -> None:
    """Before hours of work, refuse what can't hold a picture's masks."""
    for item in inputs:
        height, width = item.tiff_size or (0, 0)
        unfit = sorted(kinds & {"jsonl", "coco", *LABEL_KINDS})
        if unfit and height * width > MAX_LABELLED_PIXELS:
            raise InputError(
                f"{item.label} is {width}×{height}, and --save {','.join(unfit)} holds masks of "
                f"pictures up to {MAX_LABELLED_PIXELS:,} pixels. Use --save pictures,csv,geojson."
            )


def _read_kinds(text: str) -> set[str]:
    kinds = {kind.strip().lower() for kind in text.split(",") if kind.strip()}
    if unknown := sorted((kinds or {""}) - set(KINDS)):
        hint = close_match_hint(unknown[0], KINDS)
        raise InputError(f"--save takes some of {','.join(KINDS)}, not {unknown[0]!r}.{hint}")
    return kinds
