import numpy as np
import pytest
import tensorflow as tf

from rcnn_deploy.checkpoints.class_outputs import keep_classes
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.network.checkpoint import load_checkpoint, save_checkpoint
from rcnn_deploy.network.model import MaskRCNN
from tests.networks import CASCADE, random_network, scene

IMAGES = np.stack([scene(70, 100, seed) for seed in range(2)])


def stages_of(network):
    seen = {}
    outputs = network.detect(tf.constant(IMAGES), tf.constant(0.0), seen.setdefault)
    return {name: value.numpy() for name, value in (seen | outputs).items()}


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def moved(boxes, deltas, scale):
    """Refined, and clipped to the image."""
    size, deltas = boxes[..., 2:] - boxes[..., :2], deltas * scale
    centre = boxes[..., :2] + (0.5 + deltas[..., :2]) * size
    half = size * np.exp(deltas[..., 2:]) / 2
    far = place(CASCADE, *IMAGES.shape[1:3]).resized[::-1]
    return np.concatenate([centre - half, centre + half], -1).clip(0, far * 2)


@pytest.mark.parametrize(("join", "per_class"), [("logits", True), ("probabilities", False)])
def test_each_head_refines_the_last_ones_boxes_and_all_give_the_scores(join, per_class):
    spec = CASCADE.replace(cascade_scores=join, box_per_class=per_class, hidden_classes=0)
    got = stages_of(random_network(spec))
    boxes, logits = got["proposals/boxes"], [got[f"box_head/logits{n}"] for n in (1, 2, 3)]
    for n, scale in ((1, (0.1, 0.1, 0.2, 0.2)), (2, (0.05, 0.05, 0.1, 0.1))):
        likeliest = logits[n - 1][..., 1:].argmax(-1)[..., None, None]
        own = np.take_along_axis(got[f"box_head/deltas{n}"], likeliest, 2)[:, :, 0]
        boxes = moved(boxes, own, scale)
        np.testing.assert_allclose(got[f"box_head/boxes{n}"], boxes, atol=1e-4)

    shares = softmax(np.mean(logits, 0)) if join == "logits" else softmax(np.array(logits)).mean(0)
    np.testing.assert_allclose(got["box_head/probabilities"], shares, atol=1e-6)
    assert (got["selection/choices"] >= 0).all()
    rois, classes = np.divmod(got["selection/choices"][0], spec.num_classes)
    final = moved(
        boxes[0, rois], got["box_head/deltas"][0, rois, classes], np.array([1, 1, 2, 2]) / 30
    )
    np.testing.assert_allclose(got["selection/boxes"][0], final, atol=1e-4)


def test_masks_are_the_mean_of_the_heads_probabilities(cascade_network):
    got = stages_of(cascade_network)
    inputs = got["mask_align/pooled"], got["class_ids"].ravel()
    each = [tf.sigmoid(head(*inputs)).numpy() for head in cascade_network.mask_heads]
    assert len(each) == 3 and np.abs(each[0] - each[2]).max() > 0.01
    np.testing.assert_allclose(got["masks"].reshape(each[0].shape), np.mean(each, 0), atol=1e-6)


def test_a_class_that_is_not_kept_still_moves_the_boxes(cascade_network):
    whole = stages_of(cascade_network)
    dropped = np.bincount(whole["box_head/logits1"][..., 1:3].argmax(-1).ravel()).argmax()
    spec, weights = keep_classes(CASCADE, cascade_network.arrays(), [1 - dropped])
    kept = stages_of(MaskRCNN.from_arrays(spec, weights))
    np.testing.assert_allclose(kept["box_head/boxes2"], whole["box_head/boxes2"], atol=1e-4)
    for name, column, own in (("probabilities", 2 - dropped, 1), ("deltas", 1 - dropped, 0)):
        name = f"box_head/{name}"
        np.testing.assert_allclose(kept[name][:, :, own], whole[name][:, :, column], atol=1e-5)


def test_every_head_is_saved_and_the_mask_heads_can_be_dropped(cascade_network, tmp_path):
    save_checkpoint(cascade_network, tmp_path / "cascade.keras")
    loaded = load_checkpoint(tmp_path / "cascade.keras")
    assert loaded.spec == CASCADE
    assert list(loaded.arrays()) == list(CASCADE.layer_table().weight_shapes())
    np.testing.assert_equal(loaded.arrays(), cascade_network.arrays())
    assert not loaded.with_spec(CASCADE.with_overrides(["masks=false"])).mask_heads


def test_the_heads_lists_can_be_set_and_must_be_long_enough():
    for typed in ("[[1, 1, 2, 2], [3, 3, 4, 4]]", "(1, 1, 2, 2),(3, 3, 4, 4)", "1,1,2,2,3,3,4,4"):
        changed = CASCADE.with_overrides([f"cascade_delta_scales={typed}"])
        assert changed.delta_scales[1:] == ((1, 1, 2, 2), (3, 3, 4, 4))
    with pytest.raises(InputError, match="box_heads = 3, positive_ious must list 3"):
        CASCADE.with_overrides(["positive_ious=0.5,0.6"])
    with pytest.raises(InputError, match="cascade_delta_scales must list 3"):
        CASCADE.replace(box_heads=4)
    with pytest.raises(InputError, match="can't change box_heads"):
        CASCADE.with_overrides(["box_heads=2"])
