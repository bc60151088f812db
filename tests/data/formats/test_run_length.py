import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset
from tests.data.native_writers import encoded_pixels
from tests.data.writers import noted, objects, put, put_image

RUNS, BOX = "34 3 66 3", (1, 1, 3, 4)


def load(folder, text, size=(32, 48), orientation=1, **options):
    put_image(folder / "images/a.jpg", *size, orientation)
    put(folder / "labels.csv", text)
    return load_dataset(folder, ReadOptions(**options))


def block(size, order):
    mask = np.zeros(size, bool)
    mask[2:12, 20:29] = True
    return encoded_pixels(mask, order)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("ImageId,EncodedPixels\na.jpg,{}", "object"),
        ("ImageId,ClassId,EncodedPixels\na.jpg,3,{}\na.jpg,4,", "3"),
        ("ImageId_ClassId,EncodedPixels\na.jpg_1,\na.jpg_2,{}", "2"),
        ("Image_Label,EncodedPixels\na.jpg_Fish,{}", "Fish"),
        (",ImageId, EncodedPixels\n0,a, {}\n1,a, -1\n2,a,NaN", "object"),
        ('Ships;\n\n"image id";"encoded_pixels"\n;\n"a.jpg";"{}";\n', "object"),
        ("ImageId\tEncodedPixels\ra.jpg\t{}\r", "object"),
    ],
)
def test_runs_count_from_one_down_the_columns_under_any_usual_header(tmp_path, text, name):
    assert objects(load(tmp_path, text.format(RUNS))) == [(name, BOX)]


def test_an_empty_row_is_a_background_image_and_a_submission_is_no_label(tmp_path):
    for name in ("train_v2/b.jpg", "test_v2/c.jpg"):
        put_image(tmp_path / name)
    put(tmp_path / "sample_submission_v2.csv", "ImageId,EncodedPixels\nc.jpg,1 2\n")
    dataset = load(tmp_path, f"ImageId,EncodedPixels\na.jpg,{RUNS}\nb.jpg,\n")
    assert [len(sample.instances) for sample in dataset.samples] == [1, 0]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("heading", ["EncodedPixels", "annotation", "rle_mask"])
def test_an_oblong_image_shows_which_way_the_runs_go(tmp_path, heading, order):
    dataset = load(tmp_path, f"id,{heading}\na,{block((32, 48), order)}")
    assert objects(dataset) == [("object", (20, 2, 29, 12))]


def test_for_a_square_image_the_heading_decides_or_reading_stops(tmp_path):
    size = (32, 32)
    for heading, order in (("EncodedPixels", "F"), ("annotation", "C")):
        dataset = load(tmp_path, f"id,{heading}\na,{block(size, order)}", size)
        assert objects(dataset) == [("object", (20, 2, 29, 12))]
    with pytest.raises(InputError, match="which way its runs go"):
        load(tmp_path, f"id,rle\na,{block(size, 'F')}", size)


@pytest.mark.parametrize(("size", "order"), [((32, 32), "F"), ((32, 48), "F"), ((32, 48), "C")])
def test_starts_that_count_from_the_run_before(tmp_path, size, order):
    edges = np.array(block(size, order).split(), int).reshape(-1, 2).cumsum(axis=1).ravel() - 1
    gaps = " ".join(map(str, np.diff(edges, prepend=0)))
    dataset = load(tmp_path, f"ImageId, EncodedPixels\na, {gaps}\na, 0 3", size)
    corner = (0, 0, 1, 3) if order == "F" else (0, 0, 3, 1)
    assert objects(dataset) == [("object", (20, 2, 29, 12)), ("object", corner)]
    assert noted(dataset, "from the end of the last") == 1


def test_a_stated_size_fits_the_runs_to_a_resized_copy(tmp_path):
    text = f"ImageId,EncodedPixels,Height,Width\na,{block((32, 48), 'F')},32,48"
    dataset = load(tmp_path, text, (64, 96))
    assert objects(dataset) == [("object", (40, 4, 58, 24))] and noted(dataset, "scaled")


def test_a_turned_photo_needs_its_frame_stated(tmp_path):
    text = f"ImageId,EncodedPixels\na,{RUNS}"
    with pytest.raises(InputError, match="--label-frame stored or upright"):
        load(tmp_path, text, orientation=6)
    stored = load(tmp_path, text, orientation=6, label_frame="stored")
    upright = load(tmp_path, text, (48, 32), orientation=6, label_frame="upright")
    assert objects(stored) == [("object", (28, 1, 31, 3))] and objects(upright) == [("object", BOX)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,1 2 3", "pairs of whole numbers"),
        ("a,1.5 2", "pairs of whole numbers"),
        ("a,0 2", "before pixel 1"),
        ("a,900 4 28 4", "out of order"),
        ("a,1536 2", "past the end of its 48x32 image"),
        ("a,1,2", "3 cells, under 2 headings"),
        (",1 2", "image is missing"),
    ],
)
def test_bad_runs_are_refused_with_their_row(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"labels.csv, row 3.*{cause}"):
        load(tmp_path, f"ImageId,EncodedPixels\na,{RUNS}\n{row}\n")


def test_missing_images_are_reported_as_in_other_formats(tmp_path):
    text = f"ImageId,EncodedPixels\na,{RUNS}\ngone,{RUNS}"
    with pytest.raises(InputError, match=r"1 of the 2 images.*gone"):
        load(tmp_path, text)
    assert objects(load(tmp_path, text, skip_missing=True)) == [("object", BOX)]


@pytest.mark.parametrize("text", ["ImageId,EncodedPixels\n", f"ImageId,Runs\na,{RUNS}"])
def test_a_table_without_runs_is_named_with_the_headings_it_needs(tmp_path, text):
    with pytest.raises(InputError, match=r"labels\.csv.*ImageId and EncodedPixels"):
        load(tmp_path, text)
