"""A TIFF's samples, frames and facts are those that GDAL or tifffile gives."""

import struct

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from rcnn_deploy import load_image
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.pictures.opening import open_picture, open_pictures
from rcnn_deploy.core.pictures.tiff import pages
from tests.core.pictures.files import TRANSFORM, by_gdal, by_tifffile, random_samples
from tests.core.test_images import STORED

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 16}


def as_gdal_reads(path):
    with rasterio.open(path) as file:
        return file.read().transpose(1, 2, 0)


def assert_windows_equal(picture, expected):
    random = np.random.default_rng(0)
    np.testing.assert_array_equal(picture.read(), expected, strict=True)
    for _ in range(6):
        (x1, x2), (y1, y2) = np.sort(random.integers(0, 100, (2, 2))).tolist()
        channels = random.integers(expected.shape[2], size=3).tolist()
        part = picture.read((x1, y1, x2, y2), channels)
        np.testing.assert_array_equal(part, expected[y1:y2, x1:x2, channels])


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_any_window_of_any_layout_is_what_was_written(tmp_path, by_window, dtype, interleave):
    samples = random_samples((70, 90, 5), dtype)
    predictor = 3 if dtype[0] == "f" else 2
    for number, profile in enumerate(
        [
            {},
            TILED,
            {"endianness": "big", "bigtiff": "yes", "blockysize": 7},
            {"compress": "lzw", "predictor": predictor},
            {"compress": "deflate", "endianness": "big", **TILED},
            {"compress": "zstd", "predictor": predictor, **TILED},
            {"compress": "packbits"},
        ]
    ):
        path = by_gdal(tmp_path / f"{number}.tif", samples, interleave=interleave, **profile)
        assert_windows_equal(open_picture(path), samples)


@pytest.mark.parametrize(
    ("dtype", "bands", "profile"),
    [
        ("u1", 3, {"compress": "jpeg"}),
        ("u1", 1, {"compress": "jpeg", **TILED}),
        ("u1", 3, {"compress": "webp", "webp_lossless": True, **TILED}),
        ("u2", 3, {"nbits": 15}),
        ("f4", 1, {"nbits": 16}),
        ("f4", 2, {"compress": "lerc", **TILED}),
        ("u2", 3, {"compress": "lzma"}),
        ("u2", 3, {"driver": "COG", "blocksize": 32}),
    ],
)
def test_other_codecs_give_what_gdal_gives(tmp_path, by_window, dtype, bands, profile):
    path = by_gdal(tmp_path / "a.tif", random_samples((70, 90, bands), dtype), **profile)
    (picture,) = open_pictures(path)
    # The two builds of libjpeg may round differently.
    slack = 2 * (profile.get("compress") == "jpeg")
    np.testing.assert_allclose(picture.read(), as_gdal_reads(path), atol=slack)
    np.testing.assert_array_equal(picture.read((30, 9, 70, 40)), picture.read()[9:40, 30:70])


def test_subsampled_jpeg_tiles_give_what_pillow_gives(tmp_path, by_window):
    """GDAL's own libjpeg enlarges the colour planes in another way."""
    profile = {"compress": "jpeg", "photometric": "ycbcr", **TILED}
    path = by_gdal(tmp_path / "a.tif", random_samples((70, 90, 3), "u1"), **profile)
    with Image.open(path) as image:
        assert_windows_equal(open_picture(path), np.asarray(image.convert("RGB")))


def test_the_strips_under_a_row_of_windows_are_decoded_once(tmp_path, by_window, monkeypatch):
    decoded, decode = [], pages.Page._decode
    monkeypatch.setattr(pages.Page, "_decode", lambda *a: decoded.append(a[1]) or decode(*a))
    monkeypatch.setattr("rcnn_deploy.core.pictures.tiff.file.CACHE_BYTES", 100)
    profile = {"compress": "deflate", "blockysize": 2, "interleave": "band"}
    picture = open_picture(by_gdal(tmp_path / "a.tif", random_samples((90, 300, 3)), **profile))
    for left in range(0, 300, 30):
        picture.read((left, 10, left + 30, 40))
    assert len(decoded) == 15 * 3


def test_complex_samples_count_as_their_magnitude(tmp_path):
    path = by_gdal(tmp_path / "radar.tif", np.full((4, 6), 3 + 4j, np.complex64))
    assert (open_picture(path).read() == 5).all()


def test_a_turned_picture_is_upright_in_every_window(tmp_path, by_window):
    upright = random_samples((70, 90, 3))
    for orientation, store in STORED.items():
        tag = [(274, "H", 1, orientation)]
        path = by_tifffile(tmp_path / "a.tif", store(upright), tile=(32, 16), extratags=tag)
        assert_windows_equal(open_picture(path), upright)


def test_the_real_files_are_read_as_their_own_libraries_read_them(shared):
    paths = [*shared.glob("data/formats/tiff/*.tif"), *shared.glob("data/aerial/*.tif")]
    assert len(paths) >= 9
    for path in paths:
        (picture,) = open_pictures(path)
        is_ome = ".ome." in path.name
        expected = tifffile.imread(path).transpose(1, 2, 0) if is_ome else as_gdal_reads(path)
        np.testing.assert_array_equal(picture.read(), expected, strict=True)
        assert load_image(path).shape == (*picture.size, 3)
        if not is_ome:
            with rasterio.open(path) as file:
                has_data, transform = file.dataset_mask() > 0, file.transform
            np.testing.assert_array_equal(picture.has_data(picture.read()), has_data)
            place = picture.georeference
            assert place.transform == transform[:6] if place else transform.is_identity


@pytest.mark.parametrize(
    ("axes", "shape", "options"),
    [
        ("TZCYX", (2, 3, 4), {"imagej": True}),
        ("TZCYX", (2, 3, 2), {"imagej": True, "truncate": True}),
        ("TCYX", (3, 3), {"imagej": True, "compression": "zlib"}),
        ("CTYX", (2, 3), {"ome": True}),
        ("ZCTYX", (2, 5, 3), {"ome": True, "tile": (16, 16), "bigtiff": True}),
        ("CYX", (3,), {}),
        ("CYX", (4,), {}),
        ("TYX", (3,), {}),
        ("ZYX", (4,), {}),
        ("ZYX", (5,), {"volumetric": True, "tile": (2, 16, 16), "compression": "zlib"}),
        ("TCYX", (2, 5), {}),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_time_and_depth_are_frames_and_the_rest_channels(tmp_path, axes, shape, options):
    stack = random_samples((*shape, 40, 50))
    pictures = open_pictures(by_tifffile(tmp_path / "a.tif", stack, axes, **options))
    last = np.moveaxis(stack, axes.index("C"), -1) if "C" in axes else stack[..., None]
    expected = last.reshape(-1, 40, 50, last.shape[-1])
    np.testing.assert_array_equal([picture.read() for picture in pictures], expected)
    assert pictures[0].frames == len(expected)


@pytest.mark.parametrize("axes", ["YXC", None])
@pytest.mark.parametrize("count", [2, 5])
def test_an_array_that_was_saved_with_its_channels_last_is_one_picture(tmp_path, axes, count):
    samples = random_samples((40, 50, count))
    (picture,) = open_pictures(by_tifffile(tmp_path / "a.tif", samples, axes))
    np.testing.assert_array_equal(picture.read(), samples)


def test_unnamed_pages_are_frames_until_a_later_one_is_chosen_as_a_channel(tmp_path):
    stack = random_samples((5, 40, 50), "u1")
    path = by_tifffile(tmp_path / "a.tif", stack)
    assert len(open_pictures(path)) == len(open_pictures(path, (1,))) == 5
    np.testing.assert_array_equal(load_image(path, 4), load_image(stack[3]))


def test_pages_of_other_sizes_are_frames_but_reduced_copies_are_not(tmp_path):
    first, second = random_samples((64, 64), "u1"), random_samples((30, 50, 3), "u1")
    Image.fromarray(first).save(
        tmp_path / "scan.tif", save_all=True, append_images=[Image.fromarray(second)]
    )
    assert [picture.size for picture in open_pictures(tmp_path / "scan.tif")] == [
        (64, 64),
        (30, 50),
    ]
    with tifffile.TiffWriter(tmp_path / "slide.ome.tif") as file:
        file.write(first, subifds=1, tile=(16, 16))
        file.write(first[::2, ::2], subfiletype=1, tile=(16, 16))
    assert len(open_pictures(tmp_path / "slide.ome.tif")) == 1
    with rasterio.open(by_gdal(tmp_path / "map.tif", first), "r+") as file:
        file.build_overviews([2, 5])
    assert len(open_pictures(tmp_path / "map.tif")) == 1


def test_names_and_pixel_sizes_are_read(tmp_path):
    stack, names = random_samples((2, 20, 30)), ["DAPI", "γH2AX"]
    facts = {"Channel": {"Name": names}, "PhysicalSizeX": 0.65, "PhysicalSizeY": 0.5}
    ome = open_picture(by_tifffile(tmp_path / "a.ome.tif", stack, "CYX", facts))
    facts, options = {"Labels": names, "unit": "micron"}, {"imagej": True, "resolution": (4, 2)}
    imagej = open_picture(by_tifffile(tmp_path / "b.tif", stack, "CYX", facts, **options))
    gdal = open_picture(by_gdal(tmp_path / "c.tif", stack.transpose(1, 2, 0), names=names))
    assert ome.channel_names == imagej.channel_names == gdal.channel_names == tuple(names)
    assert (ome.pixel_size, imagej.pixel_size) == ((0.65, 0.5, "µm"), (0.25, 0.5, "µm"))
    assert gdal.pixel_size is ome.georeference is None
    for place in (gdal.georeference, open_picture((tmp_path / "c.tif").read_bytes()).georeference):
        assert place.transform == TRANSFORM and rasterio.CRS.from_wkt(place.crs) == "EPSG:32633"
    for resolution, unit, size in ((20_000, "centimeter", (0.5, 0.5, "µm")), (300, "inch", None)):
        options = {"resolution": (resolution, resolution), "resolutionunit": unit}
        assert open_picture(by_tifffile(tmp_path / "d.tif", stack[0], **options)).pixel_size == size


@pytest.mark.parametrize("kind", ["value", "sparse", "nan", "alpha", "mask"])
def test_every_way_to_mark_no_data_is_understood(tmp_path, kind):
    samples, valid = random_samples((64, 96, 3), "f4"), np.ones((64, 96), bool)
    valid[:32] = False
    samples[:32] = np.nan if kind == "nan" else -9999
    profile = {
        "value": {"nodata": -9999},
        "sparse": {"nodata": -9999, "sparse_ok": True, "compress": "deflate", **TILED},
        "mask": {"mask": valid, **TILED},
        "alpha": {"photometric": "rgb", "alpha": "yes"},
    }.get(kind, {})
    if kind == "alpha":
        samples = np.dstack([samples, valid * np.float32(255)])
    picture = open_picture(by_gdal(tmp_path / "a.tif", samples, **profile))
    np.testing.assert_array_equal(picture.has_data(picture.read()), valid)
    assert picture.frames == 1 and picture.may_lack_data


def test_without_imagecodecs_pillow_decodes_what_it_can_and_the_rest_names_the_extra(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(pages, "find_spec", lambda name: None)
    monkeypatch.delattr(pages.Page, "_decode")
    for dtype, shape in (("u1", (20, 30, 3)), ("u2", (20, 30, 1)), ("u2", (20, 30, 3))):
        samples = random_samples(shape, dtype)
        path = by_tifffile(tmp_path / "a.tif", samples.squeeze(), compression="lzw")
        np.testing.assert_array_equal(open_picture(path).read(), samples, strict=True)
    stack = random_samples((5, 20, 30))
    path = by_tifffile(tmp_path / "stack.tif", stack, "TYX", compression="lzw")
    np.testing.assert_array_equal([p.read()[..., 0] for p in open_pictures(path)], stack)
    for bands in (3, 5):
        samples = random_samples((20, 30, bands))
        path = by_gdal(tmp_path / "b.tif", samples, compress="lzw", interleave="band")
        with pytest.raises(InputError, match=r"b\.tif is a TIFF that needs .*\[tiff\]"):
            open_picture(path).read()
    for dtype in ("i2", "i4", "f4"):
        by_tifffile(path, random_samples((20, 30), dtype), compression="lzw", byteorder=">")
        with pytest.raises(InputError, match=r"needs .*\[tiff\]"):
            open_picture(path).read()


def test_only_the_tiles_under_a_window_are_decoded(tmp_path, by_window, monkeypatch):
    decoded, decode = [], pages.Page._decode
    monkeypatch.setattr(pages.Page, "_decode", lambda *a: decoded.append(a[1]) or decode(*a))
    monkeypatch.setattr("rcnn_deploy.core.pictures.tiff.file.CACHE_BYTES", 4 * 32 * 16 * 2)
    samples = random_samples((160, 320, 2))
    picture = open_picture(by_gdal(tmp_path / "a.tif", samples, interleave="band", **TILED))
    for window in [(30, 10, 40, 20), (31, 11, 39, 19), (0, 100, 10, 110), (0, 0, 5, 5)]:
        picture.read(window, [1])
    assert decoded == [100, 101, 110, 111, 160, 100]


def test_a_stack_that_was_cut_short_does_not_pass_for_a_shorter_one(tmp_path):
    stack = random_samples((6, 40, 50))
    for options in ({"imagej": True}, {"ome": True}, {}, {"compression": "zlib"}):
        content = by_tifffile(tmp_path / "a.tif", stack, "TYX", **options).read_bytes()
        with pytest.raises(InputError, match=r"damaged|can't be decoded"):
            [picture.read() for picture in open_pictures(content[: len(content) // 2])]
    with pytest.raises(InputError, match=r"damaged|can't be decoded"):
        open_picture(b"II*\0" + struct.pack("<I", 8))
