"""Narrowing and recovery, on small networks that are wider than they need to be."""

import numpy as np
import pytest
import tensorflow as tf

from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.narrowing import moments, narrower, recovery, views
from rcnn_deploy.narrowing.blocks import removable_blocks
from rcnn_deploy.narrowing.costs import Rates
from rcnn_deploy.narrowing.groups import channel_groups
from rcnn_deploy.network.checkpoint import load_checkpoint, save_checkpoint
from rcnn_deploy.network.model import MaskRCNN
from tests.networks import CASCADE, DINOV2, IMPORTED, OUTLINES, SMALL, SWIN, random_network

WIDTHS = {"stem_width": 32, "pyramid_width": 32, "rpn_width": 32, "mask_width": 32, "box_width": 48}
WIDTHS |= {"class_names": CLASS_NAMES, "stage_blocks": (1, 3, 1, 1)}
SPECS = {
    "basic blocks, a normed pyramid": SMALL.replace(**WIDTHS, pyramid_norm="batch", box_convs=1),
    "bottlenecks, no P2": IMPORTED.replace(**WIDTHS, rpn_levels=(3, 4), roi_first_level=3),
    "context and detail": OUTLINES.replace(**WIDTHS, mask_upsample_width=32, roi_first_level=3),
    "a deformable cascade": CASCADE.replace(**WIDTHS, deformable_groups=1),
}
IDLE_BLOCK = "backbone/stage3/block1"
# Each with a block that does nothing, and the settings that say that it has gone.
TRANSFORMERS = {
    "dinov2": (
        DINOV2.replace(**WIDTHS, resnet_stages=3, vit_outputs=(2, 3)),
        "backbone/vit/block1",
        {"vit_outputs": (1, 2), "stage_blocks": (1, 2, 1, 1)},
    ),
    "swin": (
        SWIN.replace(**WIDTHS, swin_width=16, swin_blocks=(1, 2, 1, 1), swin_heads=(2, 2, 4, 4)),
        IDLE_BLOCK,
        {"swin_blocks": (1, 1, 1, 1)},
    ),
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, 8, seed=0)
    return load_dataset(folder)


@pytest.fixture(autouse=True)
def same_on_any_processor(monkeypatch):
    monkeypatch.setattr(views, "compute_dtype", lambda *_: tf.float32)
    monkeypatch.setattr(narrower, "MEASURED_PIXELS", 0)
    monkeypatch.setattr(narrower, "LEAST_VIEWS", 8)
    monkeypatch.setattr(narrower, "VIEWS_A_CLASS", 0)


def padded_network(spec, idle=IDLE_BLOCK):
    """Each group's channels are multiples of 16 real ones, or of one head. Some blocks are idle."""
    network, random = random_network(spec), np.random.default_rng(0)
    arrays = network.arrays()
    for group in channel_groups(network.table):
        sources = random.permutation(np.arange(group.width) % 16)
        factors = random.uniform(0.5, 1.5, group.width).astype(np.float32)
        if group.attention or group.writers[0].gelu:  # Neither passes a factor on.
            factors[:] = 1
        if group.attention:
            sources = np.arange(group.width) % group.head_width
            for kind in group.attention.weights:
                by_step = arrays[f"{group.attention.name}/{kind}"]
                by_step[:] = by_step[:, :1]
        for layer in group.writers:
            scaled = ("kernel", "bias") if layer.norm == "none" else ("gamma", "beta")
            for kind in layer.weights:
                whole = arrays[f"{layer.name}/{kind}"]
                copies = whole.reshape(-1, group.width)[:, sources]
                copies *= factors if kind in scaled else 1
                arrays[f"{layer.name}/{kind}"] = copies.reshape(whole.shape)
    blocks = removable_blocks(network.table)
    for last in (end for name in {idle, IDLE_BLOCK} for end in blocks[name].ends):
        if last.norm == "none":  # Its bias stays, and must not be lost.
            arrays[f"{last.name}/kernel"] *= 1e-4
            arrays[f"{last.name}/bias"] *= 20
        else:
            arrays[f"{last.name}/gamma"] *= 1e-4
            arrays[f"{last.name}/beta"] *= 0
    return MaskRCNN.from_arrays(spec, arrays)


def loss_on(shown, network, chosen):
    errors = (error for targets in chosen for error in shown.residuals(network, targets))
    return sum(float(tf.nn.l2_loss(error)) for error in errors) / len(chosen)


def narrowed_with_little_loss(original, photos, monkeypatch):
    monkeypatch.setattr(moments, "NOISE_PER_CHANNEL", 0)
    tool = narrower.Narrower(original, photos)
    unseen = [tool.views.add(original.spec)]
    tool.views.stored.clear()
    assert loss_on(tool.views, original, unseen) < 1e-6
    scale = loss_on(tool.views, random_network(original.spec, seed=1), unseen)

    narrow = tool.narrowed(original, Rates(1, 10), time_share=0.0, most_loss=scale / 20)
    assert loss_on(tool.views, narrow, unseen) < scale / 20
    return narrow


@pytest.mark.parametrize("name", SPECS)
def test_what_is_redundant_goes_and_the_outputs_stay(name, photos, tmp_path, monkeypatch):
    narrow = narrowed_with_little_loss(padded_network(SPECS[name]), photos, monkeypatch)
    assert narrow.spec.stage_blocks == (1, 2, 1, 1) and narrow.spec.pyramid_width == 16
    assert np.median([group.width for group in channel_groups(narrow.table)]) == 16

    save_checkpoint(narrow, tmp_path / "narrow.keras")
    opened = load_checkpoint(tmp_path / "narrow.keras")
    assert opened.spec == narrow.spec and opened.training_photos == photos.digests


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_transformer_loses_its_redundant_heads_channels_and_blocks(name, photos, monkeypatch):
    spec, idle, left = TRANSFORMERS[name]
    original = padded_network(spec, idle)
    narrow = narrowed_with_little_loss(original, photos, monkeypatch)
    assert {key: getattr(narrow.spec, key) for key in left} == left
    groups = channel_groups(narrow.table)
    assert {group.attention.heads for group in groups if group.attention} == {1}
    assert np.median([group.width for group in groups if group.writers[0].gelu]) == 16
    if name == "dinov2":  # The ResNet's map is narrowed, though it is joined to others.
        joined = (each.table.steps["backbone/joined"].width for each in (narrow, original))
        assert next(joined) < next(joined)


def test_recovery_moves_a_transformer_more_gently_than_the_rest(photos):
    network = random_network(DINOV2.replace(class_names=CLASS_NAMES, vit_outputs=(1,)))
    shown, before = views.Views(random_network(network.spec, seed=1), photos), network.arrays()
    recovery.Recovery(network, shown)._train_on(shown.add(network.spec), tf.constant(0.01))
    after = network.arrays()
    # Adam's first step moves each weight by its rate.
    for layer, share in (("vit/block0/fc1", 0.001), ("adapter/mix", 0.01)):
        old, new = (arrays[f"backbone/{layer}/kernel"] for arrays in (before, after))
        assert np.abs(new - old).max() == pytest.approx(share * old.std(), rel=0.05)


def test_recovery_undoes_damage_on_views_that_it_never_saw(photos, monkeypatch):
    original, random = (
        random_network(SMALL.replace(class_names=CLASS_NAMES)),
        np.random.default_rng(0),
    )
    arrays = {name: a * random.uniform(0.9, 1.1, a.shape) for name, a in original.arrays().items()}
    damaged, shown = MaskRCNN.from_arrays(original.spec, arrays), views.Views(original, photos)
    unseen = [shown.add(original.spec) for _ in range(16)][-4:]
    del shown.stored[-4:]
    before = loss_on(shown, damaged, unseen)
    monkeypatch.setattr(recovery, "MOST_STEPS", 100)
    monkeypatch.setattr(recovery, "NEW_VIEWS", 0)
    training = recovery.Recovery(damaged, shown)
    training.run(seconds=1e9)
    assert training.steps == 100 and loss_on(shown, damaged, unseen) < before / 2
