"""Claiming an output folder for one command."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from reelcap.base.errors import ReelcapError
from reelcap.base.files.hashes import size_of
from reelcap.base.storage import Location, S3Path
from reelcap.base.storage.lease import is_lease, leased


def refuse_disposable(output: Location) -> None:
    """Raise ReelcapError if `output` would be deleted when its Ray job ends."""
    if "/runtime_resources/working_dir_files/" in str(output.absolute()):
        raise ReelcapError(
            f"{output} lies in the job's copy of --working-dir, which Ray deletes: give an absolute path, or s3://"
        )


@contextmanager
def exclusive(folder: Location) -> Iterator[None]:
    """Create `folder` and keep other reelcap commands from writing it during the block. Raises if one is."""
    refuse_disposable(folder)
    if folder.is_file():
        raise ReelcapError(f"{folder} is a file; the output must be a folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not _is_free_for_a_lock(lock := folder / ".lock"):
        raise ReelcapError(f"{folder} already holds .lock, which is not from reelcap: choose another --out")
    with ExitStack() as held:
        try:
            held.enter_context(leased(lock) if isinstance(lock, S3Path) else FileLock(lock, timeout=0))
        except (Timeout, FileExistsError):
            raise ReelcapError(f"{folder} is being written by another reelcap command") from None
        yield


def _is_free_for_a_lock(lock: Location) -> bool:
    """Whether the lock's file is missing or reelcap's own, which on a path is empty. Locking may overwrite it."""
    if isinstance(lock, S3Path):
        return is_lease(lock)
    return not lock.is_symlink() and (not lock.exists() or size_of(lock) == 0)
