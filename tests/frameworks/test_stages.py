"""Each imported variant against what its own framework computed, at the limits of `verify`."""

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.frameworks.seeds import (
    PICTURE_SIZE,
    load_variant,
    sample,
    seeded_picture,
    stored_variants,
)
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.proof.parity_report import CHECKS
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.network.model import MaskRCNN
from tests.checkpoints.variants import imported_variant
from tests.graphs import probe

# Each stored stage's tensor in the network, in order.
TENSORS = {
    "canvas": "preprocess/canvas",
    **{f"p{level}": f"pyramid/p{level}" for level in range(2, 6)},
    "objectness": "rpn/logits",
    "rpn_deltas": "rpn/deltas",
    "proposals": "proposals/boxes",
    "pooled": "box_align/pooled",
    "pooled2": "box_align/pooled2",
    "pooled3": "box_align/pooled3",
    "probabilities": "box_head/probabilities",
    "deltas": "box_head/deltas",
    "canvas_boxes": "selection/boxes",
    "boxes": "boxes",
    "scores": "scores",
    "mask_probabilities": "masks",
}


def assert_as_stored(name, spec, tensors):
    variant = load_variant(name)
    stored = dict(variant.stages)
    is_detectron2s_bgr = variant.config and variant.settings.get("INPUT.FORMAT") != "RGB"
    if is_detectron2s_bgr or "to_rgb=False" in str(variant.meta):
        stored["canvas"] = stored["canvas"][..., ::-1]
    absent = [] if spec.masks else ["mask_probabilities"]
    absent += ["pooled2", "pooled3"] if spec.box_heads == 1 else []
    absent += ["canvas_boxes"] if variant.meta else []  # MMDetection may rescale before NMS.
    for stage, tensor in TENSORS.items():
        if stage in absent:
            continue
        is_pooled = stage.startswith("pooled")
        ours = sample(stage, tensors[tensor] if is_pooled else tensors[tensor][0])
        theirs = stored[stage]
        if is_pooled or stage in ("proposals", "probabilities", "deltas"):
            ours = ours[: (tensors["proposals/choices"] >= 0).sum()]  # The rest is padding.
        if stage == "deltas":  # One box may serve all classes.
            theirs = np.broadcast_to(theirs, ours.shape)
        check = CHECKS.get(tensor, CHECKS["pyramid"])
        assert ours.shape == theirs.shape, stage
        assert check.measure(theirs, ours) <= check.tolerance, stage

    found = Detections.from_outputs(tensors, 0, spec, PICTURE_SIZE)
    assert found.class_id.tolist() == stored["class_ids"].tolist()
    if spec.masks:
        assert stored["masks"].any()
        assert (found.mask != stored["masks"]).sum() <= 1e-3 * stored["masks"].sum()


def network_of(name, folder):
    imported = imported_variant(name, folder)
    return MaskRCNN.from_arrays(imported.spec, imported.weights)


@pytest.mark.parametrize("name", stored_variants())
def test_keras_agrees_stage_by_stage(name, tmp_path):
    network, tapped = network_of(name, tmp_path), {}
    threshold = tf.constant(network.spec.score_threshold)
    outputs = network.detect(tf.constant(seeded_picture()[None]), threshold, tapped.setdefault)
    assert_as_stored(name, network.spec, {k: v.numpy() for k, v in (tapped | outputs).items()})


@pytest.mark.parametrize(
    "name",
    [
        "torchvision/mask_v1_shrunk",
        "detectron2/mask_r50_shrunk",
        "mmdetection2/cascade_caffe_deformable_black",
    ],
)
def test_onnx_agrees_stage_by_stage_for_both_targets(name, tmp_path):
    network = network_of(name, tmp_path)
    plain, spec = convert(network), network.spec
    for target in ("cpu", "cuda"):
        content = checked_bytes(rewritten(plain, ModelInfo(spec=spec, target=target)))
        assert_as_stored(name, spec, probe(content, spec, "cpu").run(seeded_picture()[None]))
