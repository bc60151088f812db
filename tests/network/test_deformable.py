import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.layers import LayerTable, Step
from rcnn_deploy.core.spec.model import PredictorSpec, gathered_values
from rcnn_deploy.network.layers.deformable import DeformableUnit
from rcnn_deploy.network.model import MaskRCNN
from tests.network.references import deformable_convolution
from tests.networks import CASCADE, SMALL, random_network

CHANNELS = 6


def example(seed, size=(4, 5), stride=1, groups=1, offset_groups=1, modulated=True, reach=2.0):
    """A unit with a random kernel, and a batch of two for it."""
    random, table = np.random.default_rng(seed), LayerTable({})
    source = table.add(Step("backbone", "block/input", (), CHANNELS, 1))
    conv = table.conv("backbone/block/conv", source, 3, 12, stride=stride, groups=groups)
    layer = table.deform(conv, offset_groups, modulated)
    unit = DeformableUnit(layer, SMALL)
    unit.kernel.assign(random.normal(size=layer.shape))
    shape = (2, *(-(-side // stride) for side in size), table.steps[layer.offsets].width)
    x = random.standard_normal((2, *size, CHANNELS), np.float32)
    return unit, x, reach * random.standard_normal(shape, np.float32)


@settings(max_examples=30)
@given(
    st.integers(0, 1000),
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.integers(1, 2),
    st.integers(1, 3),
    st.integers(1, 3),
    st.booleans(),
    st.sampled_from([0.0, 0.5, 3.0]),
)
def test_it_equals_a_plain_reference(seed, size, stride, groups, offset_groups, modulated, reach):
    unit, x, offsets = example(seed, size, stride, groups, offset_groups, modulated, reach)
    expected = [
        deformable_convolution(*image, unit.kernel.numpy(), stride, offset_groups)
        for image in zip(x, offsets, strict=True)
    ]
    np.testing.assert_allclose(unit(x, offsets), expected, atol=1e-4)


@pytest.mark.parametrize("groups", [1, 3])
def test_its_gradients_are_the_references_slopes(groups):
    unit, x, offsets = example(0, stride=2, groups=groups, offset_groups=2)
    inputs = [tf.constant(x[:1]), tf.constant(offsets[:1]), unit.kernel.value]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        total = tf.reduce_sum(unit(*inputs[:2]) ** 2)
    values = [np.float64(each) for each in (x[0], offsets[0], unit.kernel.numpy())]
    for index, gradient in enumerate(tape.gradient(total, inputs)):
        step = 1e-7 * np.random.default_rng(index).normal(size=values[index].shape)
        moved = [each + step if n == index else each for n, each in enumerate(values)]
        before, after = ((deformable_convolution(*v, 2, 2) ** 2).sum() for v in (values, moved))
        assert (gradient.numpy() * step).sum() == pytest.approx(after - before, rel=1e-3)


def test_wild_offsets_read_nothing_and_nan_is_passed_on():
    """A diverging run must reach its loss, and not stop at an index."""
    unit, x, offsets = example(0, modulated=False)
    for wild in (1e4, -1e4, 1e30, -1e30):
        assert not unit(x, offsets + wild).numpy().any()
    assert np.isnan(unit(x, offsets * np.nan)).all()


@pytest.mark.parametrize("changes", [{}, {"block": "bottleneck", "backbone_norm": "group"}])
def test_without_offsets_the_backbone_is_an_ordinary_one(changes):
    plain = random_network(SMALL.replace(norm_groups=2, **changes))
    spec = plain.spec.replace(deformable_stages=(2, 3, 5))
    network = MaskRCNN.from_arrays(spec, MaskRCNN(spec).arrays() | plain.arrays())
    canvases = np.random.default_rng(0).standard_normal((1, 64, 96, 3), np.float32)
    for got, expected in zip(network.backbone(canvases), plain.backbone(canvases), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("widths", [{}, {"backbone/stage3/block0/conv1": 1024}])
def test_what_it_gathers_limits_a_gpus_batch(widths):
    spec = CASCADE.replace(short_side=0, long_side=1024, bottleneck_width=256, layer_widths=widths)
    layer = spec.layer_table().steps["backbone/stage3/block0/conv2"]
    gathered = 1024**2 * layer.cells * 4 * math.prod(layer.shape[:3])
    assert gathered <= gathered_values(PredictorSpec(**dict(spec))) < 1.1 * gathered


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"deformable_groups": 3}, "must divide the width of backbone/stage3/block0/conv1, 16"),
        ({"layer_widths": {"backbone/stage3/block0/offsets": 8}}, "must be 54 wide"),
    ],
)
def test_widths_that_do_not_fit_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        CASCADE.replace(**changes)
