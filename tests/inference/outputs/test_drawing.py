import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import features

from rcnn_deploy import Detections, InputError, draw
from rcnn_deploy.inference.outputs import lettering
from rcnn_deploy.inference.outputs.drawing import colour_of
from tests.inference.toy_model import scene


def label_pixels(size, boxes, name="person"):
    labels = Detections.from_labels(boxes, [0] * len(boxes), [name], size)
    return draw(np.zeros((*size, 3), np.uint8), labels, boxes=False).any(axis=2)


def test_draw_tints_the_mask_and_outlines_the_box_on_a_copy(predictor):
    image = scene(200, 300, red=(50, 60, 150, 160))
    original, found = image.copy(), predictor(image)
    picture = draw(image, found)
    np.testing.assert_array_equal(image, original)
    np.testing.assert_allclose(
        picture[110, 100], 0.6 * image[110, 100] + 0.4 * np.array(colour_of(0)), atol=0.5
    )
    assert tuple(picture[159, 149]) == colour_of(0)
    assert tuple(picture[155, 145]) == (255, 0, 0)
    changed = (draw(image, found, boxes=False, labels=False) != image).any(axis=2)
    np.testing.assert_array_equal(changed, found.mask[0])
    np.testing.assert_array_equal(draw(image, found[:0]), image)
    with pytest.raises(InputError, match="300×200"):
        draw(image[:100], found)


def test_labels_grow_with_the_image_stay_inside_it_and_avoid_each_other():
    small = label_pixels((120, 160), [[30, 40, 90, 110]])
    large = label_pixels((2000, 3000), [[30, 400, 900, 1100]])
    assert small.any(axis=1).sum() >= 15
    assert large.any(axis=1).sum() >= 2000 / 40
    assert label_pixels((120, 160), [[155, 0, 160, 5]]).sum() == small.sum()
    assert label_pixels((120, 160), [[30, 40, 90, 110]] * 3).sum() == 3 * small.sum()


@given(
    st.tuples(*[st.integers(1, 90)] * 2),
    st.lists(st.tuples(*[st.floats(-50, 150)] * 4), min_size=1, max_size=3),
    st.text("aЖ猫ب \n\t\0", min_size=1, max_size=99),
)
def test_any_box_and_name_can_be_drawn_at_any_size(size, boxes, name):
    assert label_pixels(size, boxes, name).any()


@pytest.mark.parametrize(
    "letters", ["éñ", "Жя", "Ωλ", "猫犬", "ねコ", "고양", "قط", "חת", "बल", "แม"]
)
def test_common_scripts_are_drawn_with_no_system_font(monkeypatch, letters):
    monkeypatch.setattr(lettering, "_system_fonts", list)
    assert "".join(part for _, part in lettering.split_by_font(letters)) == letters
    first, second = (lettering.render(letter, 20) for letter in letters)
    assert first.any() and second.any() and not np.array_equal(first, second)


def test_a_letter_that_no_font_has_is_shown_as_its_code(monkeypatch, caplog):
    monkeypatch.setattr(lettering, "_system_fonts", list)
    assert [part for _, part in lettering.split_by_font("a\U00010a00")] == ["a[U+10A00]"]
    assert "No font has" in caplog.text


@pytest.fixture
def no_extra(monkeypatch):
    """The `fonts` extra is missing, and the system's fonts are the list that this gives."""
    caches = (lettering.render, lettering.split_by_font, lettering._font_for)
    system = []
    monkeypatch.setattr(lettering, "_system_fonts", lambda: system)
    extra = lettering._extra_fonts()
    monkeypatch.setattr(lettering, "_extra_fonts", list)
    for cache in caches:
        cache.cache_clear()
    yield system, extra
    for cache in caches:
        cache.cache_clear()


def test_with_no_font_installed_ascii_draws_and_the_rest_names_the_extra(no_extra, caplog):
    printable = "a " + "".join(map(chr, range(33, 127)))
    assert [part for _, part in lettering.split_by_font(printable)] == [printable]
    assert lettering.render("traffic light", 20).any() and not caplog.text
    assert [part for _, part in lettering.split_by_font("a猫")] == ["a[U+732B]"]
    assert 'pip install ".[fonts]"' in caplog.text


def test_without_the_extra_a_name_is_drawn_in_one_system_font(no_extra, caplog):
    system, (_, noto) = no_extra
    system.append(noto)
    assert lettering.split_by_font("cat 猫") == ((noto, "cat 猫"),)
    assert not caplog.text


@pytest.mark.skipif(not features.check_feature("raqm"), reason="Pillow has no FriBiDi here")
def test_hebrew_runs_from_right_to_left():
    # Lamed is the only letter that rises above the others.
    line = lettering.render("לםםם", 40)
    highest = np.argwhere(line > 127)[0]
    assert highest[1] > 0.7 * line.shape[1]


@pytest.mark.parametrize("cell", [12, 50])
def test_labels_leave_a_crowd_visible_and_its_class_named(cell):
    size = (20 * cell, 30 * cell)
    corners = np.mgrid[0 : size[1] : cell, 0 : size[0] : cell].reshape(2, -1).T
    covered = label_pixels(size, np.hstack([corners, corners + 0.9 * cell]))
    assert covered.mean() < 0.33
    assert covered[:15, :35].mean() > 0.8
    assert covered[size[0] // 2 :].any() == (cell == 50)
