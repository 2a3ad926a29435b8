"""WebDataset shards, as img2dataset and video2dataset write them: `KEY.jpg` or `KEY.mp4`, `KEY.txt` and `KEY.json`."""

import io
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from reelcap.datasets.annotations.files import MAX_LINE_CHARS
from reelcap.datasets.annotations.formats.sidecars import read_sidecars
from reelcap.datasets.annotations.options import ReadOptions
from reelcap.datasets.annotations.rows import BadRow, Entry, Row
from reelcap.datasets.media.files import tar_members


def matches_file(path: Path) -> bool:
    return path.suffix.lower() == ".tar"


def read_file(path: Path, options: ReadOptions) -> Iterator[Row]:
    """A clip's media is `TAR/MEMBER`. Raises ReelcapError if the tar is cut short."""
    members = tar_members(path)
    with tarfile.open(path, "r:") as archive:
        for row in read_sidecars(_Tar(path, archive, members), options):
            if isinstance(row, Entry):
                row.media = f"{path.name}/{row.media}"
            yield row


class _Tar:
    lines_are_captions = False

    def __init__(self, path: Path, archive: tarfile.TarFile, members: dict[str, tarfile.TarInfo]) -> None:
        self.path, self.archive, self.members = path, archive, members
        self.names: Sequence[str] = [name for name in members if not posixpath.basename(name).startswith(".")]

    def place(self, name: str) -> str:
        return f"{self.path}, {name}"

    def text(self, name: str) -> str:
        if (member := self.members[name]).size > MAX_LINE_CHARS:
            raise BadRow("text is too long", f"it has {member.size:,} bytes; the limit is {MAX_LINE_CHARS:,}")
        try:
            return io.TextIOWrapper(self.archive.extractfile(member), "utf-8-sig").read()  # type: ignore[type-var]
        except UnicodeDecodeError:
            raise BadRow("not UTF-8", "not UTF-8 text; save it as UTF-8") from None
