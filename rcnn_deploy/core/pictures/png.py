"""Writing a PNG in bands of rows, which a large picture compresses on several cores.

Pillow takes over a second for 16 megapixels and OpenCV half of one, and neither uses a second core.
"""

import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# By the array's type and the rest of its shape: PNG's bits a sample, and its colour type.
_FORMS = {("uint8", ()): (8, 0), ("uint16", ()): (16, 0), ("uint8", (3,)): (8, 2)}
_UP = 2  # The filter that stores each byte less the one above it.
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x01", b"\x03\x00"  # That block is empty.
_BAND_BYTES = 1 << 20
_BANDS_A_THREAD, _MOST_THREADS = 4, 8


def is_plain(pixels: object) -> bool:
    """Whether it is an array that `write_png` takes: 8-bit RGB, or 8- or 16-bit grey."""
    if not isinstance(pixels, np.ndarray) or pixels.ndim < 2 or not pixels.size:
        return False
    return (pixels.dtype.name, pixels.shape[2:]) in _FORMS


def write_png(path: Path, pixels: np.ndarray) -> None:
    height, width = pixels.shape[:2]
    samples = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
    rows = samples.reshape(height, -1).view(np.uint8)
    tops = range(0, height, _BAND_BYTES // rows.shape[1] + 1)
    threads = min(len(tops) // _BANDS_A_THREAD, os.cpu_count() or 1, _MOST_THREADS)
    with path.open("wb") as file, ThreadPoolExecutor(threads or 1) as pool:

        def chunk(kind: bytes, content: bytes) -> None:
            check = zlib.crc32(content, zlib.crc32(kind))
            file.writelines([struct.pack(">I4s", len(content), kind), content, check.to_bytes(4)])

        file.write(_SIGNATURE)
        form = _FORMS[pixels.dtype.name, pixels.shape[2:]]
        chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, *form))
        start, checksum, pack = _ZLIB_HEADER, zlib.adler32(b""), partial(_pack, rows, tops.step)
        for lines, packed in pool.map(pack, tops) if threads > 1 else map(pack, tops):
            chunk(b"IDAT", start + packed)
            start, checksum = b"", zlib.adler32(lines.data, checksum)
        chunk(b"IDAT", _LAST_BLOCK + checksum.to_bytes(4))
        chunk(b"IEND", b"")


def _pack(rows: np.ndarray, count: int, top: int) -> tuple[np.ndarray, bytes]:
    """A band's filtered lines, and their deflate blocks, which the next band's can follow."""
    band = rows[top : top + count]
    lines = np.empty((len(band), 1 + rows.shape[1]), np.uint8)
    lines[:, 0], lines[0, 1:] = _UP, band[0] - (rows[top - 1] if top else 0)
    np.subtract(band[1:], band[:-1], out=lines[1:, 1:])
    # A filtered photo has few repeats but runs, so a search for others gains little.
    compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return lines, compressor.compress(lines.data) + compressor.flush(zlib.Z_SYNC_FLUSH)
