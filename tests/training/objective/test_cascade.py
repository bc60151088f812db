"""Training a cascade with deformable convolutions."""

import numpy as np
import pytest
import tensorflow as tf

from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.network.preprocess import normalise
from rcnn_deploy.training import starting_point
from rcnn_deploy.training.batching.batches import Batch, Batches
from rcnn_deploy.training.objective.forward import _Sampling
from rcnn_deploy.training.settings import resolve_settings
from rcnn_deploy.training.stepping.stepper import Stepper
from tests.networks import CASCADE, SMALL, random_network

SETTINGS = resolve_settings({"near_boxes": 60, "roi_samples": 240, "mask_samples": 80}, True)


@pytest.fixture(scope="module")
def start(cascade_network, tmp_path_factory):
    """The spec and weights for other classes, and a batch."""
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, 1, seed=0, size=64)
    spec, arrays, _ = starting_point.fine_tuning_start(cascade_network, SETTINGS, CLASS_NAMES, True)
    return spec, arrays, Batches(load_dataset(folder), spec, SETTINGS).batch(0)


def test_each_head_trains_at_its_own_iou(start):
    spec, arrays, batch = start
    batch = Batch(*map(tf.constant, batch))
    sampled, canvases = _Sampling(spec, SETTINGS, batch), normalise(spec, batch.canvases)
    MaskRCNN.from_arrays(spec, arrays).forward(canvases, tf.shape(canvases)[1:3], sampled)
    for iou, rois, masks in zip((0.5, 0.6, 0.7), sampled.rois, sampled.masks, strict=True):
        overlaps, labels = rois.overlaps.numpy(), rois.labels.numpy()
        assert overlaps[labels == 0].max() < iou <= overlaps[labels > 0].min() < iou + 0.1
        np.testing.assert_array_equal(masks.boxes, rois.boxes.numpy()[labels > 0])


def test_a_step_moves_every_head_and_the_offsets_more_slowly(start):
    spec, before, batch = start
    stepper = Stepper(spec, before, SETTINGS, tf.distribute.get_strategy(), tf.float32)
    assert np.isfinite(stepper.step({0: batch}, 0.01, source=0)).all()
    after = stepper.network.arrays()
    for layer in filter(SETTINGS.trains, spec.layer_table().layers()):
        name, rate = f"{layer.name}/kernel", 0.001 if layer.role == "offsets" else 0.01
        # Adam's first step is as long as its rate.
        assert np.abs(after[name] - before[name]).max() == pytest.approx(rate, rel=0.05), name


def test_fine_tuning_keeps_a_known_class_in_every_head(cascade_network):
    _, new, _ = starting_point.fine_tuning_start(cascade_network, SETTINGS, ["dog"], True)
    old = cascade_network.arrays()
    for box, mask in zip(CASCADE.box_stages, CASCADE.mask_stages, strict=True):
        for layer, columns in (f"{box}/deltas", range(4, 8)), (f"{mask}/logits", [1]):
            np.testing.assert_array_equal(new[f"{layer}/bias"], old[f"{layer}/bias"][columns])


def test_a_pretrained_backbone_computes_the_same_once_it_is_deformable(monkeypatch):
    plain = random_network(SMALL)
    weights = {name: a for name, a in plain.arrays().items() if name.startswith("backbone/")}
    monkeypatch.setattr(starting_point, "read_timm_resnet", lambda _: weights)
    model = {"stem_width": 8, "stage_blocks": [1] * 4}
    model |= {"deformable_stages": [3, 4], "deformable_modulated": True}
    fresh = starting_point.fresh_start(resolve_settings({"model": model}), ["cat"], masks=True)
    canvases = np.random.default_rng(0).standard_normal((1, 64, 64, 3), np.float32)
    got, expected = (net.backbone(canvases)[-1] for net in (MaskRCNN.from_arrays(*fresh), plain))
    np.testing.assert_allclose(got, expected, atol=1e-4)
