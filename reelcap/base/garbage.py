"""Python's garbage collector, tuned for processes that import large libraries."""

import gc

_YOUNG_COLLECTIONS_PER_FULL_ONE = 1000  # Python's default is 10


def postpone_full_collections() -> None:
    """Make full collections rare: they take a fifth of the time that PyTorch needs to import.

    Short-lived cycles, such as those of a training step, are collected as promptly as before.
    """
    youngest, middle, _ = gc.get_threshold()
    gc.set_threshold(youngest, middle, _YOUNG_COLLECTIONS_PER_FULL_ONE)
