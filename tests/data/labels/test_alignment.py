import numpy as np
import pytest
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import load_image
from rcnn_deploy.data.loading import ReadOptions, load_dataset
from tests.data import writers
from tests.data.writers import Photo, mask_of, noted, objects, pixels, put, put_image

CORNERS = [(3, 5), (15, 5), (15, 12), (3, 12)]
BOX = (3, 5, 15, 12)


def labelled(folder, write=writers.coco, stated=(32, 48), points=CORNERS, **image):
    write(folder, [Photo("a", *stated, [("cat", points)])])
    put_image(next(folder.rglob("a.jpg")), **image)
    return folder


@pytest.mark.parametrize("write", [writers.coco, writers.coco_rle_text, writers.yolo, writers.via1])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_on_stored_pixels_land_on_the_object(tmp_path, write, orientation):
    write(tmp_path, [Photo("a", 32, 48, [("cat", CORNERS)])])
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = next(tmp_path.rglob("a.jpg"))
    Image.fromarray(pixels(CORNERS, 32, 48)).convert("L").save(path, "PNG", exif=exif)
    (sample,) = load_dataset(tmp_path, ReadOptions(label_frame="stored")).samples
    assert np.array_equal(mask_of(sample.instances[0], sample), load_image(path)[..., 0] > 0)


def test_the_stated_size_tells_which_way_up_the_labels_are(tmp_path):
    stored = load_dataset(labelled(tmp_path / "s", orientation=6))
    assert objects(stored) == [("cat", (20, 3, 27, 15))] and noted(stored, "turned upright")
    upright = load_dataset(labelled(tmp_path / "u", stated=(48, 32), orientation=6))
    assert objects(upright) == [("cat", BOX)] and not upright.problems


def test_labels_that_fit_only_upright_outweigh_the_stated_size(tmp_path):
    low = [(x, y + 30) for x, y in CORNERS]
    dataset = load_dataset(labelled(tmp_path, points=low, orientation=6))
    assert objects(dataset) == [("cat", (3, 35, 15, 42))]


def test_without_a_stated_size_the_coordinates_tell_or_a_note_does(tmp_path):
    right = [(x + 30, y) for x, y in CORNERS]
    told = load_dataset(labelled(tmp_path / "t", writers.via1, points=right, orientation=6))
    assert objects(told) == [("cat", (20, 33, 27, 45))]
    assumed = load_dataset(labelled(tmp_path / "a", writers.via1, orientation=6))
    assert objects(assumed) == [("cat", BOX)] and noted(assumed, "--label-frame stored")


def test_quarter_turned_images_decide_for_the_upside_down_ones(tmp_path):
    writers.coco(tmp_path, [Photo(stem, 32, 48, [("cat", CORNERS)]) for stem in "ab"])
    put_image(tmp_path / "images/a.jpg", orientation=6)
    put_image(tmp_path / "images/b.jpg", orientation=3)
    assert objects(load_dataset(tmp_path))[1] == ("cat", (33, 20, 45, 27))


@pytest.mark.parametrize("write", [writers.coco, writers.coco_rle_list, writers.labelme])
def test_an_image_resized_in_proportion_scales_its_labels(tmp_path, write):
    dataset = load_dataset(labelled(tmp_path, write, height=64, width=96))
    assert objects(dataset) == [("cat", (6, 10, 30, 24))] and noted(dataset, "scaled")


@pytest.mark.parametrize(
    ("size", "stretched"), [((64, 48), (3, 10, 15, 24)), ((48, 32), (2, 7.5, 10, 18))]
)
def test_any_other_size_stops_until_an_option_settles_it(tmp_path, size, stretched):
    labelled(tmp_path, height=size[0], width=size[1])
    with pytest.raises(InputError, match=r"a\.jpg is .* as 48x32. Pass --label-frame"):
        load_dataset(tmp_path)
    resized = load_dataset(tmp_path, ReadOptions(label_frame="resized"))
    assert objects(resized)[0][1] == pytest.approx(stretched)
    assert objects(load_dataset(tmp_path, ReadOptions(label_frame="upright"))) == [("cat", BOX)]


def test_labels_beyond_a_stated_size_are_not_scaled_on_trust(tmp_path):
    with pytest.raises(InputError, match="--label-frame"):
        load_dataset(labelled(tmp_path, stated=(8, 12)))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("zoom", [1, 2])
def test_label_studio_draws_upright_whatever_size_it_states(tmp_path, orientation, masks, zoom):
    stretched = masks and orientation > 4
    points = [(x * 48 / 32, y * 32 / 48) for x, y in CORNERS] if stretched else CORNERS
    document = writers.coco_document([Photo("a", 32, 48, [("cat", points)])], masks)
    put(tmp_path / "result.json", document | {"info": {"contributor": "Label Studio"}})
    put_image(tmp_path / "a.jpg", 32 * zoom, 48 * zoom, orientation)
    assert objects(load_dataset(tmp_path)) == [("cat", pytest.approx(np.multiply(BOX, zoom)))]
