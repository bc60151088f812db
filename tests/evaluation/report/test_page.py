import base64
import io
import os
import re
import weakref
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image

from rcnn_deploy.core.masks import PolygonMask, RleMask
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.data.labels.geometry import rectangle
from rcnn_deploy.evaluation.report import pictures
from rcnn_deploy.evaluation.report.pictures import Gallery, View, busiest_window
from rcnn_deploy.evaluation.report.shapes import Shape
from tests.data.samples import sample_of
from tests.evaluation.boxes import LEFT, RIGHT, found, labelled, scenes
from tests.evaluation.report.pages import Page, write


@pytest.fixture(scope="module")
def page_of(tmp_path_factory):
    return partial(write, tmp_path_factory.mktemp("report") / "page.html")


@settings(max_examples=12)
@given(scene=scenes())
def test_any_result_makes_a_page_that_needs_nothing_else(page_of, scene):
    dataset, detections = scene
    page = page_of(dataset, detections, detections[::-1])
    ids = [attributes["id"] for _, attributes in page.elements if "id" in attributes]
    assert len(set(ids)) == len(ids) and not page.all("script") and "url(" not in page.markup
    for _, attributes in page.elements:
        address = attributes.get("href", attributes.get("src", "data:"))
        assert address.startswith("data:") or address.removeprefix("#") in ids
    assert not re.search(r"\b(nan|inf|None)\b", re.sub(r'"data:[^"]*"', "", page.markup))


@pytest.mark.parametrize("text", ["=1+1", "<b>x</b>", '"><b a="', "&lt;{0}", "屋根"])
def test_names_stay_text(page_of, text):
    names, name = (text, "dog"), text.replace("/", "")
    dataset = labelled([(LEFT, 0), (RIGHT, 1)], names=names)
    dataset = replace(dataset, samples=(replace(dataset.samples[0], path=Path("/private", name)),))
    first = found((LEFT, 0, 0.9), (RIGHT, 0, 0.9), names=names)
    page = page_of(dataset, [first], [found(names=names)], name=name)
    assert not page.all("b") and "private" not in page.markup
    assert f"seen as {text} (0.90)" in page.text and f"{name} on {name}" in page.text
    assert page.text.splitlines().count(text) >= 4


def test_a_file_name_that_is_not_unicode_is_written(page_of):
    dataset = labelled([(LEFT, 0)])
    sample = replace(dataset.samples[0], path=Path(os.fsdecode(b"caf\xe9.png")))
    assert "caf\ufffd.png" in page_of(replace(dataset, samples=(sample,)), [found()]).text


def test_options_are_code_so_that_no_line_ends_inside_one(page_of):
    page = page_of(labelled([(LEFT, 0)]), [found((LEFT, 0, 0.9))])
    assert "<code>--image-size</code>" in page.markup
    assert re.search(r"code {[^}]*nowrap", page.markup)


def test_a_faultless_model_gets_no_photo(page_of):
    page = page_of(labelled([(LEFT, 0)]), [found((LEFT, 0, 0.9))])
    assert not page.all("image") and "Nothing points to a mistake" in page.text


def test_the_page_stops_growing_with_photos_and_classes(page_of):
    def size(count):
        names = tuple(f"class {index:03}" for index in range(count))
        dataset = labelled(*([(LEFT, i)] for i in range(count)), names=names, masks=False)
        detections = [found((LEFT, i, 0.9), names=names, masks=False) for i in range(count)]
        detections[:20] = [found(names=names, masks=False)] * 20
        return len(page_of(dataset, detections).markup)

    assert size(130) < 1.01 * size(105)


def drawn(view, *rows):
    page = Page(
        Gallery(Rendering()).picture(view, [Shape(*row, "missed", "cat") for row in rows], "")
    )
    return [np.array(re.findall(r"-?\d+", p["d"]), int).reshape(-1, 2) for p in page.all("path")]


@pytest.mark.parametrize("side", [50, 400])
@pytest.mark.parametrize("masks", [True, False])
def test_an_outline_lies_on_its_object(side, masks):
    box = (140, 60, 200, 120)
    instance = box, PolygonMask((rectangle(box),), (300, 400)) if masks else None
    view = View(sample_of(Path("a"), 300, 400), (100, 40, 300, 140), side)
    [points] = drawn(view, instance, ((0, 0, 9, 9), None))
    expected = np.array([40, 20, 100, 80]) * side / 200
    assert np.abs(np.r_[points.min(axis=0), points.max(axis=0)] - expected).max() <= 1


def test_a_picture_is_bounded_however_many_and_ragged_its_objects():
    view = View(sample_of(Path("a"), 200, 200), (0, 0, 200, 200), 720)
    noise = RleMask.from_mask(np.random.default_rng(0).random((200, 200)) < 0.7)
    boxes = [((0, 0, 9, 9), None)] * 500
    paths = drawn(view, ((0, 0, 200, 200), noise), *boxes)
    assert len(paths) == pictures.MOST_SHAPES and max(map(len, paths)) <= 16


def test_small_mistakes_in_a_large_photo_are_shown_where_they_are_thickest():
    sample = sample_of(Path("a"), 6000, 8000)
    corners = np.array([[100, 100], [7000, 5900], [7100, 5800], [7200, 5850]])
    x1, y1, x2, y2 = busiest_window(sample, np.hstack([corners, corners + 20]))
    assert x2 - x1 == 600 and x1 <= 7000 and x2 >= 7220 and y1 <= 5800 and y2 == 6000
    assert busiest_window(sample, np.array([[0, 0, 400, 400]])) == (0, 0, 8000, 6000)


def test_photos_are_cut_shrunk_and_decoded_one_at_a_time(monkeypatch):
    alive, decoded = weakref.WeakValueDictionary(), []

    def load(sample, rendering):
        assert not alive
        decoded.append(sample.path.name)
        alive[sample.path] = photo = np.zeros((400, 400, 3), np.uint8)
        photo[:200, 200:] = 255
        return open_view(photo, rendering)

    monkeypatch.setattr(pictures, "open_sample", load)
    gallery = Gallery(Rendering())
    for name, left in [("a", 0), ("b", 200), ("a", 200), ("a", 0)]:
        gallery.picture(
            View(sample_of(Path(name), 400, 400), (left, 0, left + 200, 100), 50), [], ""
        )
    addresses = (image["href"].partition(",")[2] for image in Page(gallery.pixels()).all("image"))
    images = [Image.open(io.BytesIO(base64.b64decode(address))) for address in addresses]
    assert decoded == ["a", "b"] and {image.size for image in images} == {(50, 25)}
    assert [np.mean(image) for image in images] == [0, 255, 255]


def test_two_strips_of_one_file_keep_their_own_pixels(monkeypatch):
    def load(sample, rendering):
        return open_view(np.full((50, 50, 3), sample.window[0], np.uint8), rendering)

    monkeypatch.setattr(pictures, "open_sample", load)
    gallery, whole = Gallery(Rendering()), sample_of(Path("a"), 50, 250)
    for left in (0, 200):
        gallery.picture(View(whole.cut(left, 0, left + 50, 50), (0, 0, 50, 50), 50), [], "")
    addresses = (image["href"].partition(",")[2] for image in Page(gallery.pixels()).all("image"))
    assert [np.mean(Image.open(io.BytesIO(base64.b64decode(a)))) for a in addresses] == [0, 200]
