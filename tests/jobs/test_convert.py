import base64
import errno
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools.coco import COCO

from rcnn_deploy import InputError, convert, load_image
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.loading import ReadOptions, load_dataset, load_every_split
from tests.data import native_writers, writers
from tests.data.writers import PHOTOS, TRIANGLE, Photo, flat, mask_of, objects, put, put_image

FORMATS = ("coco", "yolo", "labelme")
each_format = pytest.mark.parametrize("to", FORMATS)
NAMES = ("zebra", "=1+1", "<b>x</b>", "yes", "1", "1e3", "a: b", "# c", "null", "猫", 'it\'s "x"')
SIZE = (13, 49)


def put_coco(folder, records, names=("thing",), photos=("a.png",), size=SIZE):
    """Every photo gets all the records."""
    images = [{"id": photo, "file_name": photo} for photo in photos]
    annotations = [{"image_id": p, "category_id": 1} | r for p in photos for r in records]
    categories = [{"id": number, "name": name} for number, name in enumerate(names, start=1)]
    for photo in photos:
        put_image(folder / photo, *size)
    document = {"images": images, "annotations": annotations, "categories": categories}
    return put(folder / "labels.json", document).parent


def test_several_folders_become_one_and_boxes_alone_can_be_filled(tmp_path):
    writers.coco(tmp_path / "a", PHOTOS, masks=False)
    put_coco(tmp_path / "b", [{"bbox": [2, 3, 4, 5]}])
    convert([tmp_path / "a", tmp_path / "b"], tmp_path / "out", to="coco", plain_boxes="fill")
    written = load_dataset(tmp_path / "out")
    assert written.has_masks and written.class_names == ("cat", "dog", "thing")
    areas = [mask_of(i, sample).sum() for sample in written.samples for i in sample.instances]
    assert sorted(areas) == [4 * 5, 14 * 16, 20 * 16, 20 * 16]


def assert_same(before, after, least_iou=1.0):
    assert (after.class_names, after.has_masks) == (before.class_names, before.has_masks)
    for old, new in zip(before.samples, after.samples, strict=True):
        assert (new.path.stem, new.height, new.width) == (old.path.stem, old.height, old.width)
        for one, other in zip(old.instances, new.instances, strict=True):
            assert (other.class_id, other.crowd) == (one.class_id, one.crowd)
            if before.has_masks:
                first, second = mask_of(one, old), mask_of(other, new)
                assert (first & second).sum() / (first | second).sum() >= least_iou
            else:
                assert other.box == pytest.approx(one.box, abs=1e-4)


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def data(tmp_path):
    writers.coco(tmp_path / "data", PHOTOS)
    return tmp_path / "data"


@pytest.mark.parametrize("write", writers.WRITERS + native_writers.WRITERS)
def test_every_format_that_is_read_converts(tmp_path, write):
    write(tmp_path / "data", PHOTOS)
    for to in FORMATS:
        convert(tmp_path / "data", tmp_path / to, to=to)
        assert_same(load_dataset(tmp_path / "data"), load_dataset(tmp_path / to))


# Tenths are where pycocotools' rounding ties. The polygons cross themselves and the image's edges.
points = st.tuples(st.integers(-30, 520), st.integers(-30, 160)).map(lambda p: np.divide(p, 10))
polygons = st.lists(st.lists(points, min_size=3, max_size=6).map(flat), min_size=1, max_size=3)
masks = arrays(bool, (4, 7)).map(lambda m: RleMask.from_mask(np.pad(m, ((9, 0), (0, 42)))).coco())
sides = st.floats(0.01, 12)
boxes = st.fixed_dictionaries({"bbox": st.tuples(sides, sides, sides, sides)})
outlined = st.fixed_dictionaries({"segmentation": polygons | masks})


@settings(max_examples=20)
@given(records=st.lists(outlined, max_size=6) | st.lists(boxes, min_size=1, max_size=4))
def test_any_objects_survive_every_format_in_turn(tmp_path_factory, records):
    folder = tmp_path_factory.mktemp("chain")
    has_boxes = any("bbox" in record for record in records)
    sure = {"bbox": [1, 1, 5, 5]} if has_boxes else {"segmentation": [[2, 2, 9, 2, 9, 9]]}
    source = put_coco(folder / "data", [sure, *records])
    for to in ("labelme", "yolo", "coco"):
        convert(source, folder / to, to=to)
        assert_same(load_dataset(source), load_dataset(folder / to), 0.99 if to == "yolo" else 1)
        source = folder / to
    values = np.array((folder / "yolo/labels/a.txt").read_text().split(), float)
    assert 0 <= values.min() <= values.max() <= 1


@each_format
def test_class_names_their_order_and_unused_classes_survive(tmp_path, to):
    used = range(2, len(NAMES))
    records = [{"category_id": n, "bbox": [n, 1, 4, 4]} for n in used]
    convert(put_coco(tmp_path / "data", records, NAMES), tmp_path / "out", to=to)
    dataset = load_dataset(tmp_path / "out")
    assert dataset.class_names == NAMES
    assert [name for name, _ in objects(dataset)] == list(NAMES[1:-1])
    if to == "yolo":  # As Ultralytics reads it, where a bare `yes` is True.
        config = yaml.safe_load((tmp_path / "out/data.yaml").read_bytes())
        assert config["names"] == dict(enumerate(NAMES))


@each_format
@pytest.mark.parametrize("splits", ["train valid test", "train test", "valid test"])
def test_splits_are_kept_even_one_with_no_objects(tmp_path, to, splits):
    first, *others = splits.split()
    writers.coco(tmp_path / "data" / first, PHOTOS)
    for split in others:
        shapes = [] if split == "test" else [("cat", TRIANGLE)]
        writers.coco(tmp_path / "data" / split, [Photo("a", 30, 30, shapes)])
    result = convert(tmp_path / "data", tmp_path / "out", to=to)
    names = splits.replace("valid", "val").split()
    assert result.splits == dict(zip(names, [2, 1, 1], strict=False))
    _, read = load_every_split(tmp_path / "out", ReadOptions())
    assert {name: len(samples) for name, samples in read.items()} == result.splits
    assert ("same photos" in repr(result)) == (to == "yolo" and len(names) == 2)
    if to == "coco":
        assert all((tmp_path / "out" / name / "annotations.json").is_file() for name in names)


def test_what_a_format_cannot_hold_is_counted(tmp_path):
    ring = np.zeros(SIZE, bool)
    ring[2:9, 2:9] = True
    ring[4:6, 4:6] = False
    records = [
        {"segmentation": RleMask.from_mask(ring).coco()},
        {"segmentation": [[12, 2, 18, 2, 18, 8], [22, 2, 28, 2, 28, 8]]},
        {"segmentation": [[32, 2, 38, 2, 38, 8]], "iscrowd": 1},
    ]
    data = put_coco(tmp_path / "data", records, photos=("a.png", "b.png"))
    results = {to: convert(data, tmp_path / to, to=to) for to in FORMATS}
    told = {
        to: {w: n for w in ("holes", "parts", "Crowds") for t, n in r.changes.items() if w in t}
        for to, r in results.items()
    }
    assert told == {
        "coco": {},
        "yolo": {"holes": 2, "parts": 2, "Crowds": 2},
        "labelme": {"holes": 2, "Crowds": 2},
    }
    assert [result.objects for result in results.values()] == [6, 4, 6]
    for to in ("coco", "labelme"):
        assert_same(load_dataset(data), load_dataset(tmp_path / to))
    shapes = json.loads((tmp_path / "labelme/a.json").read_text())["shapes"]
    assert [(s["label"], s["group_id"]) for s in shapes] == [
        ("thing", None),
        ("thing", 2),
        ("thing", 2),
        ("__ignore__", None),
    ]
    areas = [record["area"] for record in COCO(tmp_path / "coco/annotations.json").imgToAnns[1]]
    assert areas[0] == 45


@each_format
def test_photos_whose_names_clash_or_are_unsafe_each_keep_their_labels(tmp_path, to):
    photos = ["day1/x.jpg", "day2/X.jpg", "y.jpg", "y.png", "classes.jpg", "a:b.jpg", "=1+1.jpg"]
    photos.append("é" * 125 + ".jpg")
    data = put_coco(tmp_path / "data", [{"bbox": [1, 1, 5, 5]}], photos=photos)
    for number, photo in enumerate(photos):
        put_image(data / photo, 20 + number, 20)
    convert(data, tmp_path / "out", to=to)
    dataset = load_dataset(tmp_path / "out")
    samples = sorted(dataset.samples, key=lambda sample: sample.height)
    reserved = "classes-2" if to == "yolo" else "classes"
    stems = ["day1_x", "day2_X", "y", "y-2", reserved, "a_b", "=1+1", "é" * 120]
    assert [sample.path.stem for sample in samples] == stems
    assert [s.path.read_bytes() for s in samples] == [(data / p).read_bytes() for p in photos]
    assert [box for _, box in objects(dataset)] == [pytest.approx((1, 1, 6, 6), abs=1e-4)] * 8


@each_format
def test_photos_that_other_tools_would_misread_keep_their_upright_pixels(tmp_path, to):
    photos = ("turned.jpg", "cmyk.jpg", "old.ppm")
    data = put_coco(tmp_path / "data", [{"bbox": [1, 1, 5, 5]}], photos=photos)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    noise.save(data / "turned.jpg", exif=exif)
    noise.convert("CMYK").save(data / "cmyk.jpg")
    convert(data, tmp_path / "out", to=to)
    copies = {sample.path.stem: sample.path for sample in load_dataset(tmp_path / "out").samples}
    for photo in photos:
        assert np.array_equal(load_image(copies[Path(photo).stem]), load_image(data / photo))
    with Image.open(copies["turned"]) as stored:
        assert (stored.size, stored.getexif().get(0x0112)) == ((20, 30), None)
    assert copies["old"].suffix == ".png"
    assert copies["cmyk"].suffix == (".png" if to == "labelme" else ".jpg")


def test_an_embedded_photo_becomes_a_file(tmp_path):
    content = put_image(tmp_path / "a.jpg").read_bytes()
    shapes = [{"label": "cat", "points": TRIANGLE}]
    document = {"shapes": shapes, "imageData": base64.b64encode(content).decode()}
    convert(put(tmp_path / "data/v1.2.json", document), tmp_path / "out", to="coco")
    assert (tmp_path / "out/v1.2.jpg").read_bytes() == content


def test_masks_are_not_dropped_for_the_sake_of_plain_boxes(tmp_path):
    data = put_coco(tmp_path / "data", [{"bbox": [1, 1, 5, 5]}, {"segmentation": [flat(TRIANGLE)]}])
    with pytest.raises(InputError, match="--plain-boxes"):
        convert(data, tmp_path / "out", to="yolo")
    assert convert(data, tmp_path / "out", to="yolo", plain_boxes="fill").objects == 2


def test_a_mask_past_the_limits_of_polygons_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("rcnn_deploy.data.labels.objects.MAX_POINTS", 100)
    chequers = RleMask.from_mask(np.indices(SIZE).sum(axis=0) % 2).coco()
    data = put_coco(tmp_path / "data", [{"segmentation": chequers}])
    with pytest.raises(InputError, match=r"a\.png has a mask too intricate"):
        convert(data, tmp_path / "out", to="labelme")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("data", "inside the dataset"),
        ("data/new/yolo", "inside the dataset"),
        ("link/yolo", "inside the dataset"),
        ("used", "not an empty folder"),
        ("new/../used", "not an empty folder"),
        (".", "not an empty folder"),
        ("used/notes.txt", "is a file"),
    ],
)
def test_nothing_is_replaced_or_added_to_the_input(tmp_path, data, out, cause):
    put(tmp_path / "used/notes.txt", "mine")
    (tmp_path / "link").symlink_to(data)
    before = tree(tmp_path)
    for source in (data, *data.rglob("*.json")):
        with pytest.raises(InputError, match=cause):
            convert(source, tmp_path / out, to="yolo")
    assert tree(tmp_path) == before


@each_format
def test_a_full_disk_leaves_no_half_dataset(tmp_path, data, monkeypatch, to):
    def copy_one(source, target):
        if source.stem == "b":
            raise OSError(errno.ENOSPC, "No space left on device")
        target.write_bytes(source.read_bytes())

    monkeypatch.setattr(shutil, "copyfile", copy_one)
    before = tree(tmp_path)
    with pytest.raises(InputError, match="No space left"):
        convert(data, tmp_path / "new/out", to=to)
    assert tree(tmp_path) == before


def test_a_stop_leaves_an_empty_folder_as_it_was(tmp_path, data):
    (out := tmp_path / "out").mkdir()
    with pytest.raises(SystemExit):
        convert(data, out, to="labelme", progress=lambda _: signal.raise_signal(signal.SIGTERM))
    assert list(out.iterdir()) == []
    assert convert(data, out, to="labelme").images == 2


def test_the_command(cli, tmp_path, data):
    done = cli("convert", data, tmp_path / "out", "--to", "coco")
    assert (done.status, done.err) == (0, "")
    assert "Wrote 2 images and 3 objects as coco" in done.out
    assert {path.name for path in tmp_path.glob("out/*")} == {"annotations.json", "a.jpg", "b.jpg"}
    assert cli("convert", data, tmp_path / "other", "--to", "voc").status == 2


@each_format
def test_supervision_reads_the_same_objects(tmp_path, data, to):
    from supervision import DetectionDataset

    out = convert(data, tmp_path / "out", to=to).out
    places = {
        "coco": (out, out / "annotations.json"),
        "yolo": (out / "images", out / "labels", out / "data.yaml"),
        "labelme": (out, out),
    }
    read = getattr(DetectionDataset, f"from_{to}")(*map(str, places[to]))
    found = [found for _, found in sorted(read.annotations.items())]
    names, corners = zip(*objects(load_dataset(data)), strict=True)
    assert [read.classes[i] for one in found for i in one.class_id] == list(names)
    assert np.vstack([one.xyxy for one in found]) == pytest.approx(np.array(corners), abs=0.01)
