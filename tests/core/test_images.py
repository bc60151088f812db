import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rcnn_deploy.core import images
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import find_images
from rcnn_deploy.core.images import image_size, load_image, save_image
from rcnn_deploy.core.pictures import photos

RGB = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
GREY = np.repeat(RGB[..., :1], 3, axis=2)
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, axis=2)

# What a camera stores so that a viewer obeying each EXIF orientation shows `upright`.
STORED = {
    1: lambda upright: upright,
    2: lambda upright: upright[:, ::-1],
    3: lambda upright: upright[::-1, ::-1],
    4: lambda upright: upright[::-1],
    5: lambda upright: upright.swapaxes(0, 1),
    6: lambda upright: np.rot90(upright),
    7: lambda upright: upright[::-1, ::-1].swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
}


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_every_orientation_comes_out_upright(tmp_path, format):
    upright = RGB[:2, :3].repeat(16, axis=0).repeat(16, axis=1)
    path = tmp_path / "photo"
    for orientation, store in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        options = {"quality": 100, "subsampling": 0} if format == "JPEG" else {"lossless": True}
        content = encoded(Image.fromarray(store(upright)), format, exif=exif, **options)
        path.write_bytes(content)
        assert image_size(path) == (32, 48)
        with Image.open(path) as opened:
            for source in (path, str(path), content, opened):
                np.testing.assert_allclose(load_image(source), upright, atol=2 * (format == "JPEG"))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16"])
def test_every_kind_of_tiff_comes_out_upright(tmp_path, mode, compression):
    def picture(pixels):
        if mode == "I;16":
            return Image.fromarray(pixels[..., 0].astype(np.uint16) * 257)
        return Image.fromarray(pixels).convert(mode, dither=Image.Dither.NONE)

    path, expected = tmp_path / "scan.tif", load_image(picture(RGB))
    for orientation, store in STORED.items():
        picture(store(RGB)).save(path, compression=compression, tiffinfo={0x0112: orientation})
        assert image_size(path) == (6, 10)
        with images.open_image(path, "scan") as opened:
            assert images.exif_orientation(opened) == orientation
        with Image.open(path) as opened:
            for source in (path, path.read_bytes(), opened, opened):
                np.testing.assert_array_equal(load_image(source), expected)
            assert opened.filename == str(path)


def test_heic_is_read_upright_or_names_its_extra(tmp_path, monkeypatch):
    upright, path = GREY[:2, :3].repeat(32, axis=0).repeat(32, axis=1), tmp_path / "IMG_1.HEIC"
    for orientation in (1, 6):
        exif = Image.Exif()
        exif[0x0112] = orientation
        stored = STORED[orientation](upright)
        photo = pillow_heif.from_bytes("RGB", stored.shape[1::-1], stored.tobytes())
        photo.save(path, quality=-1, exif=exif.tobytes())
        assert image_size(path) == (64, 96)
        for source in (path, path.read_bytes()):
            np.testing.assert_allclose(load_image(source), upright, atol=2)
    assert find_images(tmp_path) == [path]
    with pytest.raises(InputError, match="The encoded image can't be decoded"):
        load_image(path.read_bytes().partition(b"mdat")[0] + b"mdat")
    with pytest.raises(InputError, match=r"End it in \.jpg"):
        save_image(path, RGB)
    monkeypatch.setattr(photos, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"IMG_1.HEIC is a HEIC .* pip install \"\.\[heic\]"):
        load_image(path)


def test_damaged_exif_leaves_the_picture_as_stored():
    content = encoded(Image.fromarray(RGB), "PNG", exif=b"Exif\0\0not a TIFF header")
    np.testing.assert_array_equal(load_image(content), RGB)


def modes():
    grey, colour = Image.fromarray(GREY[..., 0]), Image.fromarray(RGB)
    palette = Image.fromarray(np.arange(60, dtype=np.uint8).reshape(6, 10))
    palette.putpalette(RGB.tobytes())
    deep = Image.fromarray(RAMP[..., 0].astype(np.uint16) * 257)
    return {
        "grey": (encoded(grey, "PNG"), GREY),
        "grey and alpha": (encoded(grey.convert("LA"), "PNG"), GREY),
        "palette": (encoded(palette, "PNG"), RGB),
        "GIF": (encoded(palette, "GIF"), RGB),
        "RGBA": (encoded(Image.fromarray(RGB).convert("RGBA"), "PNG"), RGB),
        "CMYK": (encoded(colour.convert("CMYK"), "TIFF"), RGB),
        "16-bit PNG": (encoded(deep, "PNG"), RAMP),
        "16-bit PGM": (encoded(deep, "PPM"), RAMP),
        "16-bit TIFF": (encoded(deep, "TIFF"), RAMP),
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", modes())
def test_every_mode_gives_the_same_rgb_whatever_the_suffix(tmp_path, mode):
    content, expected = modes()[mode]
    (tmp_path / "photo.jpg").write_bytes(content)
    np.testing.assert_array_equal(load_image(tmp_path / "photo.jpg"), expected, strict=True)


def test_arrays_come_out_as_contiguous_rgb():
    assert np.shares_memory(load_image(RGB), RGB)
    assert load_image(RGB[..., ::-1]).flags.c_contiguous
    np.testing.assert_array_equal(load_image(RGB[..., 0]), GREY)
    np.testing.assert_array_equal(load_image(np.dstack([RGB, np.full_like(RGB[..., 0], 255)])), RGB)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (RGB / 255, r"\(height, width, 3\), but got float64.*0-255"),
        (RGB.transpose(2, 0, 1), r"\(height, width, 3\).*channels last"),
        (RGB[:0], r"\(height, width, 3\).*empty"),
        (RGB[None], "Predictor.stream"),
        (None, "not NoneType"),
        (b"", "damaged"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not in a format"),
        (encoded(Image.fromarray(RGB), "PNG")[:100], "truncated"),
        (Image.new("RGB", (0, 2)), "empty"),
        ("absent.jpg", "absent.jpg: No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_images_are_refused_with_the_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        load_image(source)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    content = bytearray(encoded(Image.fromarray(RGB), "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    for read in (load_image, image_size):
        with pytest.raises(InputError, match="limit is 160,000,000 pixels"):
            read(tmp_path / "huge.png")


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["PNG", "JPEG", "BMP", "GIF", "WEBP"]), st.data())
def test_a_damaged_file_gives_an_image_or_a_clean_error(format, data):
    content = bytearray(encoded(Image.fromarray(RGB), format))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        assert load_image(content).shape[2] == 3
    except InputError as error:
        assert "The encoded image" in str(error)


def test_find_images_is_sorted_recursive_and_skips_strays(tmp_path):
    wanted = ["a/z.PNG", "b.JPG", "猫 1.jpeg"]
    strays = ["._b.JPG", ".DS_Store", "Thumbs.db", "__MACOSX/b.jpg", ".cache/c.png", "notes.txt"]
    for name in wanted + strays:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]
    with pytest.raises(InputError, match="absent"):
        find_images(tmp_path / "absent")


def test_save_image_round_trips_and_a_failure_keeps_the_earlier_file(tmp_path):
    save_image(tmp_path / "a.jpg", RGB)
    before = (tmp_path / "a.jpg").read_bytes()
    with pytest.raises(InputError, match="Can't write"):
        save_image(tmp_path / "a.jpg", RGB[..., 0].astype(np.uint16))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    for suffix in (".png", ".tif", ".bmp"):
        save_image(tmp_path / f"b{suffix}", RGB)
        np.testing.assert_array_equal(load_image(tmp_path / f"b{suffix}"), RGB)
