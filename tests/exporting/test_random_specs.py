"""Any small network exports for each target. RCNN_DEPLOY_RANDOM_SPECS=40 tries more of them."""

import os
import random
from typing import Literal, get_args, get_origin

import numpy as np
import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
from rcnn_deploy.exporting.passes.precision.calibration import calibrate
from rcnn_deploy.exporting.proof.parity import check_parity
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.checkpoint import load_checkpoint
from tests.conftest import ROOT
from tests.networks import SAMPLED, SMALL, random_network, scene

# Sizes of 1 are many, because converters treat them specially.
VALUES = {
    "class_names": [("a",), ("a", "b"), tuple("abcde")],
    "short_side": [0, 40, 64],
    "long_side": [32, 64, 96],
    "min_scale": [0, 1.3],
    "pixel_std": [(1, 1, 1), (58, 57, 59)],
    "stage_blocks": [(1, 1, 1, 1), (2, 1, 1, 1), (1, 1, 1, 2)],
    "stem_width": [1, 3, 8],
    "pyramid_width": [1, 6, 128],
    "rpn_levels": [(2, 3, 4, 5, 6), (3, 5), (2,), (6,)],
    "rpn_width": [1, 5, 128],
    "anchor_ratios": [(1,), (0.5, 1, 2)],
    "pre_nms_proposals": [1, 20, 5000],
    "proposals": [1, 7, 70],
    "box_pool": [2, 7],
    "box_width": [1, 16],
    "max_detections": [1, 6, 50],
    "masks": [True, True, False],
    "mask_pool": [2, 6],
    "mask_context_convs": [0, 0, 1, 2],
    "mask_detail_convs": [0, 0, 1],
    "mask_margin": [0, 0, 0.1],
    "mask_box_share": [0, 0, 0.8],
    "mask_score_power": [0, 0, 1],
    "mask_width": [1, 4, 128],
    "mask_convs": [0, 1, 2],
    "mask_upsample_width": [0, 0, 3],
    "norm_groups": [1, 2],
    "bottleneck_width": [2, 6],
    "bottleneck_groups": [1, 2],
    "anchor_scales": [(1,), (0.7, 1.4)],
    "rpn_convs": [1, 2],
    "min_proposal_side": [0, 1e-3, 3],
    "min_proposal_score": [0, 0.5],
    "box_bin_samples": [0, 1, 2],
    "mask_bin_samples": [0, 1, 2],
    "box_convs": [0, 1, 2],
    "box_conv_width": [1, 6, 128],
    "box_dense_layers": [0, 1, 2],
    "hidden_classes": [0, 2],
    "min_box_side": [0, 1e-2],
    "mask_upsamples": [1, 2, 3],
    "deformable_stages": [(), (3,), (4, 5)],
    "deformable_groups": [1, 2],
    "box_heads": [1, 2],
    "mask_heads": [1, 2],
}


def values_of(key, field):
    """Every switch and choice takes part, so a new one is tested as soon as it is declared."""
    if get_origin(field.annotation) is Literal:
        return get_args(field.annotation)
    return VALUES.get(key, [False, True] if field.annotation is bool else [getattr(SMALL, key)])


def pick(key, values, number):
    """Runs of examples go through all of a key's values, in a random order."""
    cycle, position = divmod(number, len(values))
    return random.Random(f"{key} {cycle}").sample(values, len(values))[position]


def prove(network, plain):
    images = np.stack([scene(50, 70, seed) for seed in range(2)])
    spec = network.spec
    seen = calibrate(labelled(plain.clone(), ModelInfo(spec=spec)), [images], 1, 0.0)
    for target, lower in (("cpu", "int8"), ("cuda", "fp16")):
        content = checked_bytes(rewritten(plain, ModelInfo(spec=spec, target=target)))
        report = check_parity(network, content, lambda: [images], "cpu")
        assert report.passed, (target, report.errors, spec)
        lowered = rewritten(plain, ModelInfo(spec=spec, target=target, precision=lower), seen)
        outputs = Session(checked_bytes(lowered), "cpu").run(images, 0.0)
        assert all(np.isfinite(values).all() for values in outputs.values()), (lower, spec)


@pytest.mark.parametrize("number", range(int(os.environ.get("RCNN_DEPLOY_RANDOM_SPECS", 3))))
def test_a_random_spec_agrees_with_keras(number):
    fields = ModelSpec.model_fields.items()
    spec = ModelSpec(**{key: pick(key, values_of(key, field), number) for key, field in fields})
    network = random_network(spec, number)
    prove(network, convert(network, pick("shape", [None, None, (2, 50, 70)], number)))


def test_proposals_by_level_and_several_samples_agree_with_keras():
    network = random_network(SAMPLED)
    prove(network, convert(network))


def test_masks_that_move_boxes_and_scores_agree_with_keras(outlines_network, outlines_graph):
    prove(outlines_network, outlines_graph)


def test_varying_samples_and_group_norm_agree_with_keras(varying_network, varying_graph):
    prove(varying_network, varying_graph)


def test_a_deformable_cascade_agrees_with_keras(cascade_network, cascade_graph):
    prove(cascade_network, cascade_graph)


def test_a_version_1_checkpoint_one_channel_wide_agrees_with_keras():
    network = load_checkpoint(ROOT / "tests/network/version_1.keras")
    prove(network, convert(network))
