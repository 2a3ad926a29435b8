"""The C allocator, tuned for processes that compute on a CPU."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # as in malloc.h


def keep_freed_memory() -> None:
    """Reuse freed tensors' memory. glibc would hand it back at once, and fault each page in again at the next layer."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in ((_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 1 << 30), (_TOP_PAD, 64 << 20)):
            ctypes.CDLL(None).mallopt(parameter, size)
