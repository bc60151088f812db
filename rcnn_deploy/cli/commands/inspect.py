from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rcnn_deploy.cli.checkpoints import H5_SUFFIXES, import_h5, load_network
from rcnn_deploy.cli.console import say, show_table, warn
from rcnn_deploy.cli.datasets import (
    ClassAttribute,
    DataFormat,
    LabelFrame,
    PlainBoxes,
    draw_labels,
    inspect_data,
)
from rcnn_deploy.cli.options import (
    BoxesOnly,
    Classes,
    Config,
    JsonFile,
    Preset,
    SettingsFile,
    SkipMissing,
)
from rcnn_deploy.cli.tensorflow_start import start_tensorflow
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.folders import unmark_missing
from rcnn_deploy.core.files.outputs import check_folder, check_outputs, claim_files
from rcnn_deploy.data.options import ReadOptions


def command(
    path: Annotated[Path, Argument(metavar="CHECKPOINT|MODEL.onnx|DATA")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the labels, and augmented batches, here.")
    ] = None,
    count: Annotated[int, Option(min=1, help="How many of each to draw.")] = 8,
    preset: Preset = None,
    settings: SettingsFile = None,
    config: Config = None,
    classes: Classes = None,
    boxes_only: BoxesOnly = False,
    skip_missing: SkipMissing = False,
    class_attribute: ClassAttribute = None,
    data_format: DataFormat = None,
    plain_boxes: PlainBoxes = None,
    label_frame: LabelFrame = None,
    json_file: JsonFile = None,
) -> None:
    """Show what a checkpoint, an ONNX file or a dataset holds."""
    if path.suffix.lower() in (".onnx", ".keras", *H5_SUFFIXES):
        if out:
            raise InputError("--out draws a dataset. To draw a model's results, use `predict`.")
        check_outputs(report=json_file, inputs=[path, config, classes])
        report = _describe_model(path, config, classes)
        _show_model(path, report)
        if json_file:
            write_json(json_file, report)
        return
    options = ReadOptions(
        boxes_only, skip_missing, class_attribute, data_format, plain_boxes, label_frame
    )
    if out is not None:
        check_folder(out)
    dataset = inspect_data(path, options, json_file)
    if out is None:
        return
    if not dataset.samples or not dataset.class_names:
        warn("There is no labelled image to draw.")
        return
    require_extra("train", "Drawing batches", "tensorflow")
    batches = [f"batch_{number + 1:03d}.jpg" for number in range(min(count, len(dataset)))]
    claim_files(out, batches, "preview")
    written = draw_labels(dataset, out, count)
    start_tensorflow()
    from rcnn_deploy.training.batching.preview import draw_batches
    from rcnn_deploy.training.settings import requested_settings, resolve_settings
    from rcnn_deploy.training.starting_point import spec_for

    chosen = resolve_settings(requested_settings(settings, {"preset": preset}))
    spec = spec_for(chosen, {}, dataset.class_names, dataset.has_masks)
    written += draw_batches(dataset, spec, chosen, out, count)
    unmark_missing(out)  # The data may fill fewer batches.
    say(f"Drew {len(written)} pictures in {out}. Anchors: green is positive, red negative.")


def _describe_model(path: Path, config: str | None, classes: str | None) -> dict[str, Any]:
    if path.suffix.lower() == ".onnx":
        from rcnn_deploy.core.contract import output_names
        from rcnn_deploy.inference.runtime.session import Session

        session = Session(path, "cpu")
        return {
            "bytes": path.stat().st_size,
            "images": [*(session.fixed_shape or ("batch", "height", "width")), 3],
            "outputs": output_names(session.info.spec),
            "training_photos": len(session.info.training_photos) or None,
        } | session.info.model_dump(mode="json")
    if path.suffix.lower() == ".keras":
        network = load_network(path, config, classes)
        return {
            "parameters": network.count_params(),
            "training_photos": len(network.training_photos) or None,
            "spec": network.spec.model_dump(mode="json"),
        }
    require_extra("h5", "Reading a checkpoint", "h5py")
    from rcnn_deploy.checkpoints.matterport import describe_h5

    report: dict[str, Any] = describe_h5(path)
    if config or classes:
        return report | {"spec": import_h5(path, config, classes).spec.model_dump(mode="json")}
    return report | {"notes": ["Give --config to see its anchors, image size and thresholds."]}


def _show_model(path: Path, report: dict[str, Any]) -> None:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {figure:.4g}" for key, figure in value.items())
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    facts = {k: v for k, v in report.items() if k not in ("spec", "notes") and v is not None}
    show_table(path.name, ("", ""), ((key, text(value)) for key, value in facts.items()))
    if "spec" in report:
        rows = ((key, text(value)) for key, value in report["spec"].items())
        show_table("Settings, as --set names them", ("Key", "Value"), rows)
    for note in report.get("notes", ()):
        say(note)
