"""Deep files of every format keep all their bits, and older models the rule they learnt with."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import image_size, load_image
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering
from tests.core.test_images import STORED, encoded

TWIN = np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8)


def top_bits(source):
    return open_view(source, Rendering(brightness="top_bits")).whole()


def deepen(pixels, bits):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def by_opencv(suffix, samples):
    order = [2, 1, 0, 3][: samples.shape[2]] if samples.shape[2] > 1 else [0]
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    return cv2.imencode(suffix, samples[..., order], lossless)[1].tobytes()


def colour_tiff(samples, order="<", orientation=1, planar=False, deflate=False):
    """A 16-bit RGB TIFF in layouts that neither Pillow nor OpenCV writes."""
    planes = samples.transpose(2, 0, 1) if planar else [samples]
    halves = [half for plane in planes for half in np.split(plane, 2)]
    strips = [half.astype(f"{order}u2").tobytes() for half in halves]
    strips = [zlib.compress(strip) for strip in strips] if deflate else strips
    sizes, (height, width, _) = [len(strip) for strip in strips], samples.shape
    tags = {256: [width], 257: [height], 258: [16] * 3, 259: [8 if deflate else 1], 262: [2]}
    tags |= {273: np.cumsum([8, *sizes[:-1]]), 274: [orientation], 277: [3], 278: [height // 2]}
    tags |= {279: sizes, 284: [1 + planar]}
    body, entries = b"".join(strips), b""
    for tag, values in tags.items():
        field = struct.pack(f"{order}{len(values)}H", *values)
        if len(field) > 4:
            body, field = body + field, struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI4s", tag, 3, len(values), field)
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm", ".jp2"])
def test_any_depth_in_a_16_bit_file_gives_its_8_bit_twin(tmp_path, suffix, channels):
    twin, path = TWIN[..., :channels], tmp_path / f"sensor{suffix}"
    for bits in (8, 10, 11, 12, 14, 16):
        path.write_bytes(by_opencv(suffix, deepen(twin, bits)))
        with Image.open(path) as opened:
            for source in (path, path.read_bytes(), opened, opened, deepen(twin, bits)):
                np.testing.assert_array_equal(top_bits(source), load_image(twin), strict=True)


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("order", "<>")
def test_deep_colour_tiffs_of_every_layout_come_out_upright(tmp_path, order, planar, deflate):
    path = tmp_path / "slide.tif"
    for orientation, store in STORED.items():
        path.write_bytes(colour_tiff(deepen(store(TWIN), 12), order, orientation, planar, deflate))
        assert image_size(path) == TWIN.shape[:2]
        np.testing.assert_array_equal(top_bits(path), TWIN)


def test_a_deep_colour_png_is_turned_once():
    exif = Image.Exif()
    exif[0x0112] = 6
    chunk = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    content = by_opencv(".png", deepen(STORED[6](TWIN), 12))
    np.testing.assert_array_equal(top_bits(content[:33] + chunk + content[33:]), TWIN)


@given(st.integers(0, 999), st.sampled_from([1, 3]), st.sampled_from([".png", ".tif"]))
def test_a_full_range_file_keeps_its_high_byte(seed, channels, suffix):
    rng = np.random.default_rng(seed)
    samples = rng.integers(0, 2 ** rng.integers(1, 17), (6, 10, channels)).astype(np.uint16)
    samples[2, 3:5, 0] = rng.integers(2**15, 2**16)
    expected = load_image((samples >> 8).astype(np.uint8))
    np.testing.assert_array_equal(top_bits(by_opencv(suffix, samples)), expected)


def test_hot_pixels_do_not_darken_a_dim_image():
    samples, expected = deepen(TWIN, 12), TWIN.copy()
    samples[::9, ::9], expected[::9, ::9] = 0xFFFF, 255
    np.testing.assert_array_equal(top_bits(by_opencv(".png", samples)), expected)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_truncated_deep_colour_is_refused(suffix):
    with pytest.raises(InputError, match="damaged"):
        load_image(by_opencv(suffix, deepen(TWIN, 12))[:-2000])


def erased(hidden):
    """Each way to hold a picture whose left half is erased, with `hidden` still stored there."""
    rgba = np.dstack([TWIN, np.full(TWIN.shape[:2], 255, np.uint8)])
    rgba[:, :32] = hidden, hidden, hidden, 0
    image, key = Image.fromarray(rgba), hidden * 257
    grey = TWIN[..., 0].astype(np.uint16) << 8 | 1
    grey[:, :32] = key
    palette = Image.fromarray((rgba[..., 3] > 0).astype(np.uint8))
    palette.putpalette([hidden] * 3 + [1, 2, 3])
    return {
        "array": rgba,
        "PIL image": image,
        "PNG": encoded(image, "PNG"),
        "TIFF": encoded(image, "TIFF"),
        "WebP": encoded(image, "WEBP", lossless=True, exact=True),
        "grey and alpha": encoded(image.convert("LA"), "PNG"),
        "palette": encoded(palette, "PNG", transparency=bytes([0, 255])),
        "GIF": encoded(palette, "GIF", transparency=0),
        "colour key": encoded(image.convert("RGB"), "PNG", transparency=(hidden,) * 3),
        "16-bit key": encoded(Image.fromarray(grey), "PNG", transparency=key),
        "12-bit PNG": by_opencv(".png", deepen(rgba, 12)),
        "16-bit TIFF": by_opencv(".tif", deepen(rgba, 16)),
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", erased(0))
def test_what_was_erased_is_white_whatever_it_was(kind):
    first, second = (load_image(erased(hidden)[kind]) for hidden in (9, 200))
    np.testing.assert_array_equal(first, second)
    assert (first[:, :32] == 255).all() and first[:, 32:].mean() < 140


def test_partial_transparency_is_blended_and_leaves_the_source_alone():
    rgba = np.uint8([[[200, 100, 0, 51]]])
    image = Image.open(io.BytesIO(encoded(Image.fromarray(rgba), "PNG")))
    assert load_image(rgba).tolist() == load_image(image).tolist() == [[[244, 224, 204]]]
    assert rgba.tolist() == np.asarray(image).tolist() == [[[200, 100, 0, 51]]]
