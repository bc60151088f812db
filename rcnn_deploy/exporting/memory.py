"""Passing memory from one step of an export to the next."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
# mallopt's parameters. Setting any stops glibc from raising its two thresholds as it goes, so the
# usual values are the highest that it would raise them to.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65536}


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep what is freed until the block ends.

    Each step copies all the weights, and clearing fresh pages for them takes longer than the copy.
    """
    _tune_allocator(_KEEPING)
    try:
        yield
    finally:
        _tune_allocator(_USUAL)
        release_memory()


def release_memory() -> None:
    """Graphs are cycles, which wait for the collector, and glibc keeps what is freed."""
    gc.collect()
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def _tune_allocator(parameters: dict[int, int]) -> None:
    for parameter, value in parameters.items() if _IS_GLIBC else ():
        ctypes.CDLL(None).mallopt(parameter, value)
