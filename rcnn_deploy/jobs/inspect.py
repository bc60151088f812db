"""`inspect`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack

from rcnn_deploy.checkpoints.keras_file import check_weights, read_settings
from rcnn_deploy.checkpoints.opening import Foreign, is_checkpoint, open_checkpoint
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.folders import unmark_missing
from rcnn_deploy.core.files.outputs import check_folder, check_outputs, claim_files
from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.pictures.channels import ChannelChoice, read_channels
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.core.progress import Progress, note, track
from rcnn_deploy.core.reports import Block, Report, Table
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.data.labels.assemble import require_objects
from rcnn_deploy.data.loading import ReadOptions, describe_paths, survey_dataset, surveyed_splits
from rcnn_deploy.data.summary import summarise
from rcnn_deploy.inference.overview import draw_view
from rcnn_deploy.inference.runtime.cuda import read_driver
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.jobs import calling
from rcnn_deploy.jobs.calling import AnyPath, Classes, Count, ImageSize, Minutes, Name, Reading, job
from rcnn_deploy.jobs.datasets import data_paths, problem_lines
from rcnn_deploy.jobs.models import with_training_photos
from rcnn_deploy.jobs.networks import read_foreign
from rcnn_deploy.jobs.tensorflow_start import start_tensorflow
from rcnn_deploy.training.backbones import BackboneName
from rcnn_deploy.training.planning.cost import Hardware
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.planning.rules import make_plan
from rcnn_deploy.training.settings import (
    requested_settings,
    resolve_settings,
    spec_for,
)

LISTED_FILES = 20


@dataclass(frozen=True, repr=False)
class InspectResult(Report):
    facts: dict[str, Any]  # as `json` writes them
    shown: list[Block]

    def blocks(self) -> list[Block]:
        return self.shown


@job
def inspect(
    path: Sequence[Name] | Name,
    *,
    out: AnyPath | None = None,
    count: Count = 8,
    preset: str | None = None,
    backbone: BackboneName | None = None,
    image_size: ImageSize | None = None,
    channels: ChannelChoice = None,
    time_limit: Minutes | None = None,
    settings: AnyPath | None = None,
    config: Name | None = None,
    classes: Classes = None,
    json: AnyPath | None = None,
    progress: Progress = False,
    **reading: Unpack[Reading],
) -> InspectResult:
    """Show what a checkpoint, an ONNX file or a dataset holds.

    Several datasets are shown as the one that `train` makes of them. Missing images don't stop it.
    `out` is a folder to draw its labels in.
    """
    names, files = calling.as_list(path), data_paths(path)
    out, json = calling.optional_path(out), calling.optional_path(json)
    is_model = any(map(_is_model, names))
    if is_model and len(names) > 1:
        raise InputError("`inspect` takes one model, or several datasets. Inspect each by itself.")
    if out and is_model:
        raise InputError("--out draws a dataset. To draw a model's results, use `predict`.")
    if out:
        check_folder(out)
    check_outputs(report=json, inputs=calling.files_among(*names, config, classes))
    if is_model:
        facts = _describe_model(names[0], config, classes)
        shown = list(_model_blocks(files[0], facts))
    else:
        dataset, splits = survey_dataset(files, ReadOptions(**reading))
        facts = summarise(dataset, splits)
        shown = list(_count_blocks(describe_paths(files), facts)) if dataset.has_objects else []
        shown += list(problem_lines(dataset, LISTED_FILES)) or ["No problems found."]
        if not json and any(len(problem.files) > LISTED_FILES for problem in dataset.problems):
            shown.append("--json FILE lists every file.")
        asked: dict[str, Any] = {"preset": preset, "backbone": backbone, "image_size": image_size}
        asked |= {"time_limit": time_limit, "channels": read_channels(channels)}
        requested = requested_settings(calling.optional_path(settings), asked)
        if plan := _plan(dataset, splits, requested):
            facts["plan"] = plan.to_json()
            shown += plan.blocks()
    if json:
        write_json(json, facts)
    if not is_model and not dataset.has_objects:
        note(*shown)  # The problems tell why.
        require_objects(dataset, describe_paths(files))
    if out and plan:
        drawn = _draw(dataset, plan, out, count)
        shown.append(f"Drew {drawn} pictures in {out}. Anchors: green is positive, red negative.")
        shown.append(f"To change the plan, edit {plan.write(out)} and give it with --settings.")
    return InspectResult(facts, shown)


def _is_model(name: Name) -> bool:
    """A folder called coco is a dataset here, and not the ready model."""
    file = Path(name)
    return not file.is_dir() and (is_checkpoint(name) or file.suffix.lower() == ".onnx")


def _plan(dataset: Dataset, splits: list[str | None], requested: dict[str, Any]) -> Plan | None:
    """What `train` would make of the data."""
    settings = resolve_settings(requested)
    train, val = surveyed_splits(dataset, splits, settings.seed)
    if not train.has_objects:
        return None
    spec = spec_for(settings, None, dataset.class_names, dataset.has_masks)
    return make_plan(settings, spec, requested, (train, val), Hardware.detect(_usable_gpus()))


def _usable_gpus() -> int:
    if not (read_driver() and find_spec("tensorflow")):
        return 0
    start_tensorflow()
    import tensorflow as tf

    return len(tf.config.list_physical_devices("GPU"))


def _describe_model(path: Name, config: Name | None, classes: Classes) -> dict[str, Any]:
    if not is_checkpoint(path):
        session = Session(Path(path), "cpu", optimise=False)
        photos = with_training_photos(session.info, path).training_photos
        return {
            "bytes": Path(path).stat().st_size,
            "images": [*(session.fixed_shape or ("batch", "height", "width")), 3],
            "outputs": session.info.outputs,
            "training_photos": len(photos) or None,
        } | session.info.model_dump(mode="json")
    opened = open_checkpoint(path, config, classes)
    if not isinstance(opened, Foreign):
        spec, photos = read_settings(opened)
        check_weights(opened, spec)
        return {
            "parameters": spec.layer_table().parameters,
            "training_photos": len(photos) or None,
            "spec": spec.model_dump(mode="json"),
        }
    facts = opened.describe()
    if config or classes or not opened.needs_config:
        return facts | {"spec": read_foreign(path, opened).spec.model_dump(mode="json")}
    return facts | {"notes": ["Give --config to see its anchors, image size and thresholds."]}


def _model_blocks(path: Path, facts: dict[str, Any]) -> Iterator[Block]:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {figure:.4g}" for key, figure in value.items())
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    rows = [(k, text(v)) for k, v in facts.items() if k not in ("spec", "notes") and v is not None]
    yield Table(path.name, ("", ""), rows)
    if "spec" in facts:
        rows = [(key, text(value)) for key, value in facts["spec"].items()]
        yield Table("Settings, as --set names them", ("Key", "Value"), rows)
    yield from facts.get("notes", ())


def _count_blocks(path: str, facts: dict[str, Any]) -> Iterator[Block]:
    crowds = f" ({facts['crowds']:,} of them crowds or difficult)" if facts["crowds"] else ""
    yield (
        f"{path}: {facts['images']:,} images, {facts['instances']:,} objects{crowds}, "
        f"{len(facts['classes']):,} classes, {'masks' if facts['has_masks'] else 'boxes only'}"
    )
    if len(facts["splits"]) > 1:
        yield "Splits: " + ", ".join(f"{name} {n:,}" for name, n in facts["splits"].items())
    rows = [[name, *counts.values()] for name, counts in facts["by_class"].items()]
    yield Table("Classes", ["class", "objects", "images", "small", "medium", "large"], rows)
    yield "Small is a box under 32x32 pixels in area, and large is from 96x96.\n"
    rows = [
        [name.replace("_", " "), *(f"{value:,.0f}" for value in values.values())]
        for name, values in facts["sizes"].items()
    ]
    yield Table("Sizes", ["", "least", "5%", "median", "95%", "most"], rows)


def _draw(dataset: Dataset, plan: Plan, out: Path, count: int) -> int:
    require_extra("train", "Drawing batches", "tensorflow")
    batches = [f"batch_{number + 1:03d}.jpg" for number in range(min(count, len(dataset)))]
    claim_files(out, batches, "preview")
    written = draw_labels(dataset, out, count, Rendering.of(plan.spec))
    start_tensorflow()
    from rcnn_deploy.training.batching.preview import draw_batches

    written += draw_batches(dataset, plan.spec, plan.settings, out, count)
    unmark_missing(out)  # The data may fill fewer batches.
    return len(written)


def draw_labels(
    dataset: Dataset, out_folder: Path, limit: int, rendering: Rendering | None = None
) -> list[Path]:
    """Draw the labels of up to `limit` images, spread over the dataset. Returns the new files."""
    count = min(limit, len(dataset))
    chosen = [dataset.samples[index * len(dataset) // count] for index in range(count)]
    names = (*dataset.class_names, *(f"{name} (crowd)" for name in dataset.class_names))
    written = [
        out_folder / f"labels_{number:03d}_{sample.path.stem[:60]}.jpg"
        for number, sample in enumerate(chosen, start=1)
    ]
    claim_files(out_folder, [path.name for path in written], "preview")
    for sample, path in track("Drawing", zip(chosen, written, strict=True), count):
        ids = sample.objects.class_id + sample.objects.crowd * len(dataset.class_names)
        labels = sample.with_objects(class_id=ids, class_names=names).objects
        save_image(path, draw_view(open_view(sample.path, rendering or Rendering()), labels))
    return written
