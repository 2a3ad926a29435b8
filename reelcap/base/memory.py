"""The C allocator, tuned for processes that compute on a CPU."""

import ctypes
import platform

_PARAMETERS = {"TRIM_THRESHOLD": -1, "TOP_PAD": -2, "MMAP_THRESHOLD": -3}  # as in malloc.h
_KEEPING = {"MMAP_THRESHOLD": 32 << 20, "TRIM_THRESHOLD": 1 << 30, "TOP_PAD": 64 << 20}
_RETURNING = {"MMAP_THRESHOLD": 512 << 10, "TRIM_THRESHOLD": 16 << 20, "TOP_PAD": 1 << 20}
KEEP_FREED_MEMORY = {f"MALLOC_{name}_": str(size) for name, size in _KEEPING.items()}  # for a new process


def keep_freed_memory() -> None:
    """Reuse freed tensors' memory. glibc would hand it back at once, and fault each page in again at the next layer."""
    _tune(_KEEPING)


def return_freed_memory() -> None:
    """Favour size over speed: give each large tensor a mapping of its own, since a heap of them fragments."""
    _tune(_RETURNING)


def _tune(sizes: dict[str, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for name, size in sizes.items():
            ctypes.CDLL(None).mallopt(_PARAMETERS[name], size)
