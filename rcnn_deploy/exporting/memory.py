"""Giving memory back between the steps of an export."""

import ctypes
import gc
import platform


def release_memory() -> None:
    """Graphs are cycles, which wait for the collector, and glibc keeps what is freed."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
