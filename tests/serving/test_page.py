"""The page at /, in a real browser."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from rcnn_deploy import Predictor
from tests.inference import toy_model
from tests.serving.clients import encoded

NAMES = ("<b>x</b>", "green", "=1+1 <img src=x>")
UPRIGHT = toy_model.scene(96, 160, red=(8, 0, 48, 96), blue=(70, 20, 150, 60))
PAINTED = """(() => {
  const canvas = document.getElementById("masks");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return [...data.filter((_, i) => i % 4 == 3)];
})()"""


@pytest.fixture
def page(browser, start, tmp_path):
    def visit(**spec):
        predictor = Predictor(toy_model.write(tmp_path / "<i>.onnx", class_names=NAMES, **spec))
        client = start(predictor, max_megapixels=4)
        browser.open(client.url)
        browser.wait("document.title == '<i>.onnx'")
        return client, predictor

    return visit


def texts(browser, selector):
    return browser.run(f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)")


def await_status(browser, words):
    browser.wait(f"document.getElementById('status').textContent.includes({words!r})")


def test_a_turned_photo_is_shown_upright_with_its_masks_and_names(browser, page, tmp_path):
    client, predictor = page()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo = tmp_path / "<b>y<b>.tif"  # A format that Chromium can't show by itself.
    photo.write_bytes(encoded(np.rot90(UPRIGHT).copy(), "TIFF", exif=exif))
    browser.choose_file("#file", photo)
    await_status(browser, "<b>y<b>.tif\n2 objects in 160×96")

    found = predictor(UPRIGHT)
    assert np.array_equal(np.reshape(browser.run(PAINTED), (96, 160)) > 0, found.mask.any(axis=0))
    assert texts(browser, "#objects bdi") == [NAMES[0], NAMES[2]]
    assert texts(browser, "#boxes span") == [f"{NAMES[2]} 0.80", f"{NAMES[0]} 1.00"]
    assert not texts(browser, "b, i, img:not(#photo)")
    shown, box = (
        browser.run(f"document.querySelector('{part}').getBoundingClientRect().toJSON()")
        for part in ("#photo", "#boxes div")
    )
    corners = np.reshape([box[side] for side in ("left", "top", "right", "bottom")], (2, 2))
    in_photo = (corners - (shown["left"], shown["top"])) * 160 / shown["width"]
    np.testing.assert_allclose(in_photo.ravel(), found.xyxy[1], atol=0.1)

    browser.run("document.querySelector('#objects li').onmouseenter()")
    assert np.count_nonzero(browser.run(PAINTED)) == found.area[0]
    browser.run("""Object.assign(document.getElementById('threshold'), {value: 0.9})
        .dispatchEvent(new Event('change'))""")
    await_status(browser, "1 object in")
    assert all(url.startswith((client.url, "data:")) for url in browser.requested)
    assert not browser.errors


def test_a_dropped_file_gives_its_problem_or_its_masks_at_the_previews_size(
    browser, page, tmp_path
):
    _, predictor = page()
    (tmp_path / "notes.jpg").write_text("no picture")
    browser.drop_file(tmp_path / "notes.jpg", 400, 400)
    await_status(browser, "not in a format that can be read")
    wide = toy_model.scene(40, 4096, red=(1000, 0, 3000, 40))
    (tmp_path / "wide.png").write_bytes(encoded(wide))
    browser.drop_file(tmp_path / "wide.png", 400, 400)
    await_status(browser, "1 object in 4096×40")
    halved = predictor(wide).mask[0].reshape(20, 2, 2048, 2)[..., 0].mean(axis=1)
    assert np.abs(np.reshape(browser.run(PAINTED), (20, 2048)) / 255 - halved).max() < 0.01


def test_a_boxes_only_model_shows_boxes(browser, page, tmp_path):
    page(masks=False)
    (tmp_path / "photo.png").write_bytes(encoded(UPRIGHT))
    browser.choose_file("#file", tmp_path / "photo.png")
    await_status(browser, "2 objects")
    assert len(texts(browser, "#boxes div")) == 2 and not any(browser.run(PAINTED))
