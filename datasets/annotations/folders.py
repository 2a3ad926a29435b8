"""A folder of media with its captions: in Hugging Face `metadata` files, or in a `.txt` beside each clip."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from reelcap.datasets.annotations.entries import Entry
from reelcap.datasets.annotations.files import plain_name, read_lines
from reelcap.datasets.clips import split_spelled
from reelcap.datasets.media_files import MEDIA_EXTENSIONS
from reelcap.errors import ReelcapError

_METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl")


def is_metadata(file: Path) -> bool:
    return plain_name(file).name in _METADATA


def metadata_files(files: Sequence[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for file in files:
        if is_metadata(file) and found.setdefault(file.parent, file) != file:
            raise ReelcapError(f"{file.parent} holds both {found[file.parent].name} and {file.name}; pass one of them")
    return list(found.values())


def rooted(entries: Iterable[Entry], folder: Path, root: Path) -> Iterator[Entry]:
    """Names that are relative to `folder` become relative to `root`."""
    prefix = folder.relative_to(root)
    for entry in entries:
        if entry.media in (None, ""):
            entry = replace(entry, id=None, media=entry.key)
        if isinstance(entry.media, str) and (name := entry.media.strip()):
            entry.media = name if prefix == Path() else (prefix / name).as_posix()
        yield entry


def split_by_folder(groups: Sequence[tuple[Path, list[Entry]]]) -> None:
    """A folder such as `test` gives the split. Of a name, the part counts that is below its group's path.

    A lone `train` folder is how Hugging Face keeps a set without splits.
    """
    named = [
        (entry, next(filter(None, map(split_spelled, path.parent.parts[len(above.parts) :])), None))
        for above, entries in groups
        for entry in entries
        if not (path := PurePath(str(entry.media))).is_absolute() and not str(entry.split or "").strip()
    ]
    if {split for _, split in named} & {"val", "test"} or len(named) < sum(len(entries) for _, entries in groups):
        for entry, split in named:
            entry.split = split


def unlisted_media(files: Sequence[Path], given: Path, root: Path, entries: Iterable[Entry]) -> list[Path]:
    """The media files in the folder `given` that no entry names."""
    named = {PurePath(str(entry.media).replace("\\", "/").lower()) for entry in entries}
    prefix = given.resolve().relative_to(root)
    media = {file: PurePath(str(prefix / file.relative_to(given)).lower()) for file in files}
    return [
        file
        for file, name in media.items()
        if name.suffix in MEDIA_EXTENSIONS and named.isdisjoint((name, name.with_suffix("")))
    ]


def read_sidecars(folder: Path, files: Sequence[Path], lang: str, warn: Callable[[str], None]) -> Iterator[Entry]:
    """`a.txt` or `a.mp4.txt` describes `a.mp4`, one caption a line. Without any media, they name what is elsewhere."""
    texts = [file for file in files if file.suffix.lower() == ".txt"]
    media = [file for file in files if file.suffix.lower() in MEDIA_EXTENSIONS]
    by_name: dict[Path, list[Path]] = defaultdict(list)
    for file in media:
        by_name[file].append(file)
        by_name[file.with_suffix("")].append(file)
    described, alone = set(), []
    for text in texts:
        own = by_name.get(text.with_suffix(""), []) if media else [text.with_suffix("")]
        if len(own) > 1:
            raise ReelcapError(f"{text} could describe {own[0].name} or {own[1].name}; name it {own[0].name}.txt")
        if not own:
            alone.append(text)
            continue
        name = own[0].relative_to(folder).as_posix()
        if name != name.encode(errors="replace").decode():
            warn(f"the name {name!a} is not UTF-8, so the clip is left out: rename it")
            continue
        for number, line in enumerate(read_lines(text), 1):
            if line.strip():
                described.add(own[0])
                yield Entry(f"{text}, line {number}", None, name, captions=((lang, line),))
    if not described:
        raise ReelcapError(
            f"{folder} has no captions: it needs a metadata.csv or metadata.jsonl, a .txt beside each clip, or "
            "WebDataset tars; or pass the file of captions, and the folder as --media"
        )
    if alone:
        warn(f"{len(alone)} of {len(texts)} text files have no media beside them and are left out, such as {alone[0]}")
