"""What the page shows of a photo, and what can be taken away from it."""

import base64
import io
from dataclasses import replace

import numpy as np
from PIL import ExifTags, Image

from tests.inference import toy_model
from tests.serving.clients import Gate, encoded
from tests.serving.page.visitor import NAMES, SCENE


def test_a_turned_photo_is_shown_upright_with_its_masks_and_names(browser, visit):
    page = visit()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    # A format that Chromium can't show by itself.
    page.choose(encoded(np.rot90(SCENE).copy(), "TIFF", exif=exif), "<b>y<b>.tif")
    assert page.texts("#status") == ["<b>y<b>.tif:\n2 objects in 160×96 pixels"]

    found = page.predictor(SCENE)
    assert np.array_equal(page.painted() > 0, found.mask.any(axis=0))
    assert page.texts("#objects bdi") == [NAMES[0], NAMES[2]]
    assert page.labels() == [f"{NAMES[0]} 1.00", f"{NAMES[2]} 0.80"]
    boxes = np.array(browser.run("drawn.strokeRect"))[::-1]
    boxes[:, 2:] += boxes[:, :2]
    shown = browser.box("#photo")
    assert shown == browser.box("#marks") == browser.box("#masks")
    np.testing.assert_allclose(boxes * 160 / shown["width"], found.xyxy, atol=0.1)
    assert all(url.startswith((page.client.url, "data:")) for url in browser.requested)
    assert not browser.errors


def test_a_large_photos_masks_are_drawn_at_the_previews_size(visit):
    page, wide = visit(), toy_model.scene(40, 4096, red=(1000, 0, 3000, 40))
    page.choose(wide)
    halved = page.predictor(wide).mask[0].reshape(20, 2, 2048, 2)[..., 0].mean(axis=1)
    assert np.abs(page.painted() / 255 - halved).max() < 0.01


def test_a_boxes_only_model_shows_boxes_that_can_be_clicked(browser, visit):
    page = visit(masks=False)
    page.choose()
    assert len(browser.run("drawn.strokeRect")) == 2 and not page.painted().any()
    browser.click(*page.at(75, 25))  # In both boxes; the smaller could not be reached otherwise.
    assert page.selected() == [NAMES[2]]


def test_the_slider_has_a_name_and_sends_nothing(browser, visit):
    page = visit(score_threshold=0.81)
    assert browser.names("slider") == ["Least score"]
    page.choose()
    assert page.texts("#objects bdi") == [NAMES[0]]
    browser.run("document.getElementById('threshold').focus()")
    browser.press("ArrowLeft")
    assert page.texts("#least") == ["0.80"] and len(page.texts("#objects bdi")) == 2
    browser.press("End")
    assert page.labels() == [f"{NAMES[0]} 1.00"]
    assert np.array_equal(page.painted() > 0, page.predictor(SCENE).mask[0])
    assert page.uploads() == 1


def test_the_json_is_the_apis_at_every_threshold(visit):
    page, three = visit(score_threshold=0.205), SCENE.copy()
    three[70:80, 100:120, 1] = 51  # It scores 0.2, and with it the model reaches its limit.
    photo = page.choose(three)
    assert page.saved_json() == page.client.post(photo)[1]
    outcomes = []
    for threshold in (0.01, 0.2, 0.21, 0.8, 0.81, 1):
        page.slide(threshold)
        saved = page.saved_json()
        assert saved == page.client.post(photo, f"?score_threshold={threshold}")[1]
        assert len(page.texts("#objects bdi")) == len(saved["detections"])
        assert ("its limit" in page.texts("#warnings")[0]) == saved["truncated"]
        outcomes.append((len(saved["detections"]), saved["truncated"]))
    assert outcomes == [(3, True)] * 2 + [(2, False)] * 2 + [(1, False)] * 2
    assert page.uploads() == 1


def test_the_json_is_asked_for_where_an_unreported_object_filled_the_limit(visit):
    page = visit()
    run = page.predictor.batch

    def with_an_empty_box(images, threshold, stopped):
        return [replace(one, truncated=threshold < 0.3) for one in run(images, threshold, stopped)]

    page.predictor.batch = with_an_empty_box
    photo = page.choose()
    for threshold in (0.2, 0.4):
        page.slide(threshold)
        assert page.saved_json() == page.client.post(photo, f"?score_threshold={threshold}")[1]


def test_a_limit_reached_before_scores_were_lowered_is_shown_and_saved(visit):
    page = visit(mask_score_power=3)
    run = page.predictor.batch

    def in_a_crowd(images, threshold, stopped):
        return [replace(one, truncated=threshold < 0.95) for one in run(images, threshold, stopped)]

    page.predictor.batch = in_a_crowd
    photo = page.choose()
    for threshold in (0.9, 0.96):
        page.slide(threshold)
        assert "its limit" in page.texts("#warnings")[0]
        assert page.saved_json() == page.client.post(photo, f"?score_threshold={threshold}")[1]


def test_a_tiled_picture_runs_again_only_on_request_or_for_a_download(visit):
    page = visit(tile=64, score_threshold=0.9)
    photo = page.choose(toy_model.scene(150, 300, blue=(200, 100, 230, 130)))
    assert not page.texts("#estimate")
    page.slide(0.5)
    assert page.texts("#estimate") and page.uploads() == 1
    (page.folder / "photo.png").unlink()
    saved = page.saved_json()
    assert saved == page.client.post(photo, "?score_threshold=0.5")[1]
    assert len(saved["detections"]) == len(page.texts("#objects bdi")) == 2
    assert not page.texts("#estimate")
    page.slide(0.85)
    page.click("#run-again")
    page.wait_for("body:not(.busy) #status", "1 object in")
    assert not page.texts("#estimate") and page.uploads() == 3


def test_the_saved_picture_has_the_thresholds_objects_whichever_is_selected(browser, visit):
    page = visit()
    photo = page.choose(name="<b>a.b.png")

    def decoded(content):
        return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), int)

    preview = page.client.post(photo, "?preview=true")[1]["preview"]
    plain = decoded(base64.b64decode(preview.partition(",")[2]))

    def saved():
        name, content = browser.download("#save-picture", page.folder)
        assert name.endswith("a.b-objects.png")
        return decoded(content)

    def is_marked(picture):
        """At the middles of red and blue, on blue's box, and on the background."""
        rows, columns = [48, 40, 59, 90], [48, 110, 146, 150]
        return (np.abs(picture - plain)[rows, columns].max(axis=1) > 30).tolist()

    both = saved()
    assert is_marked(both) == [True, True, True, False]
    page.click("#objects label")
    assert page.selected() and np.array_equal(saved(), both)
    page.slide(0.9)
    assert is_marked(saved()) == [True, False, False, False]


def test_the_last_photo_and_the_last_threshold_win(browser, visit):
    page = visit()
    gate = Gate(page.predictor)
    for name, pixels in (("slow.png", toy_model.scene()), ("last.png", SCENE)):
        (page.folder / name).write_bytes(encoded(pixels))
        browser.choose_file("#file", page.folder / name)
        page.wait_for("#status", name)
    page.slide(0.9)
    gate.open()
    page.wait_for("#status", "last.png:\n1 object in 160×96")
    assert page.texts("#problem") == [""]
