"""Windows and attention, at any size, against plain NumPy."""

import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.spec.model import PredictorSpec, gathered_values
from rcnn_deploy.core.spec.transformer import Attention, EvenWindows, ShiftedWindows
from rcnn_deploy.network.layers.transformer import AttentionUnit
from rcnn_deploy.network.layers.windows import WindowLayout
from tests.networks import DINOV2, SMALL, SWIN

sides = st.integers(1, 6)
shifted = sides.flatmap(
    lambda n: st.builds(ShiftedWindows, st.just(1), st.just(n), st.integers(0, n - 1))
)
any_windows = shifted | st.builds(EvenWindows, st.just(1), sides)
sizes = st.tuples(st.integers(1, 2), st.integers(1, 14), st.integers(1, 14))


def layout_of(windows, size):
    return WindowLayout(windows, tf.constant(size))


@given(any_windows, sizes)
def test_joining_undoes_cutting(windows, size):
    layout = layout_of(windows, size)
    tokens = np.arange(1, 1 + math.prod(size), dtype=np.float32)[:, None]
    cut = layout.cut(tf.constant(tokens)).numpy()
    assert len(cut) == size[0] * layout.count * layout.places
    np.testing.assert_array_equal(layout.join(cut), tokens)
    for image, part in enumerate(cut.reshape(size[0], -1)):  # No window spans two images.
        assert set(part) - {0} == set(tokens.reshape(size[0], -1)[image])


def spans(windows, length):
    """For each cell along one side, the cells that it attends to. Padding is past `length`."""
    count = math.ceil(length / windows.side)
    if isinstance(windows, ShiftedWindows):
        # Shifting and masking come to the same as cutting the padded map at other places.
        parts = (np.arange(count * windows.side) - windows.shift) // windows.side
        return [np.flatnonzero(parts == part) for part in parts[:length]]
    starts = [n * length // count for n in range(count)]
    own = [max(start for start in starts if start <= cell) for cell in range(length)]
    return [start + np.arange(math.ceil(length / count)) for start in own]


def attend(qkv, windows, by_step):
    """One query at a time. qkv: [height, width, 3, heads, channels]."""
    padded = np.pad(qkv, [(0, windows.side)] * 2 + [(0, 0)] * 3)
    result = np.zeros_like(qkv[:, :, 0])
    for y, rows in enumerate(spans(windows, qkv.shape[0])):
        for x, columns in enumerate(spans(windows, qkv.shape[1])):
            seen = padded[np.ix_(rows, columns)].reshape(-1, *qkv.shape[2:])
            if isinstance(windows, EvenWindows):
                seen = np.concatenate([np.zeros_like(seen[:1]), seen])
            scores = (seen[:, 1] * qkv[y, x, 0]).sum(-1) / math.sqrt(qkv.shape[-1])
            if isinstance(windows, ShiftedWindows):
                middle = windows.side - 1
                steps = np.ix_(middle + y - rows, middle + x - columns)
                scores += by_step[steps].reshape(scores.shape)
            shares = np.exp(scores) / np.exp(scores).sum(0)
            result[y, x] = (shares[..., None] * seen[:, 2]).sum(0)
    return result


@given(any_windows, sizes, st.integers(1, 3), st.integers(1, 4))
def test_attention_is_that_of_one_query_at_a_time(windows, size, heads, channels):
    random, steps = np.random.default_rng(size), 2 * windows.side - 1
    qkv = random.standard_normal((*size, 3, heads, channels), np.float32)
    by_step = random.standard_normal((steps, steps, heads), np.float32)
    relative = isinstance(windows, ShiftedWindows)
    row = Attention("backbone", "attention", (), heads * channels, 1, windows, heads, relative)
    unit, layout = AttentionUnit(row, SMALL), layout_of(windows, size)
    if relative:
        unit.by_step.assign(by_step.reshape(-1, heads))
    found = layout.join(unit(layout.cut(tf.constant(qkv.reshape(math.prod(size), -1))), layout))
    expected = np.stack([attend(image, windows, by_step) for image in qkv])
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=1e-5)


@given(any_windows, st.integers(1, 3000), st.integers(1, 3000))
def test_the_scores_for_each_token_do_not_grow_with_the_map(windows, height, width):
    layout = layout_of(windows, (1, height, width))
    scores = int(layout.count) * int(layout.places) ** 2
    with_margin = (height + windows.side - 1) * (width + windows.side - 1)
    assert layout.places <= windows.places + 1
    assert scores <= with_margin * (windows.places + 1) ** 2 / windows.places


@pytest.mark.parametrize(
    "spec", [DINOV2.replace(vit_window=32), SWIN.replace(swin_window=12)], ids=["dinov2", "swin"]
)
def test_a_gpus_batch_allows_for_the_scores(spec):
    spec = spec.replace(long_side=992)
    rows = [row for row in spec.layer_table().weighted() if isinstance(row, Attention)]
    layouts = [(row.heads, layout_of(row.windows, (1, 992, 992))) for row in rows]
    most = max(heads * int(each.count) * int(each.places) ** 2 for heads, each in layouts)
    assert most <= gathered_values(PredictorSpec(**dict(spec))) < 1.2 * most
