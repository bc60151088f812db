import numpy as np
import pytest

from rcnn_deploy import load_image
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import preview_image
from rcnn_deploy.core.pictures.channels import read_channels
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering
from tests.core.pictures.files import by_gdal, by_tifffile, random_samples

BANDS = random_samples((20, 30, 5), "u1")
STACK = BANDS.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("typed", "channels"),
    [
        (None, ()),
        ([], ()),
        (3, (3,)),
        (" 3, 2 ,1", (3, 2, 1)),
        ("[4]", (4,)),
        ("Alexa 488", ("Alexa 488",)),
        (np.array([1, 2, 2]), (1, 2, 2)),
        (["nir", "1", 2], ("nir", 1, 2)),
    ],
)
def test_a_choice_is_read_as_it_was_meant(typed, channels):
    assert read_channels(typed) == channels


@pytest.mark.parametrize("typed", ["0", "-1", "", "1,2", "1,,3", [1, 2, 3, 4], 1.5, True])
def test_other_choices_are_refused(typed):
    with pytest.raises(InputError, match=r"from 1 up|one channel for grey"):
        read_channels(typed)


def test_channels_are_chosen_by_number_or_name_and_listed_if_not(tmp_path):
    names = {"Channel": {"Name": ["DAPI", "GFP", "RFP", "Cy5", "Cy5"]}}
    path = by_tifffile(tmp_path / "a.ome.tif", STACK, "CYX", names)
    np.testing.assert_array_equal(load_image(path, "gfp"), BANDS[..., [1, 1, 1]])
    np.testing.assert_array_equal(load_image(path, [5, "DAPI", 3]), BANDS[..., [4, 0, 2]])
    np.testing.assert_array_equal(load_image(BANDS, "5,1,3"), BANDS[..., [4, 0, 2]])
    for choice, cause in {
        None: r"5 channels: 1 \(DAPI\), 2 \(GFP\).*--channels",
        6: "channel 6, but there is no such",
        "DAPY": "Did you mean DAPI",
        "Cy5": "several have that name",
    }.items():
        with pytest.raises(InputError, match=cause):
            load_image(path, choice)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_no_channel_of_a_micrograph_is_dropped_unasked(tmp_path):
    for dtype in ("u1", "u2"):
        for path in (
            by_tifffile(tmp_path / "a.tif", STACK[:2].astype(dtype), "CYX", imagej=True),
            by_tifffile(tmp_path / "b.tif", STACK[:4].astype(dtype)),  # Tagged as RGBA by default.
            by_tifffile(tmp_path / "c.tif", BANDS[..., :4].astype(dtype)),
            by_gdal(tmp_path / "d.tif", BANDS.astype(dtype)),
        ):
            with pytest.raises(InputError, match="Choose one or three with --channels"):
                load_image(path)


def test_a_map_that_names_its_colours_needs_no_choice(tmp_path):
    named = by_gdal(tmp_path / "a.tif", BANDS[..., :4], names=["Blue", "Green", "Red", "NIR"])
    np.testing.assert_array_equal(load_image(named), BANDS[..., [2, 1, 0]])
    np.testing.assert_array_equal(load_image(named, "nir,red,green"), BANDS[..., [3, 2, 1]])


def test_a_fourth_band_is_alpha_only_if_it_is_mostly_opaque_or_clear(tmp_path):
    samples = BANDS[..., :4].copy()
    samples[:15] = 0  # Most of it is a margin, as in a slanted scene.
    np.testing.assert_array_equal(
        load_image(by_gdal(tmp_path / "a.tif", samples)), samples[..., :3]
    )
    samples[16:, :, 3] = 255
    laid = load_image(by_gdal(tmp_path / "b.tif", samples))
    assert (laid[:15] == 255).all() and (laid[16:] == samples[16:, :, :3]).all()
    np.testing.assert_array_equal(load_image(tmp_path / "b.tif", 4)[..., 0], samples[..., 3])


def test_a_grey_or_prepared_picture_stands_in_for_a_models_channel_but_not_the_callers(tmp_path):
    grey, rgb, model = STACK[0], BANDS[..., :3], Rendering((4,), remembered=True)
    np.testing.assert_array_equal(open_view(grey, model).whole(), load_image(grey))
    np.testing.assert_array_equal(open_view(rgb, model).whole(), rgb)
    with pytest.raises(InputError, match="You asked for channel 4"):
        load_image(grey, 4)
    with pytest.raises(InputError, match="The model was trained on channel 4"):
        open_view(by_tifffile(tmp_path / "a.tif", rgb), model)


def test_a_preview_needs_no_choice_and_shows_every_channel(tmp_path):
    other = STACK.copy()
    other[4] = 0
    first, second = (
        by_tifffile(tmp_path / f"{i}.tif", s, "CYX") for i, s in enumerate([STACK, other])
    )
    assert (preview_image(first) != preview_image(second)).any()
    deep = by_tifffile(tmp_path / "deep.tif", STACK[0].astype("u2") << 9)
    np.testing.assert_array_equal(preview_image(deep)[..., 0], STACK[0] * 2)
