"""TIFFs in the forms that ImageJ and Bio-Formats write."""

import numpy as np
import pytest
import tifffile

from rcnn_deploy import Detections, load_image
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.pictures.opening import open_picture, open_pictures
from rcnn_deploy.core.progress import warn_once
from tests.core.pictures.files import by_tifffile, random_samples

STACK = random_samples((4, 20, 30))


def everything(size=(20, 30)):
    rle = [RleMask.from_mask(np.ones(size, bool)).coco()]
    return Detections.from_labels([[0, 0, *size[::-1]]], [0], ["cell"], size, rle)


@pytest.mark.parametrize("order", ["XYCZT", "XYZCT"])
@pytest.mark.parametrize("run", [1, 4])
def test_one_file_of_a_dataset_keeps_its_channels_apart_from_its_slices(tmp_path, order, run):
    """Each time point is a file of two slices in two channels. run: the planes of one TiffData."""
    places = [dict(zip(order[2:4], (i % 2, i // 2), strict=True)) for i in range(4)]
    planes = "".join(
        f'<TiffData FirstC="{places[i]["C"]}" FirstZ="{places[i]["Z"]}" FirstT="{t}" IFD="{i}" '
        f'PlaneCount="{run}"><UUID FileName="t{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(3)
        for i in range(0, 4, run)
    )
    text = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        f'UUID="urn:uuid:1"><Image><Pixels DimensionOrder="{order}" Type="uint16" SizeX="30" '
        'SizeY="20" SizeC="2" SizeZ="2" SizeT="3" PhysicalSizeX="0.3"><Channel Name="DAPI"/>'
        f'<Channel Name="GFP"/>{planes}</Pixels></Image></OME>'
    )
    options = {"description": text, "metadata": None, "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "t1.ome.tif", STACK, **options)
    pictures = open_pictures(tmp_path / "t1.ome.tif")
    assert [(p.channel_names, p.pixel_size.x) for p in pictures] == [(("DAPI", "GFP"), 0.3)] * 2
    for page, place in zip(STACK, places, strict=True):
        np.testing.assert_array_equal(pictures[place["Z"]].read()[..., place["C"]], page)


def test_a_slides_label_and_macro_images_are_not_frames(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for name, size in (("label", 9), ("20x", 0.3), ("40x", 0.15), ("macro image", 20)):
            file.write(STACK[0], metadata={"Name": name, "PhysicalSizeX": size})
    assert [picture.pixel_size.x for picture in open_pictures(tmp_path / "a.ome.tif")] == [
        0.3,
        0.15,
    ]


def test_imagejs_lookup_table_is_not_measured_and_is_not_a_channel(tmp_path):
    samples, blue = random_samples((20, 30), "u1"), np.zeros((3, 256), np.uint16)
    blue[2] = np.arange(256) << 8
    path = by_tifffile(tmp_path / "a.tif", samples, imagej=True, colormap=blue)
    np.testing.assert_array_equal(load_image(path), np.dstack([0 * samples] * 2 + [samples]))
    np.testing.assert_array_equal(load_image(path, channels=1), np.dstack([samples] * 3))
    (row,) = everything().to_records(path)
    assert row["mean_1"] == pytest.approx(samples.mean()) and "mean_2" not in row


def test_a_turned_pictures_pixels_turn_with_it(tmp_path):
    options = {"imagej": True, "resolution": (2, 4), "extratags": [(274, "H", 1, 6, True)]}
    path = by_tifffile(tmp_path / "a.tif", STACK[0], "YX", {"unit": "um"}, **options)
    assert open_picture(path).pixel_size == (0.25, 0.5, "µm")


def test_crops_come_from_the_frame_that_the_objects_were_found_in(tmp_path):
    path, found = by_tifffile(tmp_path / "a.tif", STACK, "TYX", imagej=True), everything()
    found.frame = 2
    np.testing.assert_array_equal(found.crops(path)[0], load_image(STACK[2]))


def test_a_long_stack_does_not_pass_for_channels_in_silence(tmp_path, caplog):
    warn_once.cache_clear()
    for count in (5, 40):
        assert not caplog.text
        path = by_tifffile(tmp_path / "a.tif", random_samples((count, 20, 30)))
        assert len(open_pictures(path, (2,))) == 1
    assert "40 pages are taken for channels" in caplog.text
