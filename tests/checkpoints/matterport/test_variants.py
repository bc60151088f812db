"""Checkpoints with one input channel or larger masks, against the same layers in plain Keras."""

import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from rcnn_deploy import Predictor
from rcnn_deploy.checkpoints.matterport import read_matterport
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.masks import RleMask, paste
from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.exporting.exporter import lowered
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.proof.parity import check_parity
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.network.checkpoint import load_checkpoint, save_checkpoint
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.network.preprocess import lay_out, to_canvas
from rcnn_deploy.training.batching.batches import Batches
from rcnn_deploy.training.objective.forward import compute_losses
from rcnn_deploy.training.settings import resolve_settings
from rcnn_deploy.training.starting_point import fine_tuning_start
from tests.checkpoints.h5_writer import LAYOUTS, random_layers, write_h5
from tests.data.samples import sample_of
from tests.graphs import probe
from tests.networks import scene

LAYERS = random_layers(channels=1, deconvs=("", "2"))
CONFIG = """
MEAN_PIXEL = [110.5]
MASK_SHAPE = [56, 56]
IMAGE_MIN_DIM = 64
IMAGE_MAX_DIM = 128
RPN_ANCHOR_SCALES = [8, 16, 32, 64, 128]
PRE_NMS_LIMIT = 200
POST_NMS_ROIS_INFERENCE = 30
DETECTION_MIN_CONFIDENCE = 0
DETECTION_MAX_INSTANCES = 8
"""
# Keeps the features near 1, as training does.
LAYERS["conv1"]["kernel"] /= 100
LAYERS["mrcnn_class_logits"]["bias"][0] = -5


def imported(folder, layers, config=CONFIG, layout="weights"):
    (folder / "c.toml").write_text(config)
    return read_matterport(write_h5(folder / "m.h5", layers, layout), str(folder / "c.toml"), "a,b")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    checkpoint = imported(tmp_path_factory.mktemp("variants"), LAYERS)
    return MaskRCNN.from_arrays(checkpoint.spec, checkpoint.weights)


@pytest.fixture(scope="module")
def graph(network):
    return convert(network)


def through(x, layer, weights):
    layer.build(x.shape)
    layer.set_weights(list(weights.values()))
    return layer(x)


def keras_masks(layers, x):
    """[N, side, side, classes]: the probabilities of a mask head whose layers run in order."""
    for name, weights in layers.items():
        if name.startswith("mrcnn_mask_conv"):
            x = through(x, keras.layers.Conv2D(5, 3, padding="same"), weights)
        elif name.startswith("mrcnn_mask_bn"):
            x = keras.ops.relu(through(x, keras.layers.BatchNormalization(), weights))
        elif name.startswith("mrcnn_mask_deconv"):
            x = through(x, keras.layers.Conv2DTranspose(5, 2, 2, activation="relu"), weights)
    last = keras.layers.Conv2D(3, 1, activation="sigmoid")
    return through(x, last, layers["mrcnn_mask"]).numpy()[..., 1:]


@pytest.mark.parametrize("is_grey", [True, False])
def test_one_channel_is_the_photos_grey(network, is_grey):
    photo = scene(64, 128)[..., [0, 0, 0] if is_grey else [0, 1, 2]]
    grey = photo[..., 0] if is_grey else photo @ [0.299, 0.587, 0.114]
    x = np.float32(np.pad(grey, [(32, 32), (0, 0)]) - 110.5)[None, ..., None]
    x = through(keras.layers.ZeroPadding2D(3)(x), keras.layers.Conv2D(2, 7, 2), LAYERS["conv1"])
    expected = keras.ops.relu(through(x, keras.layers.BatchNormalization(), LAYERS["bn_conv1"]))

    images = tf.constant(photo[None])
    canvas = to_canvas(network.spec, images, lay_out(network.spec, images))
    np.testing.assert_allclose(network.backbone.units["stem"](canvas), expected, atol=1e-5)


@pytest.mark.parametrize("config", ["PRE_NMS_LIMIT = 9", "MEAN_PIXEL = [1, 2, 3]"])
def test_one_channel_needs_its_one_mean(tmp_path, config):
    with pytest.raises(InputError, match=r"MEAN_PIXEL is .*one mean"):
        imported(tmp_path, LAYERS, config)


@pytest.mark.parametrize("deconvs", [("", "2"), ("_2", ""), ("1", "2", "3")])
def test_upsamplings_run_in_the_order_they_were_saved_in(tmp_path, deconvs):
    layers = random_layers(deconvs=deconvs)
    checkpoint = imported(tmp_path, layers, "PRE_NMS_LIMIT = 9")
    head = MaskRCNN.from_arrays(checkpoint.spec, checkpoint.weights).mask_head
    pooled = np.random.default_rng(0).standard_normal((3, 14, 14, 6), np.float32)
    masks = tf.sigmoid(head(pooled, tf.constant([1, 0, 1])))
    assert masks.shape[1] == checkpoint.spec.mask_size == 14 * 2 ** len(deconvs)
    expected = keras_masks(layers, pooled)[[0, 1, 2], ..., [1, 0, 1]]
    np.testing.assert_allclose(masks, expected, atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_upsamplings(tmp_path, network, layout):
    np.testing.assert_equal(imported(tmp_path, LAYERS, layout=layout).weights, network.arrays())


def test_a_head_of_another_order_or_size_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"MASK_SHAPE is .* gives 56×56"):
        imported(tmp_path, LAYERS, CONFIG.replace("56", "28"))
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        del file.attrs["layer_names"]
    with pytest.raises(InputError, match="one after the other"):
        read_matterport(tmp_path / "m.h5", "default", None)
    late = sorted(LAYERS, key=lambda name: name in ("mrcnn_mask_conv4", "mrcnn_mask_deconv2"))
    with pytest.raises(InputError, match="one after the other"):
        imported(tmp_path, {name: LAYERS[name] for name in late})


@pytest.mark.parametrize(
    ("precision", "target", "tolerance"),
    [("fp32", "cpu", 1e-4), ("fp16", "cuda", 0.02), ("int8", "cpu", 0.25)],
)
def test_exported_masks_are_those_of_keras(tmp_path, network, graph, precision, target, tolerance):
    photos = [tmp_path / f"{seed}.png" for seed in range(4)]
    for seed, path in enumerate(photos):
        save_image(path, scene(96, 128, seed))
    info = ModelInfo(spec=network.spec, precision=precision, target=target)
    model = rewritten(graph, info) if precision == "fp32" else lowered(graph.clone(), info, photos)
    exact, found = (
        probe(checked_bytes(each), network.spec, "cpu").run(scene(96, 128)[None])
        for each in (rewritten(graph, ModelInfo(spec=network.spec)), model)
    )
    # A lower precision may rank the objects otherwise, so take the one that moved least.
    moves = np.abs(exact["boxes"][0, :, None] - found["boxes"][0]).max(2)
    theirs, ours = np.unravel_index(moves.argmin(), moves.shape)
    masks = keras_masks(LAYERS, exact["mask_align/pooled"])
    expected = masks[theirs, ..., found["class_ids"][0, ours]]
    assert np.abs(found["masks"][0, ours] - expected).mean() < tolerance * expected.std()


def test_the_file_passes_parity_and_its_masks_are_pasted(tmp_path, network, graph):
    content, photo = checked_bytes(rewritten(graph, ModelInfo(spec=network.spec))), scene(96, 128)
    check_parity(network, content, lambda: [photo[None]], "cpu").require_passed("")
    (tmp_path / "m.onnx").write_bytes(content)
    found = Predictor(tmp_path / "m.onnx", "cpu")(photo)
    patch = paste(network(photo[None])["masks"][0, 0].numpy(), found.xyxy[0].round(), (96, 128))
    assert found.mask[0].sum() == patch.pixels.sum() > 0
    np.testing.assert_equal(found.mask[0][patch.window], patch.pixels)


def test_it_is_fine_tuned_and_saved(tmp_path, network):
    mask = np.pad(np.tri(60, dtype=bool), [(10, 26), (20, 48)])
    save_image(tmp_path / "a.png", np.uint8(mask[..., None] * [255, 255, 255]))
    triangle = Instance(1, (20, 10, 80, 70), False, RleMask.from_mask(mask))
    data = Dataset((sample_of(tmp_path / "a.png", 96, 128, (triangle,)),), ("a", "b"), True)
    settings = resolve_settings({}, fine_tuning=True)
    spec, arrays, _ = fine_tuning_start(network, settings, data.class_names, True)
    tuned, batch = MaskRCNN.from_arrays(spec, arrays), Batches(data, spec, settings).batch(0)
    batch, kernel = (
        tf.nest.map_structure(tf.constant, batch),
        tuned.mask_head.units["upsample2"].kernel,
    )
    with tf.GradientTape() as tape:
        before = compute_losses(tuned, settings, batch)[4]
    kernel.assign_sub(0.1 * tape.gradient(before, kernel))
    assert compute_losses(tuned, settings, batch)[4] < before

    save_checkpoint(tuned, tmp_path / "m.keras")
    assert json.loads(spec.model_dump_json())["mask_upsamples"] == 2
    np.testing.assert_equal(load_checkpoint(tmp_path / "m.keras").arrays(), tuned.arrays())
