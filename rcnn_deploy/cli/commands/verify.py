from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rcnn_deploy.cli.checkpoints import load_network
from rcnn_deploy.cli.console import say, warn
from rcnn_deploy.cli.exporting import Narrator, require_export_packages
from rcnn_deploy.cli.options import Checkpoint, Classes, Config, Device, JsonFile, Overrides
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs


def command(
    checkpoint: Checkpoint,
    model: Annotated[Path, Argument(help="The ONNX file to check.")],
    images: Annotated[
        Path | None, Option(metavar="DIR", help="Photos to check on. Default: generated scenes.")
    ] = None,
    count: Annotated[int, Option(min=1, help="How many of the photos to use, at most.")] = 16,
    overrides: Overrides = None,
    config: Config = None,
    classes: Classes = None,
    device: Device = "auto",
    json_file: JsonFile = None,
) -> None:
    """Check, stage by stage, that an ONNX file computes what its checkpoint does."""
    require_export_packages("Verifying")
    from rcnn_deploy.exporting.photos import list_photos, parity_batches, spread
    from rcnn_deploy.exporting.proof.gate import require_agreement
    from rcnn_deploy.inference.runtime.session import Session

    check_outputs(report=json_file, inputs=[checkpoint, model, config, classes])
    session = Session(model, device)
    info, shape = session.info, session.fixed_shape
    photos = spread(list_photos(images), count) if images else []
    if info.precision != "fp32" and not photos:
        raise InputError(f"{model} is {info.precision}, which is judged on photos. Give --images.")
    network = load_network(checkpoint, config, classes, overrides)

    from rcnn_deploy.exporting.proof.parity import check_parity
    from rcnn_deploy.exporting.proof.verification import agreement_with_keras, spec_to_compare

    spec = spec_to_compare(network.spec, info.spec)
    differing = [key for key, value in info.spec if value != getattr(spec, key)]
    for key, value in info.spec:
        if key in differing:
            warn(f"The file has {key} = {value}, and the checkpoint {getattr(spec, key)}.")
        elif value != getattr(network.spec, key):
            say(f"Using the file's {key} = {value}.")
    network = network.with_spec(spec)

    narrator = Narrator()
    consequence = (
        "Export it again, or give verify the --config, --classes and --set that export had."
    )
    try:
        if info.precision == "fp32":
            del session
            batches = partial(parity_batches, spec, photos, shape)
            report = check_parity(network, model.read_bytes(), batches, device)
            narrator.on_parity(report)
            report.require_passed(consequence)
        else:
            found = agreement_with_keras(network, session, photos)
            narrator.on_agreement(found, len(photos))
            require_agreement(found, info.precision, consequence)
        if differing:  # These images may not have reached, say, the one anchor that differs.
            narrator.report["passed"] = False
            raise CheckFailedError(f"They differ in {', '.join(differing)}. {consequence}")
    finally:
        if json_file and narrator.report:
            write_json(json_file, narrator.report)
    say(f"{model} agrees with {checkpoint}.")
