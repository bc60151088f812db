import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.checkpoints import coco_classes
from rcnn_deploy.checkpoints.class_names import read_class_names
from rcnn_deploy.core.errors import InputError

NAMES = ("stop sign", "café", "猫")


@pytest.mark.parametrize(
    "text",
    [
        "stop sign,café,猫",
        " stop sign , cafe\u0301, 猫, ",
        "BG,stop sign,café,猫",
        "stop\xa0sign;café;猫",
        '```json\n["stop sign", "café", "猫"]\n```',
        "stop sign\ncafé\n猫\n",
        "# Classes\r\n\r\nstop sign \r\ncafé\r\n猫\r\n\r\n",
        "__ignore__\n_background_\nstop sign\ncafé\n猫",
        "'stop sign',\n\"café\",\n'猫'",
        "0: background\n1: stop sign\n2: café\n5: 猫",
        "class_names = ['BG', 'stop sign',\n  'café', '猫']",
        json.dumps(NAMES),
        '{"1": "stop sign", "2": "café", "3": "猫"}',
        "{'stop sign': 1, 'café': 2, '猫': 3}",
    ],
)
def test_lists_as_people_write_them(write, text):
    assert read_class_names(text, 3) == NAMES
    assert read_class_names(write(text.encode("utf-8-sig"), "my クラス.TXT"), 3) == NAMES


def test_names_that_look_like_something_else(write, tmp_path, monkeypatch):
    assert read_class_names("tench, a fish\n1 euro", 2) == ("tench, a fish", "1 euro")
    assert read_class_names(write(json.dumps(["🎈"]), "names.json"), 1) == ("🎈",)
    assert read_class_names("BG,background,a/b", 2) == ("background", "a/b")
    assert read_class_names(",".join(coco_classes.NAMES), 80) == read_class_names("coco", 80)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "balloon").mkdir()
    assert read_class_names("balloon", 1) == ("balloon",)


@pytest.mark.parametrize(
    ("text", "count", "message"),
    [
        ("a,b,c", 2, r"3 class names \(a, b, c\), but the checkpoint has 2"),
        ("BG,a", 2, "1 class name after the background"),
        ("", 1, "0 class names"),
        ("a,a", 2, "'a' 2 times"),
        ("a,,b", 3, "'' can't be a class name"),
        ("a\x1b[2J", 1, "can't be a class name"),
        ("clases.txt", 1, "no file at clases.txt"),
        ("2,b\n1,a", 2, "order is unclear"),
        ("[a, b]", 2, "quoted class names"),
    ],
)
def test_lists_that_would_mislabel(text, count, message):
    with pytest.raises(InputError, match=message):
        read_class_names(text, count)


def test_a_file_that_is_not_utf_8(write):
    with pytest.raises(InputError, match="Save it again as UTF-8"):
        read_class_names(write("café".encode("cp1252"), "classes.txt"), 1)


@given(st.text("ab,;:'\"[]{}()1 \n\t#=\0é", max_size=30), st.integers(1, 3))
def test_any_text_gives_names_or_a_clean_error(text, count):
    try:
        names = read_class_names(text, count)
    except InputError as error:
        assert "--classes" in str(error)
    else:
        assert len(set(names)) == count and all(names)


def test_coco_names_are_those_of_the_dataset(shared):
    annotations = shared / "data/coco/annotations/instances_val2017.json"
    categories = sorted(json.loads(annotations.read_text())["categories"], key=lambda c: c["id"])
    assert tuple(category["name"] for category in categories) == coco_classes.NAMES
