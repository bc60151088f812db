import os
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import load_dataset, load_every_split
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.photo_search import find_photos
from tests.data.writers import noted

LABELS = np.zeros((60, 80), np.uint16)
LABELS[10:30, 10:30], LABELS[10:30, 30:45], LABELS[40:55, 50:70] = 1, 2, 300
AREAS = [400, 300, 300]
SQUARE = [(10, 10), (30, 10), (30, 30), (10, 30)]


def save(path, pixels=None):
    if pixels is None:
        pixels = np.random.default_rng(0).integers(100, 4000, LABELS.shape, np.uint16)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels, compression="zlib", photometric="minisblack")
    else:
        Image.fromarray(pixels).save(path)
    return path


def areas(folder, **options):
    samples = load_dataset(folder, ReadOptions(**options)).samples
    return {sample.path.name: sample.objects.area.tolist() for sample in samples}


@pytest.mark.parametrize(
    ("photo", "labels"),
    [
        ("000_img.tif", "000_masks.tif"),
        ("wells_000_phase.png", "wells_000_masks.png"),
        ("a.tif", "a_masks.png"),
        ("a.tif", "a_cp_masks.png"),
        ("a.tif", "masks/a_cp_masks.tif"),
        ("images/a_img.tif", "masks/a_masks.tif"),
    ],
)
def test_cellposes_layouts(tmp_path, photo, labels):
    image = save(tmp_path / photo)
    save(tmp_path / labels, LABELS)
    save(image.with_name(f"{image.stem}_flows.tif"), np.ones((4, 60, 80), np.float32))
    save(image.with_name(f"{image.stem}_outlines_cp_masks.png"))
    assert areas(tmp_path) == {image.name: AREAS}
    assert not load_dataset(tmp_path).problems
    assert find_photos(tmp_path) == [image]


def test_what_cellpose_predicted_gives_way_to_what_was_corrected(tmp_path):
    save(tmp_path / "a.tif")
    save(tmp_path / "a_cp_masks.png", LABELS)
    np.save(tmp_path / "a_seg.npy", {"masks": LABELS * (LABELS < 3)})
    assert areas(tmp_path) == {"a.tif": AREAS[:2]}
    assert areas(tmp_path, data_format="masks") == {"a.tif": AREAS}
    save(tmp_path / "a_masks.tif", LABELS * (LABELS < 2))
    assert areas(tmp_path) == {"a.tif": AREAS[:1]}
    assert noted(load_dataset(tmp_path), "--data-format cellpose") == 1


def test_cellposes_endings_mean_nothing_without_its_masks(tmp_path):
    photos = [save(tmp_path / name) for name in ("lava.png", "lava_flows.png")]
    assert find_photos(tmp_path) == photos


def test_masks_that_two_photos_could_own(tmp_path):
    for name in ("a_dapi.tif", "a_gfp.tif"):
        save(tmp_path / name)
    save(tmp_path / "a_masks.tif", LABELS)
    with pytest.raises(InputError, match="Merge the channels"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i2", "i4", "u4", "i8", "f4", "f8"])
def test_stardists_layout_with_any_type_of_label(tmp_path, dtype):
    for split in ("train", "test"):
        save(tmp_path / split / "images/a.tif")
        save(tmp_path / split / "masks/a.tif", LABELS.astype(dtype))
    _, splits = load_every_split(tmp_path, ReadOptions())
    assert {name: s.objects.area.tolist() for name, (s,) in splits.items()} == dict.fromkeys(
        ("train", "test"), AREAS
    )
    assert len(find_photos(tmp_path)) == 2


def test_stardists_negative_labels_are_ignored_regions(tmp_path):
    save(tmp_path / "images/a.tif")
    save(tmp_path / "masks/a.tif", np.where(LABELS == 300, -1, LABELS.astype(np.int32)))
    assert load_dataset(tmp_path).samples[0].objects.crowd.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.stack([LABELS] * 5), "several planes"), (LABELS / 7, "not whole numbers")],
)
def test_label_images_that_are_not_one_plane_of_numbers(tmp_path, labels, message):
    save(tmp_path / "images/a.tif")
    save(tmp_path / "masks/a.tif", labels)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)


@pytest.mark.parametrize("masks", [LABELS, np.asfortranarray(LABELS, ">i4"), LABELS[None]])
def test_cellposes_own_file(tmp_path, masks):
    save(tmp_path / "a.tif")
    others = {
        "flows": [np.ones((2, 60, 80), "f4"), []],
        "diameter": np.float64(3),
        "name": tmp_path,
    }
    np.save(tmp_path / "a_seg.npy", {"outlines": LABELS * 0, "masks": masks} | others)
    np.save(tmp_path / "other.npy", np.ones(3))
    (tmp_path / "classes.txt").write_text("cell")
    dataset = load_dataset(tmp_path)
    assert np.array_equal(dataset.samples[0].objects.mask, LABELS == [[[1]], [[2]], [[300]]])
    assert dataset.class_names == ("cell",) and not dataset.problems


def test_nothing_in_cellposes_pickle_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save(tmp_path / "a.tif")
    for content in ({"masks": LABELS, "x": MakesAFolder()}, LABELS, {"masks": [1]}, {}):
        np.save(tmp_path / "a_seg.npy", content)
        with pytest.raises(InputError, match="Save masks as PNG"):
            load_dataset(tmp_path)
    assert not (tmp_path / "ran").exists()


def roi(points=SQUARE, name="a", **fields):
    made = ImagejRoi.frompoints(points, name=name)
    for key, value in fields.items():
        setattr(made, key, value)
    return made


def plain(kind, name, **fields):
    return ImagejRoi(roitype=kind, name=name, left=40, top=20, right=70, bottom=40, **fields)


def test_every_kind_of_roi(tmp_path):
    def path(points):
        return [n for i, point in enumerate(points) for n in (min(i, 1), *point)] + [4]

    ring = np.array(path(SQUARE) + path([(15, 15), (25, 15), (25, 25), (15, 25)]), np.float32)
    rois = [
        roi(name="traced", roitype=ROI_TYPE.TRACED),
        roi(np.add(SQUARE, 0.25), "subpixel"),
        plain(ROI_TYPE.RECT, "rectangle"),
        plain(ROI_TYPE.OVAL, "oval"),
        plain(ROI_TYPE.RECT, "ring", multi_coordinates=ring, shape_roi_size=len(ring)),
        roi(name="points", roitype=ROI_TYPE.POINT),
        plain(ROI_TYPE.LINE, "line"),
    ]
    save(tmp_path / "a.tif")
    roiwrite(tmp_path / "a.zip", rois)
    dataset = load_dataset(tmp_path)
    objects = dataset.samples[0].objects
    assert objects.area == pytest.approx([400, 400, 600, np.pi * 150, 300], rel=0.015)
    assert np.array_equal(objects.mask[0], LABELS == 1)
    assert objects.xyxy[1].tolist() == [10.25, 10.25, 30.25, 30.25]
    assert noted(dataset, "Points and lines") == 2


@pytest.mark.parametrize(
    "name",
    [
        *("a 1.zip", "a 1_rois.zip", "a 1-RoiSet.zip", "RoiSet_a 1.zip", "a 1.tif.zip"),
        *("RoiSet.zip", "rois/a 1.zip", "a 1.roi", "RoiSet/0020-0020.roi", "a 1/0020-0020.roi"),
    ],
)
def test_how_a_set_names_its_image(tmp_path, name):
    save(tmp_path / "a 1.tif")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    roiwrite(tmp_path / name, [roi()] if name.endswith("zip") else roi())
    assert areas(tmp_path) == {"a 1.tif": [400]}


def test_a_set_that_could_be_either_images(tmp_path):
    save(tmp_path / "a.tif")
    save(tmp_path / "b.tif")
    roiwrite(tmp_path / "RoiSet.zip", [roi()])
    with pytest.raises(InputError, match=r"could belong to a\.tif or b\.tif"):
        load_dataset(tmp_path)


def test_groups_are_classes(tmp_path):
    save(tmp_path / "a.tif")
    roiwrite(tmp_path / "a.zip", [roi(group=2), roi(np.add(SQUARE, 25), "b", group=1)])
    assert load_dataset(tmp_path).samples[0].objects.class_name.tolist() == ["2", "1"]
    (tmp_path / "classes.txt").write_text("live\ndead\n")
    assert load_dataset(tmp_path).samples[0].objects.class_name.tolist() == ["dead", "live"]


def test_rois_on_several_frames(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.stack([LABELS] * 2), imagej=True, metadata={"axes": "TYX"}
    )
    roiwrite(tmp_path / "a.zip", [roi(position=1), roi(name="b", position=2)])
    with pytest.raises(InputError, match="several"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"Iout", "ROI Manager"), (roi().tobytes()[:70], "ROI Manager"), (bytes(2**26 + 1), "limit")],
    ids=["header", "points", "huge"],
)
def test_a_damaged_or_oversized_set(tmp_path, content, message):
    save(tmp_path / "a.tif")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("1.roi", content)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)


def test_imagejs_mask_with_an_inverting_lookup_table_is_read_as_stored(tmp_path):
    save(tmp_path / "a.tif")
    mask = np.isin(LABELS, (1, 300)) * np.uint8(255)
    tifffile.imwrite(tmp_path / "a_mask.tif", mask, photometric="miniswhite", imagej=True)
    assert areas(tmp_path) == {"a.tif": [400, 300]}


@pytest.mark.parametrize("photo", ["a.ome.tif", "a_img.ome.tif"])
def test_ome_tif_counts_as_one_suffix(tmp_path, photo):
    save(tmp_path / photo)
    roiwrite(tmp_path / f"{photo.partition('.')[0]}.zip", [ImagejRoi.frompoints(SQUARE)])
    assert areas(tmp_path) == {photo: [400]}
