"""How long a video file says it is, which OpenCV doesn't tell."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_MATROSKA, _SEGMENT = bytes.fromhex("1a45dfa3"), bytes.fromhex("18538067")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MXF_HEADER = bytes.fromhex("060e2b34020501010d0102010102")
_FLV_SIZE = b"\x08filesize\x00"


def declared_size(path: Path) -> int:
    """The bytes that the container says it has; 0 for a stream, such as MPEG-TS, that doesn't."""
    with path.open("rb") as file:
        head = file.read(4096).ljust(8192, b"\0")
        if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
            # Some cameras append data of their own, which is no box.
            wanted = (b"moov", b"moof", b"mdat")
            return max((end for kind, end in _boxes(file) if kind in wanted), default=0)
        if head.startswith(b"RIFF"):
            end = file.seek(0)
            while file.read(4) == b"RIFF":  # A long AVI is a row of these.
                size = int.from_bytes(file.read(4), "little")
                end = file.seek(end + 8 + size)
            return 0 if size == 0xFFFFFFFF else end
    if head.startswith(_MXF_HEADER):  # It says where the footer starts.
        length_bytes = 1 + max(head[16] - 0x80, 0)
        return struct.unpack_from(">Q", head, 16 + length_bytes + 24)[0]
    if head.startswith(_MATROSKA) and _SEGMENT in head:
        # The first set bit gives the number's width. All ones mean that the size is unknown.
        at = head.index(_SEGMENT) + 4
        width = 9 - head[at].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(head[at : at + width]) & unknown
        return 0 if size == unknown else at + width + size
    if _ASF_FILE_PROPERTIES in head:
        return struct.unpack_from("<Q", head, head.index(_ASF_FILE_PROPERTIES) + 40)[0]
    if head.startswith(b"FLV") and _FLV_SIZE in head:
        size = struct.unpack_from(">d", head, head.index(_FLV_SIZE) + len(_FLV_SIZE))[0]
        return int(size) if size.is_integer() else 0
    return 0


def _boxes(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """The kind and declared end of each outermost box of an MP4 or QuickTime file."""
    start, length = 0, file.seek(0, io.SEEK_END)
    while start + 8 <= length:
        file.seek(start)
        size, kind = struct.unpack(">I4s", file.read(8))
        size = int.from_bytes(file.read(8)) if size == 1 else size
        if size < 8:  # 0 stands for the rest of the file, however long.
            return
        start += size
        yield kind, start
