import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.data.loading import load_dataset
from tests.data import native_writers, writers
from tests.data.writers import PHOTOS, Photo, bounds, mask_of, noted, objects, pixels, put

WRITERS = writers.WRITERS + native_writers.WRITERS
BOX_WRITERS = writers.BOX_WRITERS + native_writers.BOX_WRITERS
CELL = 24
CLASSES = ["cat", "traffic light", "猫", "crème", 'a "b", <c> & d', "007", "null"]
STEMS = ["a", "IMG 0001", "фото", "x.y", "50% #1 [a]"]


@st.composite
def photos(draw):
    """Each object is a quadrilateral with a corner in each quarter of its own cell."""
    near, far = st.integers(0, 28).map(lambda n: n / 4), st.integers(68, 96).map(lambda n: n / 4)
    found = []
    for stem in draw(st.lists(st.sampled_from(STEMS), min_size=1, max_size=3, unique=True)):
        rows, columns = draw(st.integers(1, 2)), draw(st.integers(1, 3))
        cells = st.tuples(st.integers(0, rows - 1), st.integers(0, columns - 1))
        shapes = []
        for row, column in draw(st.lists(cells, min_size=0 if found else 1, unique=True)):
            corners = [(near, near), (far, near), (far, far), (near, far)]
            points = [(column * CELL + draw(x), row * CELL + draw(y)) for x, y in corners]
            shapes.append((draw(st.sampled_from(CLASSES)), points))
        found.append(Photo(stem, rows * CELL, columns * CELL + draw(st.integers(0, 5)), shapes))
    return found


def pairs(dataset, written):
    """Check the images and classes, and yield (sample, instance, the points written)."""
    if unlabelled := noted(dataset, "no regions"):  # VIA
        assert unlabelled == sum(not photo.objects for photo in written)
        written = [photo for photo in written if photo.objects]
    assert sorted(s.path.stem for s in dataset.samples) == sorted(p.stem for p in written)
    for photo in written:
        (sample,) = (s for s in dataset.samples if s.path.stem == photo.stem)
        assert (sample.height, sample.width) == (photo.height, photo.width)
        for instance, (name, points) in zip(sample.instances, photo.objects, strict=True):
            assert dataset.class_names[instance.class_id] == name
            yield sample, instance, points


@settings(max_examples=20)
@given(written=photos())
def test_masks_read_back_the_same_from_every_format(tmp_path_factory, written):
    for write in WRITERS:
        folder = tmp_path_factory.mktemp(write.__name__)
        write(folder, written)
        dataset = load_dataset(folder)
        assert dataset.has_masks
        for sample, instance, points in pairs(dataset, written):
            expected = pixels(points, sample.height, sample.width)
            assert np.array_equal(mask_of(instance, sample), expected), write.__name__
            rows, columns = np.nonzero(expected)
            of_pixels = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
            box = bounds(points) if isinstance(instance.segmentation, tuple) else of_pixels
            assert instance.box == pytest.approx(box, abs=1e-9)


@settings(max_examples=20)
@given(written=photos())
def test_boxes_read_back_the_same_from_every_format(tmp_path_factory, written):
    for write in BOX_WRITERS:
        folder = tmp_path_factory.mktemp(write.__name__)
        write(folder, written, masks=False)
        dataset = load_dataset(folder)
        assert not dataset.has_masks
        for sample, instance, points in pairs(dataset, written):
            assert instance.box == pytest.approx(bounds(points), abs=1e-9), write.__name__
            assert instance.rle(sample.height, sample.width) is None


@pytest.mark.parametrize("write", WRITERS)
def test_files_as_windows_and_macos_save_them_change_nothing(tmp_path, write):
    write(tmp_path / "clean", PHOTOS)
    messy = tmp_path / "Мои данные (1)"
    write(messy, PHOTOS)
    for path in [path for path in messy.rglob("*") if path.is_file()]:
        if path.suffix not in (".jpg", ".png"):
            text = path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
            path.write_bytes(b"\xef\xbb\xbf" + text + b"\r\n\r\n")
        path.rename(path.with_suffix(path.suffix.upper()))
        for stray in (f"._{path.name}", ".DS_Store", "Thumbs.db", f"__MACOSX/{path.name}"):
            put(path.parent / stray, "\0\5\26\7")
    dataset = load_dataset(messy)
    assert objects(dataset) == objects(load_dataset(tmp_path / "clean"))
    assert not dataset.problems


@pytest.mark.parametrize("write", WRITERS)
def test_the_current_folder_is_a_dataset_too(tmp_path, monkeypatch, write):
    write(tmp_path, PHOTOS)
    monkeypatch.chdir(tmp_path)
    assert objects(load_dataset(tmp_path.relative_to(tmp_path))) == objects(load_dataset(tmp_path))
