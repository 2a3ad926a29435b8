"""Paths on S3: universal-pathlib's, corrected where they would take an outage for a missing file."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Self

from upath.implementations import cloud

if TYPE_CHECKING:
    from reelcap.base.storage.s3_client import RetryingS3

CONNECTIONS = 32


class S3Path(cloud.S3Path):
    """An object, or a folder. A folder exists only while it holds an object, so it is never created or removed."""

    def __new__(cls, *args: Any, **options: Any) -> Self:
        return object.__new__(cls)  # UPath would substitute the class that is registered for s3://

    @property
    def fs(self) -> "RetryingS3":
        """This process's client. A path keeps none, since a client does not survive a fork."""
        from reelcap.base.storage.s3_client import s3_client

        return s3_client()

    @property
    def bucket(self) -> str:
        return self.drive

    @property
    def key(self) -> str:
        return self.path.partition("/")[2]

    def is_file(self, **_: Any) -> bool:
        """Ask for the object itself. fsspec's `isfile` returns False after any error."""
        try:
            return bool(self.key and self.fs.request("head_object", Bucket=self.bucket, Key=self.key))
        except FileNotFoundError:
            return False

    def is_symlink(self) -> bool:
        return False

    def is_dir(self, **_: Any) -> bool:
        return any(self.iterdir())

    def exists(self, **_: Any) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator[Self]:
        """Find the entries through the objects below, since some servers go on listing a folder that was emptied.

        A name with :: is left out: fsspec would take it for a chain of addresses, and reelcap writes none.
        """
        prefix = self.path.rstrip("/") + "/"
        objects = (name for name in self.fs.find(self.path) if name.startswith(prefix) and not name.endswith("/"))
        names = dict.fromkeys(name.removeprefix(prefix).partition("/")[0] for name in objects)
        return (type(self)(f"s3://{prefix}{name}") for name in names if name and "::" not in name)

    def glob(self, pattern: Any, **_: Any) -> Iterator[Self]:
        """Match the entries' names. fsspec would read brackets in the folder's own name as a pattern too."""
        return (entry for entry in self.iterdir() if fnmatchcase(entry.name, pattern))

    def read_bytes(self) -> bytes:
        return self.fs.cat_file(self.path, max_concurrency=1)  # in one request

    def unlink(self, missing_ok: bool = True) -> None:
        self.fs.rm_file(self.path)

    def mkdir(self, *args: Any, **options: Any) -> None:
        """Do nothing. s3fs would create a missing bucket."""

    def rmdir(self, recursive: bool = False) -> None:
        """Do nothing. UPath would delete what the folder holds."""
