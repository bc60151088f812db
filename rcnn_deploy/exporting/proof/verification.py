"""`verify`: holding an existing ONNX file against a checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rcnn_deploy.checkpoints.class_outputs import find_classes, keep_classes
from rcnn_deploy.core.errors import CheckFailedError, listing
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.evaluation.agreement import Agreement, agreement
from rcnn_deploy.exporting.photos import photo_batches
from rcnn_deploy.exporting.proof.detecting import detect_all, detect_with_file, least_score
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.detector import KerasDetector
from rcnn_deploy.network.model import MaskRCNN


def with_classes_of(file: ModelSpec, network: MaskRCNN) -> MaskRCNN:
    """The network as `export --keep` left it, if that is why the file has fewer classes."""
    spec = network.spec
    dropped = spec.num_classes - file.num_classes
    if dropped <= 0 or dropped != file.hidden_classes - spec.hidden_classes:
        return network
    if strangers := sorted(set(file.class_names) - set(spec.class_names)):
        raise CheckFailedError(
            f"The ONNX file keeps {listing(strangers)}, which the checkpoint has no class for. "
            "Give verify the --classes and --set that export had."
        )
    kept = keep_classes(spec, network.arrays(), find_classes(spec, file.class_names))
    return MaskRCNN.from_arrays(*kept, network.training_photos)


def spec_to_compare(checkpoint: ModelSpec, file: ModelSpec) -> ModelSpec:
    """The checkpoint's spec, deployed as the file is."""
    misfits = checkpoint.structural_differences(file)
    misfits += ["the class count"] * (checkpoint.num_classes != file.num_classes)
    misfits += ["masks"] * (file.masks and not checkpoint.masks)
    if misfits:
        raise CheckFailedError(
            f"The ONNX file was not exported from this checkpoint: they differ in {min(misfits)}."
        )
    deployed = {key: getattr(file, key) for key in file.keys_where(kind="deployment")}
    # Classes may be renamed, but one name in two places means that they were mixed up.
    names = zip(checkpoint.class_names, file.class_names, strict=True)
    if all(old == new or new not in checkpoint.class_names for old, new in names):
        deployed["class_names"] = file.class_names
    return checkpoint.replace(**deployed)


def agreement_with_keras(network: MaskRCNN, session: Session, photos: Sequence[Path]) -> Agreement:
    spec = network.spec
    in_keras = KerasDetector(network, least_score(spec)).run
    reference = detect_all(in_keras, spec, photo_batches(spec, photos, session.fixed_shape))
    return agreement(reference, detect_with_file(session, spec, photos), spec.score_threshold)
