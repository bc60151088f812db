"""Giving memory back between the steps of an export."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
# mallopt's parameters, and the values that glibc would raise them to by itself.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20}


def release_memory() -> None:
    """Graphs are cycles, which wait for the collector, and glibc keeps what is freed."""
    gc.collect()
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def releasing_at_once() -> Iterator[None]:
    """Large tensors go back as they are freed. In the heap, their gaps can add a gigabyte."""
    release_memory()
    _tune_allocator({_MMAP_THRESHOLD: 1 << 20})
    try:
        yield
    finally:
        _tune_allocator(_USUAL)


def _tune_allocator(parameters: dict[int, int]) -> None:
    for parameter, value in parameters.items() if _IS_GLIBC else ():
        ctypes.CDLL(None).mallopt(parameter, value)
