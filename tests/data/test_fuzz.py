"""Damaged files end in a sound dataset or an InputError. FUZZ_ROUNDS=5000 runs it for longer."""

import base64
import json
import os
import random
import re

import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset
from tests.data import native_writers, writers
from tests.data.formats.test_coco_panoptic import write as write_panoptic
from tests.data.formats.test_cvat_video import SIZE, box, export, track
from tests.data.writers import PHOTOS, WRITERS, put, put_mask

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "120"))
VALUES = [
    *(None, True, "", " ", "x", "\0", "\ud800", "../..", "a" * 600, [], {}, [[]], [None], {"": {}}),
    *(0, -1, 1, 0.5, 999_999, -999_999, 2**31, 10**400, 1e308, float("nan"), float("inf")),
    *([1, 2], [[1, 2]], [[1, 2, 3, 4, 5, 6]], "circle", "mask", "rect", "rectangle", "ellipse"),
]
WORDS = [b"", b"nan", b"-1", b"1e999", b"999999", b"0", b"1.5", b"9" * 5000, b"\xff", b"\0", b"["]


def extras(folder, photos):
    """The less usual parts of LabelMe."""
    writers.labelme(folder, photos)
    put_mask(folder / ".patch.png", np.ones((5, 5), np.uint8))
    patch = base64.b64encode((folder / ".patch.png").read_bytes()).decode()
    document = json.loads((folder / "a.json").read_text())
    document["imageData"] = base64.b64encode((folder / "a.jpg").read_bytes()).decode()
    (folder / "a.jpg").unlink()
    common = {"label": "cat", "points": [[9, 9], [13, 13]], "group_id": 0, "mask": patch}
    document["shapes"] += [common | {"shape_type": k} for k in ("mask", "circle", "rectangle")]
    put(folder / "a.json", document)


def yolo_with_splits(folder, photos):
    writers.yolo(folder, photos)
    put(folder / "data.yaml", "path: .\ntrain: [images]\nval: v.txt\nnames:\n  0: cat\n  1: dog\n")
    put(folder / "v.txt", "./images/b.jpg\n")


def cvat_extras(folder, photos):
    native_writers.cvat_masks(folder, photos)
    text = (folder / "annotations.xml").read_text().replace("<mask ", '<mask group_id="1" ')
    shapes = (
        '<ellipse label="cat" group_id="1" cx="9" cy="9" rx="4" ry="3" rotation="30"/>'
        '<box label="dog" xtl="1" ytl="2" xbr="9" ybr="8" rotation="10"/>'
        '<box label="bird" group_id="2" xtl="1" ytl="2" xbr="9" ybr="8"/>'
        '<box label="bird" group_id="2" xtl="5" ytl="2" xbr="19" ybr="8" rotation="10"/>'
    )
    put(folder / "annotations.xml", text.replace("</image>", f"{shapes}</image>"))


def label_studio_extras(folder, photos):
    native_writers.label_studio(folder, photos, masks=False)
    tasks = json.loads((folder / "project-1.json").read_text())
    results = tasks[0]["annotations"][0]["result"]
    results[0]["value"]["rotation"] = 20
    results[1]["value"] |= {"radiusX": 9, "radiusY": 5}
    tasks[1]["annotations"].append({"result": [], "updated_at": "2024", "ground_truth": True})
    put(folder / "project-1.json", tasks)


def supervisely_extras(folder, photos):
    native_writers.supervisely_bitmaps(folder, photos)
    document = json.loads((folder / "ds0/ann/a.jpg.json").read_text())
    rings = {"exterior": writers.SQUARE, "interior": [[[33, 13], [40, 13], [40, 20]]]}
    document["objects"] += [
        {"classTitle": "cat", "geometryType": "polygon", "points": rings, "instance": "k"},
        {"classTitle": "cat", "geometryType": "multipolygon", "parts": [rings], "instance": "k"},
        {
            "classTitle": "cat",
            "geometryType": "oriented_bbox",
            "points": [[2, 2], [9, 9]],
            "angle": 1,
        },
    ]
    put(folder / "ds0/ann/a.jpg.json", document)


def video(folder, _):
    mask = '<mask frame="1" outside="0" rle="0, 6" left="20" top="5" width="3" height="2"/>'
    meta = f"<task><start_frame>0</start_frame><stop_frame>2</stop_frame>{SIZE}</task>"
    export(folder, track(box(0), box(1), box(2, outside=1)) + track(mask), range(3), meta)


def panoptic(folder, _):
    write_panoptic(folder)


LESS_USUAL = [extras, yolo_with_splits, cvat_extras, label_studio_extras, supervisely_extras]
LESS_USUAL += [video, panoptic]


def change_a_value(document, rng):
    places, pending = [], [document]
    while pending:
        node = pending.pop()
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            pending += [node[key]] if isinstance(node[key], dict | list) else []
    node, key = rng.choice(places)
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(VALUES)
    return json.dumps(document).encode()


def damage(path, content, rng):
    if path.suffix == ".json" and rng.random() < 0.8:
        return change_a_value(json.loads(content), rng)
    if rng.random() < 0.6:
        start, end = rng.choice([word.span() for word in re.finditer(rb"[\w.]+", content)])
        return content[:start] + rng.choice(WORDS) + content[end:]
    at = rng.randrange(len(content))
    tail = rng.choice([b"", content[at + 1 :], content[at + 9 :], content[at // 2 :]])
    return content[:at] + rng.randbytes(1) + tail


@pytest.mark.parametrize("write", [*WRITERS, *native_writers.WRITERS, *LESS_USUAL])
def test_damage_gives_a_sound_dataset_or_a_clean_error(tmp_path, write):
    write(tmp_path, PHOTOS)
    files = sorted(path for path in tmp_path.rglob("[!.]*.*") if path.suffix != ".jpg")
    rng = random.Random(write.__name__)
    refused = 0
    for _ in range(ROUNDS):
        path = rng.choice(files)
        content = path.read_bytes()
        path.write_bytes(damage(path, content, rng))
        frame = rng.choice([None, None, "upright", "resized"])
        options = ReadOptions(skip_missing=True, plain_boxes="fill", label_frame=frame)
        try:
            dataset = load_dataset(tmp_path, options)
        except InputError as error:
            assert len(str(error)) < 2500
            refused += 1
        else:
            assert all(name.encode() for name in dataset.class_names)
            for sample in dataset.samples:
                for instance in sample.instances:
                    x1, y1, x2, y2 = instance.box
                    assert 0 <= x1 < x2 <= sample.width and 0 <= y1 < y2 <= sample.height
                    assert (instance.segmentation is not None) == dataset.has_masks
                    if dataset.has_masks:
                        assert instance.mask_crop(sample.height, sample.width)[0].any()
        path.write_bytes(content)
    assert 0 < refused < ROUNDS
