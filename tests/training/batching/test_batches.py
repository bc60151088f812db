from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.masks import RleMask, paste
from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.data.labels.geometry import rectangle
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.batching.anchor_targets import NEUTRAL
from rcnn_deploy.training.batching.augment import make_example
from rcnn_deploy.training.batching.batches import BATCH_SIGNATURE, Batches, all_anchors
from rcnn_deploy.training.batching.crops import choose_crop, class_weights
from rcnn_deploy.training.objective.forward import compute_losses
from rcnn_deploy.training.opening import _check_object_sizes
from rcnn_deploy.training.settings import TrainSettings, resolve_settings
from rcnn_deploy.training.starting_point import fine_tuning_start, fresh_start
from tests.data.samples import sample_of, with_instances
from tests.networks import SMALL, VARYING, random_network

EVERYTHING = TrainSettings(flips=("horizontal", "vertical", "both"), scale_jitter=(0.7, 1.5))
EVEN = np.ones(3)


@pytest.fixture(scope="module")
def corner(tmp_path_factory):
    """A white triangle, off centre, on black."""
    mask = np.zeros((120, 200), bool)
    mask[10:70, 20:80] = np.tri(60, dtype=bool)
    path = tmp_path_factory.mktemp("corner") / "corner.png"
    save_image(path, np.uint8(mask[..., None] * [255, 255, 255]))
    return sample_of(
        path, 120, 200, (Instance(1, (20, 10, 80, 70), False, RleMask.from_mask(mask)),)
    )


@given(st.integers(0, 1000))
def test_boxes_and_masks_move_with_the_image(corner, seed):
    example = make_example(SMALL, EVERYTHING, corner, np.random.default_rng(seed), EVEN)
    white = example.image[..., 0] > example.image.max() / 2
    rows, columns = np.nonzero(white)
    extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(example.boxes[0], extent, atol=2)
    patch, drawn = (
        paste(example.masks[0] / 255, example.mask_extents[0], white.shape),
        np.zeros_like(white),
    )
    drawn[patch.window] = patch.pixels
    assert (drawn & white).sum() / (drawn | white).sum() > 0.9


@given(st.integers(0, 1000), st.sampled_from([{"crop": 40}, {"tile": 64}]))
def test_a_crop_labels_just_what_it_shows(corner, seed, how):
    spec = SMALL.replace(short_side=96, long_side=0, tile=how.get("tile", 0))
    settings = EVERYTHING.model_copy(update={"crop": how.get("crop", 0), "colour_jitter": 0})
    # Most crops are around the speck, whose class is rare, and some of those cut the triangle.
    speck = Instance(0, (85, 60, 89, 64), False, (rectangle((85, 60, 89, 64)),))
    sample = with_instances(corner, (*corner.instances, speck))
    example = make_example(spec, settings, sample, np.random.default_rng(seed), np.array([5, 1]))
    white = example.image[..., 0] > 127
    assert max(white.shape) <= 96 and (example.boxes > -1e-3).all()
    assert (example.boxes[:, 2:] <= np.array(white.shape[::-1]) + 1e-3).all()
    drawn = np.zeros_like(white)
    for index in np.flatnonzero(example.class_ids == 1):
        patch = paste(example.masks[index] / 255, example.mask_extents[index], white.shape)
        drawn[patch.window] = patch.pixels
        np.testing.assert_allclose(example.boxes[index], example.mask_extents[index], atol=1e-3)
    # What differs is the outline, or a sliver that was left out.
    assert not cv2.erode(np.uint8(drawn != white), np.ones((5, 5)), borderValue=0).any()


def test_crops_hold_their_object_whole_and_favour_rare_classes():
    large, small = Instance(0, (10, 10, 400, 90)), Instance(1, (900, 900, 920, 920))
    data = Dataset((sample_of(Path(), 1000, 1000, (small, *[large] * 9)),), ("a", "b"), False)
    random, objects, size = np.random.default_rng(0), data.samples[0].objects, np.full(2, 1000)
    crops = np.array(
        [choose_crop(size, 100, objects, class_weights(data), random) for _ in range(500)]
    )
    assert crops.min() >= 0 and crops.max() <= 1000 and (crops[:, 3] - crops[:, 1] == 100).all()
    around = [
        ((crops[:, :2] <= each.box[:2]) & (crops[:, 2:] >= each.box[2:])).all(1).mean()
        for each in (large, small)
    ]
    assert around == pytest.approx([0.85 * 3 / 4, 0.85 / 4], abs=0.05)


@pytest.mark.parametrize(
    ("flips", "quarters"),
    [((), {(0, 0)}), (("vertical",), {(0, 0), (0, 1)}), (("both",), {(0, 0), (1, 1)})],
)
def test_each_flip_is_a_setting(corner, flips, quarters):
    random, settings = np.random.default_rng(0), TrainSettings(flips=flips, scale_jitter=(1, 1))
    corners = [make_example(SMALL, settings, corner, random, EVEN).boxes[0] for _ in range(12)]
    assert {(x1 > 50, y1 > 20) for x1, y1, _, _ in corners} == quarters


def test_sizes_share_a_batch_and_anchors_on_padding_are_neutral(corner, tmp_path):
    save_image(tmp_path / "tall.png", np.full((200, 50, 3), 200, np.uint8))
    data = Dataset((corner, sample_of(tmp_path / "tall.png", 200, 50)), SMALL.class_names, True)
    settings = TrainSettings(batch_size=2, scale_jitter=(1, 1), rpn_samples=5000)
    batch = Batches(data, SMALL, settings).batch(0)
    tall = int(batch.class_ids[:, 0].argmin())
    assert batch.canvases.shape == (2, 128, 128, 3)
    assert batch.canvases[tall, :, :32].all() and not batch.canvases[tall, :, 32:].any()
    anchors = all_anchors(SMALL, 128, 128)
    on_image = np.flatnonzero(anchors[:, 0] + anchors[:, 2] < 64)
    assert sorted(batch.anchor_ids[tall][batch.anchor_labels[tall] != NEUTRAL]) == list(on_image)


def test_a_batch_depends_on_its_step_and_the_seed_alone(corner, tmp_path):
    data = Dataset((corner,) * 3, SMALL.class_names, True)
    batches = Batches(data, SMALL, EVERYTHING)
    streamed = [each[0] for each in batches.stream(range(2, 9), [0], tmp_path)]
    np.testing.assert_equal(streamed, [batches.batch(step) for step in range(2, 9)])
    reseeded = Batches(data, SMALL, EVERYTHING.model_copy(update={"seed": 1})).batch(2)
    assert not np.array_equal(reseeded.canvases, streamed[0].canvases)


def losses_of(data, masks=True):
    settings = resolve_settings({"preset": "tiny", "batch_size": 1})
    network = MaskRCNN.from_arrays(*fresh_start(settings, data.class_names, masks))
    compute = tf.function(
        lambda b: compute_losses(network, settings, b), [BATCH_SIGNATURE], autograph=False
    )
    batches = Batches(data, network.spec, settings)
    return np.array([compute(batches.batch(step)) for step in range(len(data))])


def test_empty_images_and_vanishing_objects_keep_a_finite_loss_and_are_counted(corner, caplog):
    specks = (Instance(0, (5, 5, 5, 5)), Instance(0, (5, 5, 5.5, 60)))
    samples = (corner, with_instances(corner, ()), with_instances(corner, specks))
    data = Dataset(samples, SMALL.class_names, True)
    losses = losses_of(data)
    assert np.isfinite(losses).all() and (losses[:, 4] > 0).sum() == 1
    _check_object_sizes(SMALL, data)
    (note,) = caplog.messages
    assert note.startswith("2 of 3 objects") and "corner.png" in note


def test_coco_with_its_crowds_and_empty_images_keeps_a_finite_loss(shared):
    losses = losses_of(load_dataset(shared / "data/coco"))
    assert losses.shape == (20, 5) and np.isfinite(losses).all()


def test_every_weight_of_a_grouped_network_with_varying_samples_gets_a_gradient(corner):
    settings = resolve_settings({"batch_size": 1}, fine_tuning=True)
    source = random_network(VARYING)
    spec, arrays, _ = fine_tuning_start(source, settings, ["fox", "cat", "owl"], True)
    assert spec.hidden_classes == 0
    for name in ("box_head/deltas/kernel", "mask_head/logits/kernel"):  # All classes share these.
        np.testing.assert_array_equal(arrays[name], source.arrays()[name])

    network = MaskRCNN.from_arrays(spec, arrays)
    batch = Batches(Dataset((corner,), spec.class_names, True), spec, settings).batch(0)
    assert batch.canvases[0, -1, -1].tolist() == [124, 116, 104]

    @tf.function(input_signature=[BATCH_SIGNATURE], autograph=False)
    def gradients(batch):
        losses = compute_losses(network, settings, batch)
        return [tf.norm(each) for each in tf.gradients(losses, [w.value for w in network.weights])]

    norms = np.array(gradients(batch))
    assert np.isfinite(norms).all() and norms.all()
