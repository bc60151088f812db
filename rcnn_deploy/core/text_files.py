"""Read a file that a user wrote, within a size limit, with a short error for each failure."""

import stat
from pathlib import Path

from rcnn_deploy.core.errors import InputError


def read_bytes(path: Path, limit: int, too_large: str) -> bytes:
    """too_large: a sentence that says what to do about a file of over `limit` bytes."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # A pipe or a device may never end.
            raise InputError(f"{path} is not a file. Give a file in its place, or leave it out.")
        if status.st_size > limit:
            raise InputError(
                f"{path} is {status.st_size:,} bytes, over the limit of {limit:,}. {too_large}"
            )
        return path.read_bytes()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and path.is_symlink():
            raise InputError(f"{path} is a broken link. Mend it, or remove it.") from None
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def read_text(path: Path, limit: int, too_large: str) -> str:
    """The file's UTF-8 text, without the byte order mark that Windows programs put first."""
    content = read_bytes(path, limit, too_large)
    try:
        if b"\0" not in content:  # UTF-16 with no byte order mark would pass for UTF-8.
            return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
