"""What a reader takes, what it yields for each row of the annotations, and what became of those rows."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

from reelcap.base.errors import ReelcapError
from reelcap.datasets.clips import Clip
from reelcap.datasets.spill import IN_ORDER, SpillList

NO_CAPTION = "no caption"

Names = tuple[tuple[str, ...], ...]  # paths whose parts may name a split; the first that does wins


@dataclass
class ReadOptions:
    """What the readers of one call share."""

    lang: str  # of captions that name none
    columns: Mapping[str, str]  # from meaning to column, as --columns gives them
    media: Path | None  # the media folder, if the media will be read
    seen_columns: dict[str, None] = field(default_factory=dict)  # of all the files, in order
    state: dict[str, Any] = field(default_factory=dict)  # what a format keeps between files, under its module's name
    _folders: dict[str, bool] = field(default_factory=dict)

    def in_subfolder(self, folder: object, name: object) -> object:
        """Put a data set's own `folder` before `name`, unless the media folder has no such subfolder."""
        if not folder or not isinstance(name, str):
            return name
        folder = str(folder).strip()
        if folder not in self._folders:  # Path.is_dir raises on long names
            self._folders[folder] = self.media is None or os.path.isdir(self.media / folder)  # noqa: PTH112
        return f"{folder}/{name.strip()}" if self._folders[folder] else name


@dataclass(slots=True)
class Entry:
    """What one place in a file says about one clip. Values are as the file gave them; merging checks them."""

    place: str  # such as "captions.csv, line 7"
    id: object = None
    media: object = None
    split: object = None
    captions: Sequence[tuple[object, object]] = ()  # (language, sentence)
    pairs: Sequence[Mapping[str, object]] = ()
    start: object = None
    end: object = None
    prompt: object = None
    source: object = None
    names: Names = ()
    named_split: str | None = None  # the split that `names` give; `split` wins over it
    is_row: bool = True  # False in a list of media that other rows caption, such as COCO's images
    is_exact: bool = False  # the media's name was found in a folder or a tar, so it keeps its spelling
    hint: str = ""  # why it has no captions, if they may be under a key that is not known
    bad_span: str = ""  # what it has where other rows may have their times, such as "segment holds 'n/a'"

    @property
    def key(self) -> str:
        """Its id, or else its media."""
        own = "" if self.id is None else str(self.id).strip()
        return own or ("" if self.media is None else str(self.media).strip())

    def __reduce__(self) -> tuple[object, ...]:
        """Several times as fast as pickle's own way with slots."""
        return Entry, _ENTRY_FIELDS(self)


_ENTRY_FIELDS = attrgetter(*Entry.__match_args__)


@dataclass(frozen=True, slots=True)
class LeftOut:
    """A row that is in no clip."""

    place: str
    id: str  # of the clip that it names, or empty
    reason: str  # a few words, the same for all rows of its kind
    detail: str = ""  # the value at fault, and the remedy
    malformed: bool = False  # it could not be read, as opposed to being blank or not asked for

    def __str__(self) -> str:
        return f"{self.place}: {self.detail or self.reason}"

    def printable(self) -> "LeftOut":
        """The same row with escapes for what UTF-8 cannot hold, which may be why it was left out."""
        texts = (text.encode(errors="backslashreplace").decode() for text in (self.place, self.id, self.detail))
        place, clip_id, detail = texts
        return LeftOut(place, clip_id, self.reason, detail, self.malformed)


Row = Entry | LeftOut
FileRows = dict[Path, Sequence[Row]]  # by file or folder. They may be on disk, so only `rewritten` changes them


def entries_in(*rows: Iterable[Row]) -> Iterator[Entry]:
    return (row for own in rows for row in own if isinstance(row, Entry))


def edited(rows: Iterable[Row], edit: Callable[[Entry], None]) -> Iterator[Row]:
    for row in rows:
        if isinstance(row, Entry):
            edit(row)
        yield row


def rewritten(files: FileRows, change: Callable[[Sequence[Row]], Iterable[Row]]) -> FileRows:
    """Return what `change` makes of each file's rows."""
    store = SpillList[Row](block=IN_ORDER)
    return {path: store.extend(change(rows)) for path, rows in files.items()}


@dataclass(frozen=True)
class Annotations:
    """The clips of some annotation files. Each of the `rows_read` is either in `rows` or in `left_out`."""

    clips: Sequence[Clip]
    rows_read: int
    rows: Mapping[str, list[str]]  # by clip id, the place of each of its rows
    left_out: list[LeftOut]
    notes: Sequence[str] = ()  # which names gave splits


class BadRow(ReelcapError):
    """A mistake that costs one row. Any other ReelcapError refuses the file."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason

    def at(self, place: str, clip_id: str = "") -> LeftOut:
        return LeftOut(place, clip_id[:200], self.reason, str(self), malformed=True)


def read_or_leave_out(read: Callable[..., Iterable[Row]], place: str, *arguments: Any) -> list[Row]:
    """Return the rows of `read(place, *arguments)`, or one row left out if it raises BadRow."""
    try:
        return list(read(place, *arguments))
    except BadRow as error:
        return [error.at(place)]
