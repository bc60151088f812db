"""The page as Chromium lays it out, for crowded photos with many classes and long names."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from rcnn_deploy.data.labels.origins import Origin
from tests.evaluation.boxes import LEFT, RIGHT, found, labelled
from tests.evaluation.report.pages import write

NAMES = ("cat", "dog", "non-building-infrastructure", "a_" * 30, *(f"kind {n}" for n in range(20)))
CELLS = [(x, y, x + 10, y + 10) for y in range(0, 96, 12) for x in range(0, 96, 12)]
PHOTO = (
    "20230417_210450_987_R_scaled_1_png_jpg.rf." + "68797212bea67a09c55f6f2fa28473dc" * 3 + ".jpg"
)
LABEL_ID = "<i>17</i>"

# Every piece of text that is shown, and the box of each of its lines.
TEXTS = """(() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), texts = [];
  for (let node; node = walker.nextNode();) {
    const range = document.createRange(), parent = node.parentElement;
    range.selectNode(node);
    const frame = parent.closest("td, th, svg, .bar span, section, body").getBoundingClientRect();
    const scale = parent.getScreenCTM?.().a ?? 1;
    const size = parseFloat(getComputedStyle(parent).fontSize) * scale;
    for (const box of node.data.trim() ? range.getClientRects() : []) texts.push({
      text: node.data, size, box: [box.left, box.top, box.right, box.bottom],
      isCut: box.left < frame.left - 1 || box.right > frame.right + 1,
    });
  }
  return texts;
})()"""


def each(browser, selector, value="e.innerText"):
    return browser.run(f"[...document.querySelectorAll({selector!r})].map(e => {value})")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    crowded = [(cell, index % len(NAMES)) for index, cell in enumerate(CELLS)]
    dataset = labelled(crowded, [(LEFT, 0), (RIGHT, 1)], [(LEFT, 0), (RIGHT, 2)], names=NAMES)
    file = Path("/private/labels/all.json")
    samples = [replace(s, path="/private/photos" / s.path) for s in dataset.samples]
    origins = (Origin(file, "id", 16, True), Origin(file, "id", LABEL_ID, True))
    samples[2] = replace(samples[2], path=samples[2].path.with_name(PHOTO), origins=origins)
    loose = [((x1, y1, x2, y2 - 3), i, 0.7) for (x1, y1, x2, y2), i in crowded[:30]]
    mixed = [(cell, (i + 1) % len(NAMES), 0.6) for cell, i in crowded[30:44]]
    rows = [
        loose + mixed,
        [(LEFT, 0, 0.9), (LEFT, 0, 0.8), ((0, 60, 40, 100), 0, 0.85), (RIGHT, 1, 0.6)],
        [(LEFT, 0, 0.9), (LEFT, 1, 0.55), (RIGHT, 1, 0.95)],
    ]
    models = ([found(*own[::step], names=NAMES) for own in rows] for step in (1, 2))
    path = tmp_path_factory.mktemp("report") / "page.html"
    dataset = replace(dataset, samples=tuple(samples))
    write(path, dataset, *models, name="a_long_name_for_a_model.int8.onnx")
    return path.as_uri()


@pytest.fixture
def page(browser, address):
    browser.open(address)
    yield browser
    browser.resize(1280, 800)


def causes(page):
    """Each cause's key, and its (AP lost, mistakes) as the table shows them."""
    value = "[e.querySelector('.chip').classList[1], e.cells[1].innerText, e.cells[3].innerText]"
    return {key: (float(ap), int(n)) for key, ap, n in each(page, ".causes tbody tr", value)}


def test_every_cause_links_to_pictures_of_a_label_beside_a_prediction(page):
    assert all(ap > 0 for ap, _ in causes(page).values())
    assert each(page, ".causes a", "e.hash") == [f"#{key}" for key in causes(page)]
    for key in causes(page):
        pictures = f"#{key} figure:first-child svg"
        left, right = each(page, pictures, "e.getBoundingClientRect().toJSON()")
        assert left["top"] == right["top"] and left["right"] <= right["left"]
        drawn = each(page, pictures, f"e.querySelectorAll('path.{key}').length")
        assert drawn == [key != "background", key != "missed"]
        assert min(each(page, f"{pictures} use", "e.getBBox().width")) > 0
    assert all("IoU 0.70" in text for text in each(page, "#poor_outline figure"))


def test_a_doubtful_label_has_its_file_its_id_and_its_photos_whole_name(page):
    [card] = [text for text in each(page, "#labels figure") if PHOTO in text]
    assert "all.json" in card and f"id {LABEL_ID}" in card and "Wrong class?" in card
    assert "private" not in page.run("document.documentElement.outerHTML")
    assert PHOTO in each(page, "#photos figcaption strong")


def test_every_mistake_of_a_crowded_picture_is_captioned_without_pointing(page):
    panels = "#photos figure:first-of-type .panels > div"
    titles = "[...e.querySelectorAll('path:not(.plain) title')].map(title => title.textContent)"
    for number, pointed in enumerate(each(page, panels, titles), start=1):
        panel = f"{panels}:nth-child({number})"
        written = each(page, f"{panel} text", "e.textContent")
        assert len(written) == len(pointed) > 12
        key, listed = {}, Counter()
        for cause, entry in each(
            page, f"{panel} .entry", "[e.parentElement.firstChild.innerText, e.innerText]"
        ):
            digits, name = entry.partition(" (")[0].split(" ", 1)
            assert key.setdefault(digits, name) == name
            listed[f"{name}{' 0.60' * ('(0.60)' in entry)}: {cause}"] += 1
        assert listed == Counter(pointed) and set(written) == set(key)


def test_a_picture_with_room_has_its_captions_in_full(page):
    assert "cat 0.85" in each(page, "#photos text.background", "e.textContent")


def test_the_matrix_shows_as_many_of_each_mistake_as_the_causes(page):
    for key, (_, mistakes) in causes(page).items():
        assert sum(map(int, each(page, f".matrix td .{key}"))) == mistakes
    row = "e.closest('tr').cells[0].innerText"
    cells = each(page, ".matrix .wrong_class", f"[{row}, e.parentElement.dataset.name]")
    assert ["cat", "dog"] in cells


@pytest.mark.parametrize("width", [360, 414, 768, 980, 1280])
def test_nothing_is_cut_off_tiny_or_on_top_of_other_text(page, width):
    page.resize(width, 800)
    assert not any(each(page, "html, nav, section, .scroll", "e.scrollWidth > e.clientWidth"))
    texts = sorted(page.run(TEXTS), key=lambda text: text["box"][1])
    assert [text for text in texts if text["isCut"] or text["size"] < 9.5] == []
    for index, first in enumerate(texts):
        left, _, right, bottom = first["box"]
        for second in texts[index + 1 :]:
            if second["box"][1] > bottom - 2:
                break
            assert second["box"][0] >= right - 1 or second["box"][2] <= left + 1, (first, second)


def test_on_a_phone_each_figure_of_a_wide_table_names_its_column(page):
    page.resize(360, 800)
    name = "getComputedStyle(e, '::before').content"
    assert each(page, ".causes tr:first-child td", name)[:2] == ['"AP lost"', '"AP50 lost"']
    assert all(each(page, ".stacking td:not(:empty)", "e.offsetWidth > 0"))
