from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rcnn_deploy.cli.checkpoints import load_network
from rcnn_deploy.cli.console import say, show_table, suggest, warn
from rcnn_deploy.cli.datasets import (
    ClassAttribute,
    DataFormat,
    LabelFrame,
    PlainBoxes,
    report_problems,
)
from rcnn_deploy.cli.exporting import Narrator, require_export_packages
from rcnn_deploy.cli.judging import ClassMap, SplitOption, read_class_map
from rcnn_deploy.cli.options import (
    BoxesOnly,
    Checkpoint,
    Classes,
    Config,
    Device,
    JsonFile,
    OutputModel,
    Overrides,
    SkipMissing,
)
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.data.options import ReadOptions

if TYPE_CHECKING:
    from rcnn_deploy.tuning.result import Result
    from rcnn_deploy.tuning.search import Trial


def command(
    checkpoint: Checkpoint,
    data: Annotated[Path, Argument(help="Labelled photos like those the model will see.")],
    output: OutputModel,
    max_ap_loss: Annotated[
        float, Option(metavar="POINTS", help="The mask AP, out of 100, that speed may cost.")
    ] = 1.0,
    time_limit: Annotated[
        float, Option(metavar="MINUTES", help="For the search; the last checks come on top.")
    ] = 15,
    overrides: Overrides = None,
    config: Config = None,
    classes: Classes = None,
    boxes_only: BoxesOnly = False,
    skip_missing: SkipMissing = False,
    class_attribute: ClassAttribute = None,
    data_format: DataFormat = None,
    plain_boxes: PlainBoxes = None,
    label_frame: LabelFrame = None,
    device: Device = "auto",
    json_file: JsonFile = None,
    split: SplitOption = "unseen",
    class_map: ClassMap = None,
) -> None:
    """Write the fastest model for this device that stays within an allowed loss of AP."""
    require_export_packages("Tuning")
    from rcnn_deploy.data.loading import load_dataset
    from rcnn_deploy.evaluation.selection import select
    from rcnn_deploy.inference.runtime.devices import CPU, choose_device

    if not 0 <= max_ap_loss <= 100:
        raise InputError(f"--max-ap-loss is in points from 0 to 100, not {max_ap_loss:g}.")
    if not 0 < time_limit <= 1e6:
        raise InputError(f"--time-limit is a number of minutes above 0, not {time_limit:g}.")
    plot = output.parent / f"{output.stem}.tune.png"
    inputs = [checkpoint, data, config, classes]
    check_outputs(model=output, report=json_file, chart=plot, inputs=inputs)
    renames = read_class_map(class_map)
    on_cpu = choose_device(device).provider == CPU
    options = ReadOptions(
        boxes_only, skip_missing, class_attribute, data_format, plain_boxes, label_frame
    )
    dataset = load_dataset(data, options)
    report_problems(dataset)
    network = load_network(checkpoint, config, classes, overrides)
    spec, photos = network.spec, network.training_photos
    selection = select(dataset, spec.class_names, photos, split, renames)
    for note in selection.notes:
        say(note)

    from rcnn_deploy.tuning.plot import plot_trials
    from rcnn_deploy.tuning.result import conclude
    from rcnn_deploy.tuning.search import Search

    original = ModelInfo(spec=spec, target="cpu" if on_cpu else "cuda", training_photos=photos)
    search = Search(network, original, selection, max_ap_loss, 60 * time_limit, device, _Watcher())
    search.run()
    result = conclude(search, output)
    plot_trials(result, plot)
    _show(result, len(search.searching.data), len(search.confirming.data))
    if json_file:
        write_json(json_file, result.to_json() | {"left_out": selection.left_out})
    say(f"Wrote {output} and {plot}.")
    suggest("bench", output, "--images", dataset.samples[0].path.parent)


class _Watcher(Narrator):
    def on_trial(self, trial: Trial) -> None:
        say(f"        {trial.speedup:.2f}× as fast, AP {trial.verdict.ap:.1f}: {trial.outcome}")


def _show(result: Result, searched: int, confirming: int) -> None:
    show_table(
        f"Each change on top of those kept before it, on {searched} images",
        ("Change", "Speed", "Box AP", "Mask AP", "Recall", "Precision", "Outcome"),
        (
            (
                trial.name,
                f"{trial.speedup:.2f}×",
                f"{trial.verdict.box_ap:.1f}",
                "" if trial.verdict.mask_ap is None else f"{trial.verdict.mask_ap:.1f}",
                f"{trial.verdict.agreement.recall:.3f}",
                f"{trial.verdict.agreement.precision:.3f}",
                trial.outcome,
            )
            for trial in result.trials
        ),
    )
    verdict = result.chosen.confirmation
    assert verdict is not None
    if result.chosen is result.trials[0]:
        say("No faster model held within the budget, so this is the original in float32.")
    else:
        say(
            f"It is {result.chosen.speedup:.2f}× as fast. On {confirming} images that the search "
            f"didn't see, AP changes by {-verdict.ap_loss:+.1f} ± {result.uncertainty:.1f}, and it "
            f"finds {verdict.agreement.recall:.1%} of the original's objects. What it gave up:"
        )
    for note in result.gave_up:
        say(f"- {note}")
    for caveat in result.caveats:
        warn(caveat)
