"""The C allocator, tuned for processes that compute on a CPU."""

import ctypes
import platform

# Each setting's number in malloc.h, and its size.
_SETTINGS = {"MMAP_THRESHOLD": (-3, 32 << 20), "TRIM_THRESHOLD": (-1, 1 << 30), "TOP_PAD": (-2, 64 << 20)}
KEEP_FREED_MEMORY = {f"MALLOC_{name}_": str(size) for name, (_, size) in _SETTINGS.items()}  # for a new process


def keep_freed_memory() -> None:
    """Reuse freed tensors' memory. glibc would hand it back at once, and fault each page in again at the next layer."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in _SETTINGS.values():
            ctypes.CDLL(None).mallopt(parameter, size)


def return_freed_memory() -> None:
    """Hand back what has been kept so far, before work that would not reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
