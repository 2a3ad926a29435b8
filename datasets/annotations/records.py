"""Reading rows with named columns, from any table or JSON, and finding a table's header, which may be below a title."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.cells import as_list, as_spans, is_time, one_or_many
from reelcap.datasets.annotations.columns import NO_TIMES, Columns, columns_hint, find_columns, unread_time
from reelcap.datasets.annotations.registry import Reader, find_reader
from reelcap.datasets.annotations.rows import BadRow, Entry, LeftOut, ReadOptions, Row
from reelcap.datasets.annotations.source_videos import youtube_source
from reelcap.datasets.media.files import IMAGE_EXTENSIONS
from reelcap.datasets.spill import IN_ORDER, SpillList

# These names also serve for dates and labels, so they count only where the value is a span, or a time.
_SPAN_IN_SECONDS = re.compile(r"segments?|time_?stamps?|time_?(?:range|span)s?")
_LIKE_SPAN = re.compile(
    r"(?:.*_)?(?:time|time_?stamp|timecode|t|segment|span|window|interval|range|moment|cut|clip|frame|sec|second)s?"
    r"(?:_.*)?"
)
_LIKE_MOMENT = re.compile(r"(?:time|time_?stamps?|timecode|offset)(?:_(?:s|secs?|seconds|ms))?")
_AS_WRITTEN = {"id", "media", "split", "start", "end", "prompt", "source"}  # meanings that are fields of an Entry
_LIKE_CAPTION = re.compile("cap|text|sent|desc")
HEADER_WITHIN_ROWS = 50
NO_HEADER = "no header row with the columns media and caption"

_FILE_NAME = re.compile(r"[^\n]*\S\.[A-Za-z]\w{2,3}")


@dataclass(slots=True)
class Record:
    place: str
    fields: Mapping[str, Any]  # by the names that the file gave them
    columns: Columns

    @classmethod
    def of(cls, place: str, fields: Mapping[str, Any], options: ReadOptions) -> "Record":
        return cls(place, fields, find_columns(fields, options.columns))

    def __getitem__(self, name: str) -> Any:
        """The value in the column with this normalised name, or None."""
        return self.fields.get(self.columns.by_name.get(name, "\0"))

    def meaning(self, meaning: str) -> Any:
        return self.fields.get(self.columns.by_meaning.get(meaning, "\0"))

    def with_fields(self, options: ReadOptions, *dropped: str, **added: object) -> "Record":
        """Return the same row without the columns `dropped`, and with those `added`."""
        gone = {self.columns.by_name.get(name) for name in (*dropped, *added)}
        return Record.of(self.place, {key: self.fields[key] for key in self.fields if key not in gone} | added, options)


def is_readable(columns: Columns) -> bool:
    """Whether rows with these columns have a clip and its captions."""
    return (columns.names_a_clip and columns.has_text) or find_reader("record", columns) is not None


def read_records(path: Path, records: Iterable[Record | LeftOut], options: ReadOptions) -> Sequence[Row]:
    """Return the rows of one file. Raises ReelcapError, with the columns found, if no record has a clip and captions.

    A file that only gives the split or the media of ids passes, since another may caption them.
    """
    rows = SpillList[Row](block=IN_ORDER)
    read: Reader = record_entries
    known, found, is_useful = None, dict[str, None](), False
    has_times = has_bad_spans = False
    for record in records:
        if isinstance(record, LeftOut):
            rows.append(record)
            continue
        if record.columns is not known:  # rows mostly have the same columns
            known, read = record.columns, find_reader("record", record.columns) or record_entries
            found |= dict.fromkeys(record.fields)
            options.seen_columns |= dict.fromkeys(known.by_name)
            describes = known.names_a_clip and (
                "split" in known.by_meaning or {"id", "media"} <= known.by_meaning.keys()
            )
            is_useful = is_useful or describes or is_readable(known)
        try:
            for row in list(read(record, options)):
                rows.append(row)
                if isinstance(row, Entry):
                    has_times |= bool(row.start or row.end)
                    has_bad_spans |= bool(row.bad_span)
        except BadRow as error:
            rows.append(error.at(record.place, str(record.meaning("id") or record.meaning("media") or "")))
    if known and not is_useful:
        raise ReelcapError(f"{path}: no row has both a clip and a caption: {columns_hint(found)}")
    return SpillList(map(_among_times, rows), IN_ORDER) if has_times and has_bad_spans else rows


def _among_times(row: Row) -> Row:
    """Among rows with times, a label in their place is a mistake, and does not mean the whole video."""
    if isinstance(row, Entry) and row.bad_span and not (row.start or row.end):
        return BadRow("not a time", row.bad_span).at(row.place, row.key)
    return row


def record_entries(record: Record, options: ReadOptions) -> list[Entry]:
    """Return the entry of a row or, if it has a list of times, one for each part.

    Raises BadRow for a mistake in the row, and ReelcapError for columns that are ambiguous or not understood.
    """
    if record.columns.problem:
        raise ReelcapError(f"{record.place}: {record.columns.problem}")
    columns, fields = record.columns, record.fields
    entry = Entry(record.place)
    for meaning, column in columns.by_meaning.items():
        if meaning in _AS_WRITTEN:
            setattr(entry, meaning, fields.get(column))
    if "pairs" in columns.by_meaning:
        entry.pairs = _pairs(record.meaning("pairs"))
    if "url" in columns.by_name:
        entry.source = entry.source or youtube_source(record["url"])
    if not columns.captions and not columns.has_text and any(map(_LIKE_CAPTION.search, columns.unknown)):
        entry.hint = f"it has no captions: {columns_hint(fields)}"
    texts = _texts(record, options)
    if (columns.unknown or "times" in columns.by_meaning) and (spans := _spans(record, entry, options)):
        if len(spans) > 1:
            return _parts(entry, texts, spans)
        entry.start, entry.end = spans[0]
    is_one = len(texts) == 1 and not isinstance(texts[0][1], list)
    entry.captions = tuple(texts) if is_one else [(lang, text) for lang, value in texts for text in one_or_many(value)]
    return [entry]


def _pairs(value: object) -> list[Any]:
    pairs = as_list(value or [])
    if pairs is None or not all(isinstance(pair, dict) for pair in pairs):
        raise BadRow(
            "pairs are not objects", 'pairs must be a list of objects such as {"en": "a dog", "de": "ein Hund"}'
        )
    return pairs


def _texts(record: Record, options: ReadOptions) -> list[tuple[object, object]]:
    """Each column's language, with its sentence or list of sentences."""
    stated = record.meaning("lang")
    lang = (stated.strip() if isinstance(stated, str) else stated) or options.lang
    texts: list[tuple[object, object]] = []
    for column, own in record.columns.captions.items():
        value = record.fields.get(column)
        texts += value.items() if isinstance(value, dict) else [(own or lang, value)]
    return texts


def _spans(record: Record, entry: Entry, options: ReadOptions) -> list[tuple[object, object]]:
    """The times that one column holds. Raises ReelcapError if a column has times in units that its name leaves open."""
    if "times" in record.columns.by_meaning:
        value = record.meaning("times")
        if (spans := as_spans(value)) is None and value not in (None, "", []):
            raise BadRow("not a time", f"the times {value!r:.60} are not a start and an end, as in [0, 4.5]")
        return spans or []
    if options.columns.get("times") == NO_TIMES or entry.start not in (None, "") or entry.end not in (None, ""):
        return []
    if not record.columns.unknown or str(entry.media or entry.id).lower().endswith(IMAGE_EXTENSIONS):
        return []
    unread = None
    for name, column in record.columns.unknown.items():
        value = record.fields.get(column)
        if not _may_hold_times(name) and not isinstance(value, dict):
            continue
        if _SPAN_IN_SECONDS.fullmatch(name):
            if spans := as_spans(value):
                return spans
            if value not in (None, "", [], "[]"):
                entry.bad_span = f"{column} holds {value!r:.60}, not a start and an end as in [0, 4.5]"
                if str(value).lstrip().startswith("["):
                    raise BadRow("not a time", entry.bad_span)
        is_span = (isinstance(value, dict) or _LIKE_SPAN.fullmatch(name)) and any(
            is_time(start) and is_time(end) for start, end in as_spans(value) or ()
        )
        if (is_span and "size" not in name) or (_LIKE_MOMENT.fullmatch(name) and is_time(value)):
            unread = column
    if unread:
        raise ReelcapError(f"{record.place}: {unread_time(unread)}")
    return []


@lru_cache
def _may_hold_times(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_SPAN_IN_SECONDS, _LIKE_SPAN, _LIKE_MOMENT))


def _parts(entry: Entry, texts: Sequence[tuple[object, object]], spans: Sequence[tuple[object, object]]) -> list[Entry]:
    lists = [(lang, as_list(value) or [value]) for lang, value in texts if value]
    if uneven := [len(sentences) for _, sentences in lists if len(sentences) != len(spans)]:
        raise BadRow("times and captions differ in number", f"it has {len(spans)} times, but {uneven[0]} captions")
    return [
        replace(
            entry,
            place=f"{entry.place}, part {at + 1}",
            id=None if entry.media else entry.id,
            captions=[(lang, text) for lang, sentences in lists for text in one_or_many(sentences[at])],
            start=start,
            end=end,
        )
        for at, (start, end) in enumerate(spans)
    ]


@dataclass(frozen=True)
class Header:
    row: int  # counted from 1
    cells: Sequence[str]
    columns: Columns

    @cached_property
    def caption(self) -> int:
        """The index of the first column of captions. Where a data set's own reader finds them, of the second."""
        return min(map(self.cells.index, self.columns.captions), default=1)

    def record(self, place: str, cells: Sequence[object]) -> Record:
        missing = len(self.cells) - len(cells)
        padded = [*cells, *[None] * missing] if missing > 0 else cells
        return Record(place, dict(zip(self.cells, padded, strict=False)), self.columns)

    def is_repeated_by(self, cells: Sequence[object]) -> bool:
        """Files that were joined keep their headers."""
        if len(cells) < 2 or str(cells[0] or "").strip().lower() != self.cells[0].strip().lower():
            return False
        pairs = zip(cells, self.cells, strict=False)
        return all(str(cell or "").strip().lower() == own.strip().lower() for cell, own in pairs)


def find_header(prefix: str, rows: Sequence[Sequence[str]], options: ReadOptions) -> Header | None:
    """Return the first row that names the columns of a clip and its captions. `prefix` goes before a row's number.

    Raises ReelcapError if that row is ambiguous, or has data above it.
    """
    for number, cells in enumerate(rows, 1):
        if len(cells) < 2 or not is_readable(columns := find_columns(cells, options.columns)):
            continue
        if columns.problem and not find_reader("record", columns):
            raise ReelcapError(f"{prefix} {number}: {columns.problem}")
        header = Header(number, cells, columns)
        for above, title in enumerate(rows[: number - 1], 1):
            media = header.record("", title).meaning("media") or ""
            if any(title[header.caption :][:1]) and _FILE_NAME.fullmatch(media):
                raise ReelcapError(f"{prefix} {above}: data above the header; move the header to the top")
        return header
    return None


def likely_header(rows: Sequence[Sequence[str]]) -> list[str]:
    """The filled cells of the first row that is as wide as most rows are."""
    filled = [[cell for cell in cells if cell.strip()] for cells in rows]
    widths = sorted(len(cells) for cells in filled if cells)
    return next((cells for cells in filled if len(cells) >= widths[len(widths) // 2]), []) if widths else []
