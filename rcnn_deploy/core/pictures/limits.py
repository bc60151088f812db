"""How large a picture may be."""

from rcnn_deploy.core.errors import InputError

# To be decoded whole.
MAX_IMAGE_PIXELS = 160_000_000
# A TIFF, which is read by window. A whole microscope slide at 40× has about 20,000,000,000.
MAX_TIFF_PIXELS = 50_000_000_000
# pycocotools counts a mask's pixels in a signed 32-bit integer.
MAX_LABELLED_PIXELS = 2**31 - 1
# A TIFF past either of these is read by window.
LARGE_PIXELS, LARGE_BYTES = 64_000_000, 512_000_000
# To be decoded in one piece: a tile, a strip, or a stack that isn't stored by picture.
MAX_PIECE_BYTES = 1_300_000_000
MAX_PLANES, MAX_CHANNELS = 2_000_000, 4096


def check_image_size(height: int, width: int, name: str, most: int = MAX_IMAGE_PIXELS) -> None:
    if height * width == 0:
        raise InputError(f"{name} is empty: it is {width}×{height} pixels.")
    if height * width > most:
        raise InputError(
            f"{name} is {width}×{height}; the limit is {most:,} pixels. {way_around(most)}"
        )


def way_around(limit: int) -> str:
    if limit == MAX_IMAGE_PIXELS:
        return "Past that, only a grey or RGB TIFF can be used, and only in tiles."
    return "Scale it down or cut it into several files."
