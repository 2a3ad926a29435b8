"""Finding media files, in a folder, on S3, or inside a tar or a Parquet file. Nothing is decoded here."""

import os
import posixpath
import re
import shutil
import tarfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BufferedReader
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.base.storage.folders import reelcap_names
from reelcap.datasets.media.parquet import KEY_DIGITS, UNPACKED, no_room
from reelcap.datasets.media.remote import LocalCopy, ObjectReader, S3Object, cached_copy, find_object, is_s3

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

_HEADER_READ_BYTES = 256 << 10  # from a tar on S3
_IN_TAR = re.compile(r"(.+?\.tar)/(.+)", re.IGNORECASE)
_IN_PARQUET = re.compile(rf"(.+?\.parquet)/([0-9a-f]{{{KEY_DIGITS}}})(?:/.+)?", re.IGNORECASE)


class MediaError(ReelcapError):
    """A media file that is missing or cannot be used."""

    def __init__(self, path: Path | str, reason: str) -> None:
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
    return [found for found in walk(folder) if isinstance(found, Path)]


def walk(folder: Path, seen: set[Path] | None = None) -> Iterator[Path | MediaError]:
    """Yield the same files one folder at a time, and an error for each folder that cannot be read."""
    seen = set() if seen is None else seen
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    try:
        with os.scandir(folder) as entries:
            is_folder = {entry.name: _is_folder(entry) for entry in entries}
    except OSError as error:
        yield MediaError(folder, f"cannot read the folder: {error.strerror}")
        return
    own = reelcap_names(folder, is_folder)
    for name in sorted(name for name in is_folder if not name.startswith(".") and name not in own):
        yield from walk(folder / name, seen) if is_folder[name] else [folder / name]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # a link that leads to itself
        return entry.is_dir()
    return False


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


def media_state(folder: Location, media: str) -> tuple[object, ...] | None:
    """The size and times of the file, or of the tar or Parquet file that holds it. None if there is no such file."""
    if not isinstance(folder, Path) or is_s3(media):
        return find_on_s3(_s3_address(folder, media))
    found = _inside(_IN_TAR, folder, media) or _inside(_IN_PARQUET, folder, media)
    if not (file := found[0] if found else find_media(folder, media)):
        return None
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns  # `cp -p` keeps the first time, but not the second


@contextmanager
def media_file(folder: Location, media: str) -> Iterator[Path]:
    """Yield the file to decode. A member, such as `shard.tar/clip.mp4`, is copied out. Raises MediaError if missing."""
    if not isinstance(folder, Path) or is_s3(media):
        downloaded = _download(_s3_address(folder, media))
        yield downloaded.path
        return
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


class Extent(NamedTuple):
    """Where a file's bytes are: in an object of their own, or in a tar."""

    holder: S3Object | Path
    start: int
    size: int


def find_on_s3(address: str, endings: tuple[str, ...] = MEDIA_EXTENSIONS) -> Extent | None:
    """Find an object, which may be named without one of `endings`, or a member of a tar."""
    if (inside := _IN_TAR.fullmatch(address)) and (tar := find_object(inside[1])):
        member = _cached_members(tar, None).get(inside[2])
        return Extent(tar, member.offset_data, member.size) if member else None
    found = find_object(address, endings)
    return found and Extent(found, 0, found.size)


def find_in_tar(path: str) -> Extent | None:
    """Find a member of a tar on a file system, given as `shard.tar/clip.mp4`."""
    inside = _inside(_IN_TAR, Path(), path)
    member = inside and tar_members(inside[0]).get(inside[1])
    return Extent(inside[0].absolute(), member.offset_data, member.size) if inside and member else None


def _s3_address(folder: Location, media: str) -> str:
    return media if is_s3(media) else f"{str(folder).rstrip('/')}/{media}"


def _download(address: str) -> LocalCopy:
    with suppress(FileNotFoundError):
        if (found := find_on_s3(address)) and isinstance(found.holder, S3Object):
            return cached_copy(found.holder, found.start, found.size)
    raise MediaError(address, "file not found")


def tar_members(tar: Path) -> dict[str, tarfile.TarInfo]:
    """As `read_members`, but remembered."""
    status = tar.stat()
    return _cached_members(tar.absolute(), (status.st_size, status.st_mtime_ns))


@cache
def _cached_members(tar: Path | S3Object, _state: object) -> dict[str, tarfile.TarInfo]:
    return read_members(tar)


def read_members(tar: Path | S3Object) -> dict[str, tarfile.TarInfo]:
    """Return the plain files in a tar, by name. Raises MediaError if it is cut short or not a tar."""
    name = tar if isinstance(tar, Path) else tar.address
    try:
        with (
            tar.open("rb") if isinstance(tar, Path) else BufferedReader(ObjectReader(tar), _HEADER_READ_BYTES) as file,
            tarfile.open(fileobj=file, mode="r:") as archive,
        ):
            members = [member for member in archive if member.isfile() and not member.issparse()]
            # tarfile takes a cut between two members, or a damaged header, for the end.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end mark")
    except tarfile.TarError as error:
        raise MediaError(name, f"cut short, compressed or not a tar ({error}); copy or unpack it again") from None
    named = {member.name.removeprefix("./"): member for member in members}
    if len(named) < len(members):
        raise MediaError(name, "two of its members have one name; pack it again")
    return named


def _inside(kind: re.Pattern[str], folder: Path, media: str) -> tuple[Path, str] | None:
    found = kind.fullmatch(media)
    return (folder / found[1], found[2]) if found and os.path.isfile(folder / found[1]) else None  # noqa: PTH113
