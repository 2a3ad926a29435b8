"""A folder of media with its captions."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.files import TextFile, bare_name
from reelcap.datasets.annotations.formats.sidecars import UNCAPTIONED, folder_container, read_sidecars
from reelcap.datasets.annotations.rows import Entry, LeftOut, ReadOptions, Row, edited, entries_in
from reelcap.datasets.annotations.split_lists import is_name_list
from reelcap.datasets.annotations.split_names import differ_only_by_split, split_in_name, split_in_path
from reelcap.datasets.clips import canonical_path
from reelcap.datasets.media.files import MEDIA_EXTENSIONS
from reelcap.datasets.spill import IN_ORDER, SpillList, spill_set

TABLE_EXTENSIONS = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")


def is_metadata(file: Path) -> bool:
    name = bare_name(file)
    return name.stem == "metadata" and name.suffix in TABLE_EXTENSIONS


def metadata_files(files: Sequence[Path]) -> list[Path]:
    """Hugging Face's `metadata.csv` and its like. Raises ReelcapError if a folder has two."""
    found: dict[Path, Path] = {}
    for file in files:
        if is_metadata(file) and found.setdefault(file.parent, file) != file:
            raise ReelcapError(f"{file.parent} holds both {found[file.parent].name} and {file.name}; pass one of them")
    return list(found.values())


def split_tables(folder: Path, files: Sequence[Path]) -> list[Path]:
    """The tables that are named after a split, or lie in a folder that is, as in a repository on the hub."""
    tables = [file for file in files if bare_name(file).suffix in (*TABLE_EXTENSIONS, ".json")]
    return [
        file
        for file in tables
        if (split_in_name(file.name) if file.suffix == ".json" else split_in_path(file.relative_to(folder).parts))
    ]


def split_lists(folder: Path, files: Sequence[Path]) -> list[Path]:
    """The lists such as `test.txt` at the top of a folder of media. They describe no clip of their own name."""
    media = [file for file in files if file.suffix.lower() in MEDIA_EXTENSIONS]
    described = {*media, *(file.with_suffix("") for file in media)}
    texts = [file for file in files if file.parent == folder and file.suffix.lower() == ".txt"] if media else []
    named = [file for file in texts if file.with_suffix("") not in described and split_in_name(file.name)]
    return [file for file in named if is_name_list(TextFile.read(file))]


def has_media(files: Sequence[Path]) -> bool:
    return any(file.suffix.lower() in MEDIA_EXTENSIONS for file in files)


def read_sidecar_folder(folder: Path, files: Sequence[Path], options: ReadOptions) -> Sequence[Row]:
    """Read the text beside each clip. A folder without any media names what is elsewhere.

    The clips' own names give splits only if all are like `train_1.jpg` and `test_1.jpg`, so not `crash_test.mp4`.
    """
    rows = SpillList(read_sidecars(folder_container(folder, files), options, needs_media=has_media(files)), IN_ORDER)
    if not differ_only_by_split(posixpath.basename(entry.key) for entry in entries_in(rows)):
        return rows

    def name(entry: Entry) -> None:
        entry.names = ((posixpath.basename(entry.key),),)

    return SpillList(edited(rows, name), IN_ORDER)


def move_to_root(entry: Entry, folder: Path) -> None:
    """Make a name that is relative to `folder` relative to the root that `folder` is relative to."""
    if entry.media in (None, ""):
        entry.id, entry.media = None, entry.key
    if folder.parts and isinstance(entry.media, str) and (name := entry.media.strip()):
        entry.media = posixpath.join(folder.as_posix(), entry.media if entry.is_exact else name)


def unlisted_media(files: Sequence[Path], given: Path, prefix: Path, rows: Iterable[Row]) -> Iterator[LeftOut]:
    """The media in the folder `given` that no row names. Rows call that folder `prefix`."""
    named = spill_set(canonical_path(str(entry.media or entry.key)).lower() for entry in entries_in(rows))
    for file in files:
        name = (prefix / file.relative_to(given)).as_posix()
        stem, extension = posixpath.splitext(canonical_path(name).lower())
        if extension in MEDIA_EXTENSIONS and stem + extension not in named and stem not in named:
            yield LeftOut(str(file), name, UNCAPTIONED)
