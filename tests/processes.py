"""Looking at the processes that a test started."""

from contextlib import suppress

import psutil


def descendants(pid, read):
    """What `read` gives for each process below `pid`. Ray's come and go, so one that ends meanwhile is left out."""
    found = {}
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found[process] = read(process)
    return found
