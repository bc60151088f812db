"""Choosing an object with a mouse, a keyboard or a finger."""

import numpy as np
import pytest

from tests.serving.page.visitor import NAMES

RED, BLUE = NAMES[0], NAMES[2]


def test_a_clicked_object_stays_selected(browser, visit):
    page = visit()
    page.choose()
    page.click("#objects label:nth-child(2)")
    browser.move(*browser.middle("#objects label"))
    assert page.labels() == [f"{BLUE} 0.80", f"{RED} 1.00"]
    browser.move(5, 5)
    page.slide(0.6)
    assert page.selected() == [BLUE] and page.labels() == [f"{BLUE} 0.80"]
    page.click("#objects label:nth-child(2)")
    assert not page.selected() and len(page.labels()) == 2
    page.click("#objects label:nth-child(2)")
    page.slide(0.9)
    assert page.labels() == [f"{RED} 1.00"]


def test_the_picture_is_clicked_by_its_masks(browser, visit):
    page = visit()
    page.choose()
    # The first is in blue's box, which is the smaller, but only in red's mask.
    for point, expected in (((72, 57), [RED]), ((120, 40), [BLUE]), ((150, 90), [])):
        browser.click(*page.at(*point))
        browser.move(5, 5)
        assert page.selected() == expected
    page.slide(0.9)
    browser.click(*page.at(120, 40))
    assert not browser.run("document.querySelector('#objects :checked')")


def test_the_keyboard_reaches_everything(browser, visit):
    page = visit()
    page.choose()
    reached = []
    for _ in range(7):
        browser.press("Tab")
        reached.append(browser.run("(e => e.id || e.name || e.text)(document.activeElement)"))
    controls = ["file", "save-json", "save-picture", "threshold", "object"]
    assert reached == ["show-calls", "Reference", *controls]
    assert browser.names("radio") == [f"{RED} 1.00", f"{BLUE} 0.80"]
    for key, expected in ((" ", [RED]), ("ArrowDown", [BLUE]), ("ArrowUp", [RED])):
        browser.press(key)
        assert page.selected() == expected and page.labels()[0].startswith(expected[0])
    browser.press("Escape")
    assert not page.selected() and len(page.labels()) == 2


@pytest.mark.parametrize("screen", [(390, 664), (320, 568), (740, 340)], ids=str)
def test_a_phone_shows_the_picture_and_a_long_list_together(browser, visit, screen):
    page = visit()
    run = page.predictor.batch
    page.predictor.batch = lambda *given, stopped: [run(*given)[0][np.array([0] * 40 + [1])]]
    browser.resize(*screen, phone=True)
    page.choose()
    browser.tap(*page.at(120, 40))
    browser.wait("document.querySelector('#objects :checked')")
    assert page.selected() == [BLUE]
    parts = ("#picture", "#results", "#objects label:last-child", "#save-picture", "#least", "nav")
    boxes = [browser.box(part) for part in parts]
    for box in boxes:
        assert min(box["left"], box["top"]) >= 0
        assert box["right"] <= screen[0] and box["bottom"] <= screen[1] + 1
    picture, results, row = boxes[:3]
    assert picture["width"] > 280 and results["height"] > 3 * row["height"]
    browser.tap(*browser.middle("#objects label:nth-child(40)"))
    page.wait_for("#objects label:has(:checked)", RED)
    assert browser.box("#picture") == picture
