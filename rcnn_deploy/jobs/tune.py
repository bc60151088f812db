"""`tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from pydantic import Field

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.core.files.training_photos import check_record, write_record
from rcnn_deploy.core.progress import Progress, note
from rcnn_deploy.evaluation.selection import Split, no_record, select
from rcnn_deploy.inference.runtime.devices import CPU, choose_device
from rcnn_deploy.jobs import calling
from rcnn_deploy.jobs.calling import AnyPath, Classes, Minutes, Name, Pairs, Reading, job
from rcnn_deploy.jobs.datasets import load_dataset, read_class_map
from rcnn_deploy.jobs.networks import load_network, require_export_packages

if TYPE_CHECKING:
    from rcnn_deploy.tuning.result import TuneResult


@job
def tune(
    checkpoint: Name,
    data: AnyPath,
    output: AnyPath,
    *,
    max_ap_loss: Annotated[float, Field(ge=0, le=100)] = 1.0,
    time_limit: Minutes = 15,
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

    `max_ap_loss` is in points out of 100, and `time_limit` in minutes.
    """
    require_export_packages("Tuning")
    output, json = Path(output), calling.optional_path(json)
    plot = output.parent / f"{output.stem}.tune.png"
    inputs = calling.files_among(checkpoint, data, config, classes)
    check_outputs(model=output, report=json, chart=plot, inputs=inputs)
    check_record(output)
    renames = read_class_map(class_map)
    on_cpu = choose_device(device).provider == CPU
    dataset = load_dataset(data, **reading)
    network = load_network(checkpoint, config, classes, set)
    spec, photos = network.spec, network.training_photos
    selection = select(dataset, spec.class_names, photos, split, renames)
    note(*selection.notes)
    if split == "unseen" and not photos:
        note(no_record(str(checkpoint)))

    from rcnn_deploy.tuning.plot import plot_trials
    from rcnn_deploy.tuning.result import conclude
    from rcnn_deploy.tuning.search import Search

    original = ModelInfo(spec=spec, target="cpu" if on_cpu else "cuda")
    search = Search(network, original, selection, max_ap_loss, 60 * time_limit, device)
    search.run()
    result = conclude(search, output, plot)
    write_record(output, photos)
    plot_trials(result)
    if json:
        write_json(json, result.to_json() | {"left_out": selection.left_out})
    return result
