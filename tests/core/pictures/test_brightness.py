import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy import load_image
from rcnn_deploy.core.pictures import brightness
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering
from tests.core.pictures.files import by_gdal, by_tifffile


def cells(seed=0, count=12, side=128):
    """Soft discs of 100 to 700 on a noisy floor of 50, in uint16."""
    random, light = np.random.default_rng(seed), np.zeros((side, side))
    for x, y in random.integers(10, side - 10, (count, 2)).tolist():
        cv2.circle(light, (x, y), 6, random.uniform(100, 700), cv2.FILLED)
    return random.normal(50 + cv2.GaussianBlur(light, (0, 0), 1), 4).astype(np.uint16)


def assert_alike(first, second, levels=1):
    np.testing.assert_allclose(first.astype(int), second, atol=levels)


def test_the_rule_is_a_line_between_two_percentiles():
    samples = cells()
    black, white = np.percentile(samples, (0.1, 99.9), method="nearest").astype(float)
    assert_alike(
        load_image(samples)[..., 0], ((samples - black) * 255 / (white - black)).clip(0, 255)
    )


@given(
    st.integers(0, 99),
    st.sampled_from(["u2", "i2", "u4", "i4", "f4", "f8"]),
    st.integers(1, 30),
    st.integers(0, 9000),
)
def test_gain_offset_and_type_change_nothing(seed, dtype, gain, offset):
    samples = cells(seed)
    changed = samples.astype(int) * gain + (offset if dtype[0] == "u" else -offset)
    changed = changed / 1e6 if dtype[0] == "f" else changed
    assert_alike(load_image(changed.astype(dtype)), load_image(samples))


def test_nothing_jumps_when_the_peak_passes_a_power_of_two():
    below = cells() + (1023 - cells().max())
    np.testing.assert_array_equal(load_image(below), load_image(below + 40))


@pytest.mark.parametrize("side", [1, 3, 12])
@pytest.mark.parametrize("value", [0, 4095, 65535])
def test_a_speck_changes_only_its_own_pixels(side, value):
    clean = np.pad(cells() + 2000, ((12, 0), (0, 0)), constant_values=2050)
    specked = clean.copy()
    specked[:side, :side] = value
    assert_alike(load_image(specked)[12:], load_image(clean)[12:], 2)


@pytest.mark.parametrize(("dtype", "nodata"), [("u2", 65535), ("i2", -9999), ("f4", np.nan)])
def test_a_no_data_margin_is_black_and_changes_nothing_else(tmp_path, dtype, nodata):
    samples = cells().astype(dtype)
    wide = np.pad(samples, ((0, 0), (400, 0)), constant_values=nodata)
    seen = load_image(by_gdal(tmp_path / "wide.tif", wide, nodata=nodata))
    np.testing.assert_array_equal(seen[:, 400:], load_image(by_gdal(tmp_path / "a.tif", samples)))
    assert not seen[:, :400].any()


def test_data_between_the_sampled_rows_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(brightness, "SAMPLED_PIXELS", 300)
    tall = np.pad(cells(), ((0, 900), (0, 0)))
    seen = load_image(by_gdal(tmp_path / "tall.tif", tall, nodata=0))
    np.testing.assert_array_equal(seen[:128], load_image(by_gdal(tmp_path / "a.tif", cells())))


def test_an_empty_field_stays_dark_and_a_lone_cell_is_bright():
    assert load_image(cells(count=0)).max() < 80
    lone = load_image(cells(count=1, side=700))
    assert lone.max() == 255 and np.median(lone) < 40


@pytest.mark.filterwarnings("error")
def test_flat_and_unmeasured_pictures_are_usable():
    for value in (7.0, np.nan, np.inf):
        assert not load_image(np.full((4, 4), value)).any()
    mask = np.zeros((100, 100), np.uint16)
    mask[:2, :2] = 1
    np.testing.assert_array_equal(load_image(mask)[..., 0], mask * 255)


def test_colours_share_a_range_and_stains_do_not(tmp_path):
    stack = np.stack([cells() * 20, cells() * 10, cells()])
    stains = load_image(by_tifffile(tmp_path / "a.ome.tif", stack, "CYX"))
    assert_alike(stains, load_image(cells()))
    colours = load_image(by_tifffile(tmp_path / "b.tif", stack.transpose(1, 2, 0)))
    assert_alike(colours.max(axis=(0, 1)), [255, 130, 12], 10)


@pytest.mark.parametrize("rule", ["percentiles", "top_bits"])
def test_every_window_of_a_large_picture_has_the_whole_ones_scaling(tmp_path, request, rule):
    samples = cells()
    samples[:, 64:] //= 8
    path = by_tifffile(tmp_path / "a.tif", samples, tile=(32, 32))
    whole = open_view(path, Rendering(brightness=rule)).whole()
    request.getfixturevalue("by_window")
    view = open_view(path, Rendering(brightness=rule))
    assert view.picture.is_large
    np.testing.assert_array_equal(view[20:90, 70:200], whole[20:90, 70:])
    np.testing.assert_array_equal(view.part((70, 20, 120, 90))[5:9, 3:99], whole[25:29, 73:120])
    assert_alike(view.overview(32), cv2.resize(whole, (32, 32), interpolation=cv2.INTER_AREA))


def test_a_speck_does_not_darken_a_lone_cell_on_a_background_of_zeros():
    clean = np.maximum(cells(count=1, side=700).astype(int) - 80, 0).astype(np.uint16)
    specked = clean.copy()
    specked[:2, :2] = 65535
    assert_alike(load_image(specked)[2:], load_image(clean)[2:])
