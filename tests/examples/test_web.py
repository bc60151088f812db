"""The web example's page. test_programs.py has the checks of its results."""

import shutil

import numpy as np
import onnx
import pytest

from tests.examples import pixels
from tests.examples.programs import RefusedError, copy_example, open_page


@pytest.fixture
def model(tmp_path):
    return pixels.write_map_model(tmp_path / "map.onnx", ("cat", "<b>dog</b>", "long" * 40))


@pytest.fixture
def photo(tmp_path):
    numbers = np.zeros((40, 80))
    numbers[:, 20:30], numbers[20:, 50:60] = 1, 2
    return pixels.write_map(tmp_path / "my.photo.png", numbers)


def test_the_sites_own_model_runs_on_a_chosen_photo_and_nothing_is_sent(wasm, site, model, photo):
    shutil.copy(model, site / "model.onnx")
    try:
        wasm.open()
    finally:
        (site / "model.onnx").unlink()
    browser = wasm.browser
    browser.choose_file("#files", photo)
    browser.wait("!document.getElementById('result').hidden")
    assert wasm.status.startswith("Found 3 objects in my.photo.png, by WebAssembly. That is the")
    rows = browser.run("[...document.querySelectorAll('li')].map(row => row.textContent)")
    assert rows == ["long" * 40 + " 0.90", "cat 0.80", "<b>dog</b> 0.70"]
    assert browser.run("document.getElementById('json').download") == "my.photo.json"
    assert all(url.startswith((wasm.address, "data:")) for url in browser.requested)
    assert browser.errors == []


def test_masks_are_painted_where_they_lie(wasm, model, photo):
    wasm(model, photo)

    def is_painted(x, y):
        pen = "document.getElementById('picture').getContext('2d')"
        return (
            wasm.browser.run(f"{pen}.getImageData({20 * x + 10}, {20 * y + 10}, 1, 1).data[1]") > 9
        )

    inside = [(20, 0), (29, 39), (50, 20), (59, 39)]
    outside = [(19, 20), (30, 0), (50, 19), (60, 39)]
    assert [is_painted(*point) for point in inside + outside] == [True] * 4 + [False] * 4


def test_the_page_fits_a_phone(wasm, model, photo):
    wasm.browser.resize(360, 700)
    try:
        wasm(model, photo)
        assert wasm.browser.run("document.documentElement.scrollWidth") <= 360
    finally:
        wasm.browser.resize(1280, 800)


def test_a_photo_waits_for_a_model_and_a_bad_model_leaves_the_last(wasm, model, photo, tmp_path):
    wasm.open()
    assert "no model.onnx" in wasm.status
    wasm.drop(photo)
    assert wasm.status.startswith("Now drop a model")
    wasm.drop(model)
    assert wasm.status.startswith("Found 3 objects")
    with pytest.raises(RefusedError, match="Expected a model"):
        wasm.drop(shutil.copy(photo, tmp_path / "bad.onnx"))
    wasm.drop(photo)
    assert wasm.status.startswith("Found 3 objects")


def test_a_missing_npm_install_is_named(browser, model, photo, tmp_path):
    with (
        open_page(browser, copy_example("web", tmp_path)) as page,
        pytest.raises(RefusedError, match="Run `npm install`"),
    ):
        page(model, photo)


@pytest.mark.runtimes
def test_wasm_takes_over_a_model_that_webgpu_cannot_load(webgpu, model, photo, tmp_path):
    with_doubles = onnx.load(model)
    nodes = with_doubles.graph.node
    nodes[-2].input[0] = "whole"
    nodes.insert(0, onnx.parser.parse_node("whole = Floor(doubles)"))
    nodes.insert(0, onnx.parser.parse_node("doubles = Cast<to=11>(images)"))
    onnx.save(with_doubles, tmp_path / "doubles.onnx")
    expected = webgpu(model, photo)
    assert "by WebGPU" in webgpu.status
    assert webgpu(tmp_path / "doubles.onnx", photo) == expected
    assert "by WebAssembly" in webgpu.status
