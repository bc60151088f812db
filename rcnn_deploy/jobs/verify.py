"""`verify`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.core.progress import Progress, note, warn
from rcnn_deploy.core.reports import Block, Report
from rcnn_deploy.exporting.photos import list_photos, parity_batches, spread
from rcnn_deploy.exporting.proof.gate import Proof
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.jobs import calling
from rcnn_deploy.jobs.calling import AnyPath, Classes, Count, Name, Pairs, job
from rcnn_deploy.jobs.networks import load_network, require_export_packages

_ADVICE = "Export it again, or give verify the --config, --classes and --set that export had."


@dataclass(frozen=True, repr=False)
class VerifyResult(Report):
    checkpoint: str
    model: Path
    proof: Proof

    def blocks(self) -> Iterator[Block]:
        yield f"{self.model} agrees with {self.checkpoint}."


@job
def verify(
    checkpoint: Name,
    model: AnyPath,
    *,
    images: AnyPath | None = None,
    count: Count = 16,
    set: Pairs = None,
    config: Name | None = None,
    classes: Classes = None,
    device: str = "auto",
    json: AnyPath | None = None,
    progress: Progress = False,
) -> VerifyResult:
    """Check, stage by stage, that an ONNX file computes what its checkpoint does.

    If it does not, this raises `CheckFailedError`.
    """
    require_export_packages("Verifying")
    model, json = Path(model), calling.optional_path(json)
    check_outputs(report=json, inputs=calling.files_among(checkpoint, model, config, classes))
    session = Session(model, device)
    info, shape = ModelInfo.from_metadata(session.metadata, session.name), session.fixed_shape
    photos = spread(list_photos(Path(images)), count) if images else []
    if info.precision != "fp32" and not photos:
        raise InputError(f"{model} is {info.precision}, which is judged on photos. Give --images.")
    network = load_network(checkpoint, config, classes, set)

    from rcnn_deploy.exporting.proof.parity import check_parity
    from rcnn_deploy.exporting.proof.pasting import check_pasting
    from rcnn_deploy.exporting.proof.verification import (
        agreement_with_keras,
        spec_to_compare,
        with_classes_of,
    )

    network = with_classes_of(info.spec, network)
    spec, proof = spec_to_compare(network.spec, info.spec), Proof()
    own, compared = dict(network.spec), dict(spec)
    for key, value in info.spec:
        if value != compared[key]:
            proof.differing.append(key)
            warn(f"The file has {key} = {value}, and the checkpoint {compared[key]}.")
        elif value != own[key]:
            note(f"Using the file's {key} = {value}.")
    network = network.with_spec(spec)
    with proof.saved(json):
        batches = partial(parity_batches, spec, photos, shape)
        if info.precision == "fp32":
            del session
            proof.require_parity(
                check_parity(network, model.read_bytes(), batches, device), _ADVICE
            )
        else:
            found = agreement_with_keras(network, session, photos)
            proof.require_agreement(found, len(photos), info, _ADVICE)
        if info.paste:
            pasting = check_pasting(model.read_bytes(), spec, batches, device)
            proof.require_pasting(pasting, "Export it again.")
        if proof.differing:  # These images may not have reached, say, the one anchor that differs.
            raise CheckFailedError(f"They differ in {', '.join(proof.differing)}. {_ADVICE}")
    return VerifyResult(str(checkpoint), model, proof)
