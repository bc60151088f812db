"""A header can't cost more than its file holds, or send us to another file."""

import sys
import tracemalloc
import zlib
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy import load_image
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.pictures.opening import open_picture, open_pictures
from rcnn_deploy.core.pictures.tiff import pages
from tests.core.pictures.files import TRANSFORM, by_gdal, by_tifffile, random_samples, with_tags

SAMPLES = random_samples((32, 32))


def assert_refused_in_little_memory(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            open_picture(path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "claims", "cause"),
    [
        ({}, {"ImageWidth": 4 * 10**9, "ImageLength": 4 * 10**9}, "limit is 50,000,000,000"),
        ({}, {"ImageWidth": 10**5, "ImageLength": 10**5, "RowsPerStrip": 10**5}, "holds less"),
        ({"tile": (16, 16)}, {"ImageWidth": 10**5, "ImageLength": 10**5}, "holds less"),
        ({"tile": (32, 32)}, {"TileWidth": 2**20, "TileLength": 2**20}, "pieces of"),
        ({"tile": (32, 32)}, {"TileWidth": 2**14, "TileLength": 2**14}, "far larger than"),
        (
            {"compression": "zlib"},
            {"ImageWidth": 10**5, "ImageLength": 10**5, "RowsPerStrip": 10**5},
            "pieces of 20.0 GB",
        ),
        ({"compression": "zlib"}, {"SamplesPerPixel": 60_000}, "60,000 channels"),
        ({}, {"ImageWidth": 0}, "empty"),
    ],
)
def test_an_absurd_header_is_refused(tmp_path, options, claims, cause):
    path = by_tifffile(tmp_path / "a.tif", SAMPLES, metadata=None, **options)
    assert_refused_in_little_memory(with_tags(path, **claims), cause)


@pytest.mark.parametrize(
    ("options", "old", "new"),
    [
        ({"ome": True}, 'SizeT="2"', 'SizeT="900000000"'),
        ({"ome": True}, 'PlaneCount="2"', 'PlaneCount="900000000"'),
        ({"imagej": True}, "=2", "=900000000"),
        ({"imagej": True, "compression": "zlib"}, "frames=2", "frames=900000000"),
    ],
)
def test_an_absurd_number_of_frames_is_refused(tmp_path, options, old, new):
    path = by_tifffile(tmp_path / "a.tif", np.stack([SAMPLES] * 2), "TYX", **options)
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace(old, new))
    assert_refused_in_little_memory(path, "planes|holds less")


def test_without_imagecodecs_a_strip_is_unpacked_only_as_far_as_its_size(tmp_path, monkeypatch):
    sizes = []

    def unpack(content, out=None):  # As tifffile's own does, whatever `out` is.
        sizes.append(len(samples := zlib.decompress(content)))
        return samples

    monkeypatch.setattr(pages, "find_spec", lambda name: None)
    monkeypatch.setattr(
        tifffile.TIFF, "DECOMPRESSORS", {tifffile.COMPRESSION.ADOBE_DEFLATE: unpack}
    )
    strips = iter([zlib.compress(SAMPLES.tobytes() + bytes(10**6))])
    path = by_tifffile(tmp_path / "a.tif", strips, shape=(32, 32), dtype="u2", compression="zlib")
    np.testing.assert_array_equal(open_picture(path).read()[..., 0], SAMPLES)
    assert sizes == [SAMPLES.nbytes]


@pytest.fixture(scope="module")
def opened():
    """The names of the files that Python opens. An audit hook can't be removed, only emptied."""
    names, is_watching = [], True

    def watch(event, arguments):
        if is_watching and event in ("open", "os.listdir", "os.scandir"):
            names.append(str(arguments[0]))

    sys.addaudithook(watch)
    yield names
    is_watching = False


def test_an_ome_file_does_not_lead_to_the_files_that_it_names(tmp_path, opened):
    other = by_tifffile(tmp_path / "private.tif", SAMPLES + 1)
    path = by_tifffile(tmp_path / "a.ome.tif", SAMPLES, "YX")
    link = '<TiffData FirstC="1" IFD="0"><UUID FileName="private.tif">urn:uuid:1</UUID></TiffData>'
    text = tifffile.tiffcomment(path).replace('SizeC="1"', 'SizeC="2"')
    tifffile.tiffcomment(path, text.replace("</Pixels>", f"{link}</Pixels>"))
    assert len(tifffile.imread(path)) == 2 and str(other) in opened
    opened.clear()
    (picture,) = open_pictures(path)
    np.testing.assert_array_equal(picture.read()[..., 0], SAMPLES)
    assert {name for name in opened if name.startswith(str(tmp_path))} == {str(path)}


def test_gdal_reads_no_sidecar_and_no_other_format(tmp_path):
    path = by_gdal(tmp_path / "a.tif", SAMPLES)
    moved = "<PAMDataset><GeoTransform>1, 2, 0, 3, 0, -2</GeoTransform></PAMDataset>"
    (tmp_path / "a.tif.aux.xml").write_text(moved)
    assert open_picture(path).georeference.transform == TRANSFORM
    (tmp_path / "b.tif").write_text(
        '<VRTDataset rasterXSize="32" rasterYSize="32"><VRTRasterBand dataType="UInt16" band="1">'
        f"<SimpleSource><SourceFilename>{path}</SourceFilename></SimpleSource>"
        "</VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(InputError, match="not in a format"):
        open_picture(tmp_path / "b.tif")


@pytest.mark.parametrize("name", ["zip:a.tif", "a!b?c#d.tif", "GTIFF_DIR:1:a.tif"])
def test_a_name_is_only_a_name_to_gdal(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    by_gdal(tmp_path / "plain.tif", SAMPLES).rename(name)
    assert open_picture(name).georeference.transform == TRANSFORM


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    folder, stack = tmp_path_factory.mktemp("tiffs"), random_samples((3, 8, 8))
    paths = [
        by_gdal(folder / "a.tif", stack.T, nodata=0, compress="lzw"),
        by_tifffile(folder / "b.tif", stack, "CYX", imagej=True),
        by_tifffile(folder / "c.ome.tif", stack, "CYX", tile=(16, 16), compression="zlib"),
    ]
    return [path.read_bytes() for path in paths]


@pytest.mark.filterwarnings("ignore")
@given(st.data())
def test_a_damaged_tiff_gives_an_image_or_a_clean_error(contents, data):
    content = bytearray(data.draw(st.sampled_from(contents)))
    content[data.draw(st.integers(0, 400))] ^= data.draw(st.integers(1, 255))
    with suppress(InputError):
        assert load_image(content).shape[2] == 3
