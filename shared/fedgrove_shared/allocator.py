"""Keeping freed memory in a process that is fedgrove's own, and that will soon end."""

import ctypes
import platform

# These name glibc's settings. See mallopt(3).
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

LARGEST_REUSED_BYTES = 2**25
"""This is the most that glibc allows. A larger array is mapped afresh, as before."""
MOST_KEPT_BYTES = 2**28


def reuse_freed_memory() -> None:
    """Have the C library keep the memory of freed arrays for the next ones.

    By default glibc gives it back at once, so the system must clear fresh pages for the arrays of
    every block of rows. Other C libraries are left as they are.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        library.mallopt(M_TRIM_THRESHOLD, MOST_KEPT_BYTES)
