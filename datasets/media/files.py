"""Finding media files, in a folder or inside a tar or a Parquet file. Nothing is decoded here."""

import os
import posixpath
import re
import shutil
import tarfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

from reelcap.base.errors import ReelcapError
from reelcap.base.storage.folders import reelcap_names
from reelcap.datasets.media.parquet import KEY_DIGITS, UNPACKED, no_room

VIDEO_EXTENSIONS = (
    *(".mp4", ".avi", ".webm", ".mkv", ".mov", ".m4v", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".flv", ".wmv", ".ogv", ".3gp", ".mxf", ".gif"),
    *(".vob", ".asf", ".m2v", ".3g2", ".f4v", ".dv", ".h264", ".hevc", ".y4m"),
)
IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".tif", ".tiff", ".ppm", ".jp2", ".heic"),
    *(".heif", ".hif", ".jfif", ".apng", ".pgm"),
)
MEDIA_EXTENSIONS = (*VIDEO_EXTENSIONS, *IMAGE_EXTENSIONS)

_IN_TAR = re.compile(r"(.+?\.tar)/(.+)", re.IGNORECASE)
_IN_PARQUET = re.compile(rf"(.+?\.parquet)/([0-9a-f]{{{KEY_DIGITS}}})(?:/.+)?", re.IGNORECASE)


class MediaError(ReelcapError):
    """A media file that is missing or cannot be used."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)  # both, so that it survives pickling between processes
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def without_extension(media: str) -> str:
    """The name less its extension, if that is one of a video or an image."""
    stem, extension = posixpath.splitext(media)
    return stem if extension.lower() in MEDIA_EXTENSIONS else media


def files_under(folder: Path) -> list[Path]:
    """List the files at any depth, sorted, but for hidden ones, such as macOS's `._` copies, and reelcap's output."""
    found: list[Path] = []
    seen: set[Path] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        own = reelcap_names(Path(parent), {*folders, *names})
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in own)
        found += [Path(parent, name) for name in names if not name.startswith(".") and name not in own]
    return sorted(found)


def find_media(folder: Path, media: str, endings: tuple[str, ...] = ("", *MEDIA_EXTENSIONS)) -> Path | None:
    """Return the file that `media` names in `folder`, adding a known extension if need be, or None.

    A name may have been written on Windows, with backslashes, or on macOS, which spells accents apart.
    """
    stem, dot, extension = media.rpartition(".")
    spellings = [media, media.replace("\\", "/"), stem + dot + extension.lower(), stem + dot + extension.upper()]
    spellings += [unicodedata.normalize("NFC", spellings[1]), unicodedata.normalize("NFD", spellings[1])]
    for name in dict.fromkeys(spellings):
        for added in dict.fromkeys((*endings, *map(str.upper, endings))):
            if os.path.isfile(candidate := f"{folder / name}{added}"):  # noqa: PTH113 (Path's raises on long names)
                return Path(candidate)
    return None


def media_state(folder: Path, media: str) -> tuple[int, int, int] | None:
    """The size and times of the file, or of the tar or Parquet file that holds it. None if there is no such file."""
    found = _inside(_IN_TAR, folder, media) or _inside(_IN_PARQUET, folder, media)
    if not (file := found[0] if found else find_media(folder, media)):
        return None
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns  # `cp -p` keeps the first time, but not the second


@contextmanager
def media_file(folder: Path, media: str) -> Iterator[Path]:
    """Yield the file to decode. A member, such as `shard.tar/clip.mp4`, is copied out. Raises MediaError if missing."""
    in_parquet, in_tar = _inside(_IN_PARQUET, folder, media), _inside(_IN_TAR, folder, media)
    if in_parquet and (data := UNPACKED.read(in_parquet[0], media_state(folder, media), in_parquet[1])) is not None:
        with NamedTemporaryFile(prefix="reelcap-") as copy:
            try:
                Path(copy.name).write_bytes(data)
            except OSError as error:
                raise no_room(in_parquet[0], error) from None
            yield Path(copy.name)
    elif in_tar and (member := tar_members(in_tar[0]).get(in_tar[1])):
        with tarfile.open(in_tar[0], "r:") as archive, NamedTemporaryFile(prefix="reelcap-") as copy:
            shutil.copyfileobj(archive.extractfile(member), copy)  # type: ignore[arg-type]
            copy.flush()
            yield Path(copy.name)
    elif file := find_media(folder, media):
        yield file
    else:
        raise MediaError(folder / media, "file not found")


def tar_members(tar: Path) -> dict[str, tarfile.TarInfo]:
    """Return the plain files in a tar, by name. Raises ReelcapError if it is cut short or not a tar."""
    status = tar.stat()
    return _tar_members(tar.absolute(), status.st_size, status.st_mtime_ns)


@cache
def _tar_members(tar: Path, size: int, _time: int) -> dict[str, tarfile.TarInfo]:
    try:
        with tarfile.open(tar, "r:") as archive:
            members = [member for member in archive if member.isfile() and not member.issparse()]
            # tarfile takes a cut between two members, or a damaged header, for the end.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end mark")
    except tarfile.TarError as error:
        raise ReelcapError(f"{tar}: cut short, compressed or not a tar ({error}); copy or unpack it again") from None
    named = {member.name.removeprefix("./"): member for member in members}
    if len(named) < len(members):
        raise ReelcapError(f"{tar}: two of its members have one name; pack it again")
    return named


def _inside(kind: re.Pattern[str], folder: Path, media: str) -> tuple[Path, str] | None:
    found = kind.fullmatch(media)
    return (folder / found[1], found[2]) if found and os.path.isfile(folder / found[1]) else None  # noqa: PTH113
