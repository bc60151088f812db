"""`tune`."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from pydantic import Field

from rcnn_deploy.core.contract import ModelInfo, Precision
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_file, check_outputs
from rcnn_deploy.core.files.training_photos import check_record
from rcnn_deploy.core.progress import Progress, note
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.data.files.discovery import NoLabelsError
from rcnn_deploy.evaluation.selection import Selection, Split, no_record, select
from rcnn_deploy.exporting.proof.gate import LEAST_PHOTOS
from rcnn_deploy.inference.runtime.devices import CPU, choose_device
from rcnn_deploy.jobs import calling
from rcnn_deploy.jobs.calling import AnyPath, Classes, Minutes, Name, Pairs, Reading, as_list, job
from rcnn_deploy.jobs.datasets import load_dataset, read_class_map
from rcnn_deploy.jobs.networks import load_network, require_export_packages
from rcnn_deploy.training.teacher import unlabelled_photos

if TYPE_CHECKING:
    from rcnn_deploy.network.model import MaskRCNN
    from rcnn_deploy.tuning.result import TuneResult


@job
def tune(
    checkpoint: Name,
    data: AnyPath,
    output: AnyPath,
    *,
    max_ap_loss: Annotated[float, Field(ge=0, le=100)] = 1.0,
    time_limit: Minutes = 15,
    keep: str | Sequence[str] | None = None,
    precision: Precision | None = None,
    no_narrowing: bool = False,
    split: Split = "unseen",
    class_map: Pairs = None,
    set: Pairs = None,
    config: Name | None = None,
    classes: Classes = None,
    device: str = "auto",
    json: AnyPath | None = None,
    progress: Progress = False,
    **reading: Unpack[Reading],
) -> "TuneResult":
    """Write the fastest model for this device that stays within an allowed loss of AP.

    `data` is photos, with or without labels. `max_ap_loss` is in points out of 100, and
    `time_limit` in minutes. The model's checkpoint is written beside `output`.
    """
    require_export_packages("Tuning")
    output, json = Path(output), calling.optional_path(json)
    plot = output.parent / f"{output.stem}.tune.png"
    inputs = calling.files_among(checkpoint, data, config, classes)
    check_outputs(model=output, report=json, chart=plot, inputs=inputs)
    check_record(output)
    saved = _checkpoint_path(output, inputs)
    renames = read_class_map(class_map)
    on_cpu = choose_device(device).provider == CPU
    lowest: Precision = "int8" if on_cpu else "fp16"
    if precision not in (None, "fp32", lowest):
        raise InputError(f"On this device, --precision takes {lowest} or fp32, not {precision}.")
    labelled = _labelled(Path(data), reading, is_required=bool(renames))
    unlabelled = None if labelled else Dataset(unlabelled_photos([Path(data)]), (), False)
    network = load_network(checkpoint, config, classes, set, keep)
    selection = labelled and _judged_by_labels(labelled, network, split, renames, str(checkpoint))
    photos = labelled or unlabelled
    assert photos

    from rcnn_deploy.tuning.photos import divide_photos
    from rcnn_deploy.tuning.plot import plot_trials
    from rcnn_deploy.tuning.result import conclude
    from rcnn_deploy.tuning.search import Search
    from rcnn_deploy.tuning.trials import Trials

    held = frozenset(text.partition("=")[0].strip() for text in as_list(set))
    narrowing = not no_narrowing and held.isdisjoint(network.spec.keys_where(kind="structural"))
    parts = divide_photos(selection or Selection(photos, photos), bool(selection), narrowing)
    original = ModelInfo(spec=network.spec, target="cpu" if on_cpu else "cuda")
    deadline = time.monotonic() + 60 * time_limit
    trials = Trials(network, original, parts, max_ap_loss, 60 * time_limit, device)
    search = Search(trials, deadline, precision or lowest)
    search.run(held, narrowing)
    result = conclude(search, output, saved, plot)
    plot_trials(result)
    if json:
        write_json(json, result.to_json() | {"left_out": selection.left_out if selection else 0})
    return result


def _checkpoint_path(output: Path, inputs: Sequence[AnyPath]) -> Path:
    """`fast.keras` for `fast.onnx`, unless that is the user's, as the original may well be."""
    for suffix in (".keras", ".tune.keras"):
        path = output.parent / f"{output.stem}{suffix}"
        with suppress(InputError):
            check_file(path, "checkpoint", lambda _: False, inputs)
            return path
    raise InputError(f"{path} is in the way of the tuned checkpoint. Choose another -o.")


def _labelled(data: Path, reading: Reading, is_required: bool) -> Dataset | None:
    """Faulty labels are an error, but a folder with none at all is only photos."""
    try:
        return load_dataset(data, **reading)
    except NoLabelsError:
        if is_required or reading.get("data_format") or not data.is_dir():
            raise
    note(f"{data} has no labels, so each model is judged against the original's own objects.")
    return None


def _judged_by_labels(
    data: Dataset, network: "MaskRCNN", split: Split, renames: Mapping[str, str], name: str
) -> Selection | None:
    """None if the model trained on nearly all of these photos, whose labels would flatter it."""
    known = network.training_photos if split == "unseen" else frozenset()
    if known and len((data := data.with_digests()).without(known)) < LEAST_PHOTOS <= len(data):
        note(
            "The model trained on these photos, so their labels would flatter it. Each model is "
            "judged against the original's own objects instead. --split all uses the labels."
        )
        return None
    selection = select(data, network.spec.class_names, known, split, renames)
    note(*selection.notes)
    if split == "unseen" and not known:
        note(no_record(name))
    return selection
