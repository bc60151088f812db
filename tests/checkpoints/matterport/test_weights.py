import json

import h5py
import numpy as np
import pytest

from rcnn_deploy.checkpoints import coco_classes
from rcnn_deploy.checkpoints.matterport import describe_h5, read_matterport
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.h5_writer import LAYOUTS, RESNET101, random_layers, write_h5

LAYERS = random_layers()


@pytest.fixture(scope="module")
def ours(h5):
    return read_matterport(h5, "default", "a,b").weights


def theirs(layer, inputs):
    kernel = LAYERS[layer]["kernel"]
    return np.tensordot(inputs, kernel, kernel.ndim - 1) + LAYERS[layer]["bias"]


def dense(weights, unit, inputs):
    kernel = weights[f"{unit}/kernel"]
    return inputs.ravel() @ kernel.reshape(-1, kernel.shape[-1]) + weights[f"{unit}/bias"]


def features(*shape):
    return np.random.default_rng(1).normal(size=shape)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_weights(tmp_path, ours, layout):
    weights = read_matterport(write_h5(tmp_path / "m.h5", LAYERS, layout), "default", None).weights
    assert len(weights) == sum(map(len, LAYERS.values()))
    assert all(v.dtype == np.float32 and v.flags.c_contiguous for v in weights.values())
    np.testing.assert_equal(weights, ours)


@pytest.mark.parametrize(
    ("unit", "layer", "norm"),
    [
        ("backbone/stem", "conv1", "bn_conv1"),
        ("backbone/stage2/block0/shortcut", "res2a_branch1", "bn2a_branch1"),
        ("backbone/stage3/block1/conv1", "res3b_branch2a", "bn3b_branch2a"),
        ("backbone/stage4/block0/conv2", "res4a_branch2b", "bn4a_branch2b"),
        ("backbone/stage5/block0/conv3", "res5a_branch2c", "bn5a_branch2c"),
        ("mask_head/conv3", "mrcnn_mask_conv3", "mrcnn_mask_bn3"),
        ("pyramid/lateral4", "fpn_c4p4", None),
        ("pyramid/output3", "fpn_p3", None),
        ("rpn/hidden", "rpn_conv_shared", None),
    ],
)
def test_convolutions_keep_their_values(ours, unit, layer, norm):
    expected = LAYERS[layer] | LAYERS.get(norm, {})
    found = {name: values for name, values in ours.items() if name.startswith(f"{unit}/")}
    np.testing.assert_equal(
        found, {f"{unit}/{part.removeprefix('moving_')}": v for part, v in expected.items()}
    )


def test_one_rpn_logit_gives_the_softmax_score(ours):
    x = features(1, 1, 10)
    odds = np.exp(theirs("rpn_class_raw", x).reshape(3, 2))
    close(1 / (1 + np.exp(-dense(ours, "rpn/logits", x))), odds[:, 1] / odds.sum(1))


def test_deltas_are_x_first_and_without_the_background(ours):
    x = features(1, 1, 10)
    dy, dx, dh, dw = theirs("rpn_bbox_pred", x).reshape(3, 4).T
    close(dense(ours, "rpn/deltas", x).reshape(3, 4).T, [dx, dy, dw, dh])
    dy, dx, dh, dw = theirs("mrcnn_bbox_fc", features(9)).reshape(3, 4)[1:].T
    close(dense(ours, "box_head/deltas", features(9)).reshape(2, 4).T, [dx, dy, dw, dh])


def test_the_box_head_is_dense_over_rows_columns_and_channels(ours):
    assert ours["box_head/fc1/kernel"].shape == (7 * 7 * 6, 9)
    for n, x in enumerate([features(7, 7, 6), features(1, 1, 9)], 1):
        close(dense(ours, f"box_head/fc{n}", x), theirs(f"mrcnn_class_conv{n}", x))
    close(dense(ours, "box_head/logits", features(9)), theirs("mrcnn_class_logits", features(9)))


def test_the_mask_head_spreads_a_pixel_over_four_and_drops_the_background(ours):
    x = features(5)
    spread = (x @ ours["mask_head/upsample/kernel"]).reshape(2, 2, 5)
    close(spread, np.einsum("i,rcoi->rco", x, LAYERS["mrcnn_mask_deconv"]["kernel"]))
    assert ours["mask_head/logits/kernel"].shape == (5, 2)
    close(dense(ours, "mask_head/logits", x), theirs("mrcnn_mask", x.reshape(1, 1, 5))[1:])


def test_the_published_coco_architecture(tmp_path):
    layers = random_layers(blocks=RESNET101, classes=80)
    imported = read_matterport(write_h5(tmp_path / "m.h5", layers, "keras_2_0"), "coco", None)
    assert imported.spec.stage_blocks == RESNET101
    assert imported.spec.class_names == coco_classes.NAMES
    assert (imported.settings[0].value, imported.notes) == ("resnet101", [])
    last = imported.weights["backbone/stage4/block22/conv3/kernel"]
    np.testing.assert_equal(last, layers["res4w_branch2c"]["kernel"])


def test_a_fork_without_a_mask_head_gives_boxes_only(tmp_path):
    layers = {name: parts for name, parts in LAYERS.items() if "mask" not in name}
    imported = read_matterport(write_h5(tmp_path / "m.h5", layers), "default", "a,b")
    assert not imported.spec.masks
    assert "boxes only" in imported.notes[0]
    assert not any(name.startswith("mask_head") for name in imported.weights)


def test_half_precision_is_widened(tmp_path, ours):
    weights = read_matterport(write_h5(tmp_path / "m.h5", dtype="f2"), "default", None).weights
    name = "backbone/stem/kernel"
    np.testing.assert_equal(weights[name], ours[name].astype("f2").astype("f4"))


def changed(layer, **parts):
    return LAYERS | {layer: LAYERS.get(layer, {}) | parts}


def without(*prefixes):
    return {name: parts for name, parts in LAYERS.items() if not name.startswith(prefixes)}


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (without("bn3b_branch2b"), "Missing: bn3b_branch2b/gamma"),
        (without("res3a", "bn3a"), "Missing: res3a_branch2a/kernel"),
        (without("mrcnn_mask_conv4"), "Missing: mrcnn_mask_conv4/kernel"),
        (without("mrcnn_class_logits"), "mrcnn_class_logits/kernel is missing"),
        (without("fpn", "rpn", "mrcnn"), "only a ResNet backbone"),
        (changed("mrcnn_mask_iou", kernel=np.ones(2)), "Left over: /mrcnn_mask_iou/"),
        (changed("mrcnn_mask_deconv2", kernel=np.ones(2)), "Missing: mrcnn_mask_deconv2/bias"),
        (changed("conv1_1", kernel=LAYERS["conv1"]["kernel"]), "Left over: /conv1_1/"),
        (changed("mrcnn_bbox_fc", bias=np.ones(16)), r"bias is \[16\] instead of \[12\]"),
        (changed("fpn_p2", bias=np.full(6, np.nan)), "fpn_p2/bias holds NaN"),
        (changed("fpn_p2", bias=np.full(6, 1e300)), "fpn_p2/bias holds NaN or infinity"),
        (changed("fpn_p2", bias=np.ones(6, int)), "not floating-point"),
        (changed("bn_conv1", moving_variance=-np.ones(2)), "negative variance"),
        (random_layers(channels=4), "IMAGE_CHANNEL_COUNT = 4"),
        (random_layers(classes=0), "has 0 classes besides the background"),
        (random_layers(classes=5001), "from 1 to 5,000 classes"),
        (random_layers(pool=65), "past a limit: box_pool"),
        ({"dense": {"kernel": np.ones((2, 2))}}, "not a Matterport checkpoint: it holds dense/"),
    ],
)
def test_anything_but_the_whole_network_is_refused(tmp_path, layers, message):
    with pytest.raises(InputError, match=message):
        read_matterport(write_h5(tmp_path / "m.h5", layers), "default", None)


def test_a_keras_3_weights_file_is_named(tmp_path):
    with h5py.File(tmp_path / "m.weights.h5", "w") as file:
        file["layers/conv2d/vars/0"] = np.ones(3)
    with pytest.raises(InputError, match="Keras 3"):
        describe_h5(tmp_path / "m.weights.h5")


def test_the_description_is_json(tmp_path):
    description = describe_h5(write_h5(tmp_path / "m.h5", layout="tf2"))
    assert json.loads(json.dumps(description)) == description
    values = sum(array.size for parts in LAYERS.values() for array in parts.values())
    assert (description["parameters"], description["num_classes"]) == (values, 2)
    assert (description["training_canvas"], description["anchor_ratios"]) == (128, [0.5, 1, 2])


def test_the_reference_checkpoint(shared):
    folder = shared / "reference"
    path, config = folder / "person_balloon.h5", str(folder / "person_balloon_config.py")
    imported = read_matterport(path, config, "person,balloon")
    spec = imported.spec
    assert (spec.short_side, spec.long_side, spec.stage_blocks) == (320, 384, (3, 4, 6, 3))
    assert (spec.pyramid_width, spec.rpn_width, spec.box_width) == (256, 512, 1024)
    assert imported.notes == []
    with h5py.File(path) as file:
        listed = [name for group in file.values() for name in group.attrs["weight_names"]]
        kernel = file["res4f_branch2b/res4f_branch2b/kernel:0"][()]
    assert len(imported.weights) == len(listed) - 1  # all but the anchors
    np.testing.assert_equal(imported.weights["backbone/stage4/block5/conv2/kernel"], kernel)
