"""Giving freed memory back to the system."""

import ctypes
import sys


def release_memory() -> None:
    """Allocators keep what was freed, and the next work's larger arrays would come on top of it."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)
