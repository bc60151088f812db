"""The choice of channels, against least squares done the slow way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.narrowing.bases import Moments, choose_channels, decoder, encode, mix_channels

seeded = settings(max_examples=12, derandomize=True, deadline=None)


def random_moments(random, channels):
    """Of correlated channels whose sizes differ a hundredfold."""

    def moments():
        mixing = random.normal(size=(channels, channels)) * np.geomspace(1, 0.05, channels)[:, None]
        rows = random.normal(size=(4 * channels, channels)) @ mixing
        rows *= 10 ** random.uniform(-1, 1, channels)
        product = rows.T @ rows / len(rows)
        return (product + 0.002 * np.diag(np.diag(product))).astype(np.float32)

    return Moments(moments(), moments())


def loss_of(readers, encoder):
    total = 0.0
    for values, gradients in readers:
        identity = np.eye(len(values))
        missed = identity - encode(identity, encoder) @ decoder(values, encoder)
        total += np.trace(missed.T @ values @ missed @ gradients)
    return total


@seeded
@given(st.integers(0, 999), st.integers(17, 70), st.integers(1, 3))
def test_the_stated_losses_are_those_of_the_refitted_layers(seed, channels, count):
    random = np.random.default_rng(seed)
    readers = [random_moments(random, channels) for _ in range(count)]
    basis = choose_channels(readers)
    assert sorted(basis.columns) == list(range(channels))
    assert basis.widths[-1] == channels and not (basis.widths[:-1] % 16).any()
    for width, loss in zip(basis.widths[1:-1], basis.losses[1:-1], strict=True):
        expected = loss_of(readers, basis.encoder(width))
        # Each loss is what float32 leaves of the whole.
        assert loss == pytest.approx(expected, rel=1e-3, abs=1e-6 * basis.losses[0])


@seeded
@given(st.integers(0, 999), st.integers(1, 3))
def test_each_channel_is_the_best_one_to_add(seed, count):
    random = np.random.default_rng(seed)
    readers = [random_moments(random, 20) for _ in range(count)]
    order = choose_channels(readers).columns.tolist()
    for taken in (0, 3, 17):
        losses = [loss_of(readers, np.array([*order[:taken], other])) for other in order[taken:]]
        assert losses[0] <= min(losses) * 1.001


@seeded
@given(st.integers(0, 999), st.integers(20, 60))
def test_mixing_loses_what_it_states_and_less_than_choosing(seed, channels):
    readers = [random_moments(np.random.default_rng(seed), channels)]
    mixed = mix_channels(readers)
    assert mixed.losses[1] == pytest.approx(loss_of(readers, mixed.encoder(16)), rel=0.01)
    assert mixed.losses[1] < choose_channels(readers).losses[1]


def test_a_wide_layer_of_copies_keeps_one_of_each():
    random = np.random.default_rng(0)
    sources = random.permutation(np.arange(600) % 32)
    values = (sources[:, None] == sources) + 0.002 * np.eye(600)
    basis = choose_channels([Moments(values.astype("f4"), np.eye(600, dtype="f4"))])
    assert basis.widths[2] == 64 and len(set(sources[basis.encoder(64)])) == 32
    assert basis.losses[2] < 0.01 * basis.losses[0]


@seeded
@given(st.integers(0, 999))
def test_heads_are_taken_whole_and_the_best_first(seed):
    readers = [random_moments(np.random.default_rng(seed), 24)]
    basis, heads = choose_channels(readers, head_width=6), np.arange(24).reshape(4, 6)
    assert sorted(basis.columns.reshape(4, 6).tolist()) == heads.tolist()
    assert basis.losses[1] == pytest.approx(min(loss_of(readers, h) for h in heads), rel=1e-3)
