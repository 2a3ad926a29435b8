"""WebDataset shards, as img2dataset and video2dataset write them: `KEY.jpg` or `KEY.mp4`, `KEY.txt` and `KEY.json`."""

import io
import posixpath
import tarfile
from collections.abc import Iterator
from pathlib import Path

from reelcap.datasets.annotations.files import MAX_LINE_CHARS
from reelcap.datasets.annotations.formats.sidecars import Container, read_sidecars
from reelcap.datasets.annotations.rows import BadRow, Entry, ReadOptions, Row
from reelcap.datasets.media.files import tar_members


def matches_file(path: Path) -> bool:
    return path.suffix.lower() == ".tar"


def read_file(path: Path, options: ReadOptions) -> Iterator[Row]:
    """A clip's media is `TAR/MEMBER`. Raises ReelcapError if the tar is cut short."""
    members = tar_members(path)
    names = [name for name in members if not posixpath.basename(name).startswith(".")]
    with tarfile.open(path, "r:") as archive:
        container = Container(names, f"{path}, ", lambda name: _text(archive, members[name]), lines_are_captions=False)
        for row in read_sidecars(container, options):
            if isinstance(row, Entry):
                row.media = f"{path.name}/{row.media}"
            yield row


def _text(archive: tarfile.TarFile, member: tarfile.TarInfo) -> str:
    if member.size > MAX_LINE_CHARS:
        raise BadRow("text is too long", f"it has {member.size:,} bytes; the limit is {MAX_LINE_CHARS:,}")
    try:
        return io.TextIOWrapper(archive.extractfile(member), "utf-8-sig").read()  # type: ignore[type-var]
    except UnicodeDecodeError:
        raise BadRow("not UTF-8", "not UTF-8 text; save it as UTF-8") from None
