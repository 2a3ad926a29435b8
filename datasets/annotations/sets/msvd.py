"""MSVD: the corpus CSV, `AllVideoDescriptions.txt`, and the map to `vidN` ids."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tags import language_tag
from reelcap.datasets.annotations.columns import Columns
from reelcap.datasets.annotations.files import TextFile
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import BadRow, Entry, LeftOut, ReadOptions, Row

_CLIP = r"[A-Za-z0-9_-]{11}_[0-9]+_[0-9]+"  # the YouTube id, and the start and end in seconds
_DESCRIPTION = re.compile(rf"({_CLIP})(?: +(.*))?")
_MAPPING = re.compile(rf"({_CLIP})\s+(vid\d+)", re.IGNORECASE)


def matches_record(columns: Columns) -> bool:
    own = {"videoid", "start", "end", "language", "description"}
    return own <= columns.by_name.keys() and "media" not in columns.by_meaning


def read_record(record: Record, options: ReadOptions) -> Iterable[Row]:
    """Keep the rows in English and in `options.lang`. The corpus has dozens of languages, most with a few rows.

    Its times say where the distributed clips were cut from, and are part of their names.
    """
    clip = "_".join(str(record[name]).strip() for name in ("videoid", "start", "end"))
    if not re.fullmatch(_CLIP, clip):
        if "workerid" not in record.columns.by_name:
            return record_entries(record, options)
        raise BadRow(
            "not an MSVD clip",
            f"{clip[:60]!r} is not a YouTube id with a start and end in whole seconds; "
            "use the file as it was downloaded, since spreadsheets rewrite numbers and ids that start with '-'",
        )
    tag, caption = language_tag(str(record["language"] or "")), record["description"]
    if not tag and str(caption or "").strip():
        raise BadRow("unknown language", "the Language cell is empty")
    if tag not in ("", "en", options.lang):
        return [LeftOut(record.place, clip, "in another language", f"it is in {tag[:40]}, which --lang would add")]
    return [Entry(record.place, clip, captions=[(tag, caption)])]


def matches_text(file: TextFile) -> bool:
    return any(found and found[2] and "\t" not in found[2] for found in map(_DESCRIPTION.fullmatch, file.first_rows()))


def read_text(file: TextFile, options: ReadOptions) -> Iterator[Row]:
    for place, text in file.rows():
        if found := _DESCRIPTION.fullmatch(text):
            yield Entry(place, found[1], captions=(("en", found[2]),))
        elif not text.startswith("#"):
            yield BadRow("no clip and caption", "expected YOUTUBEID_START_END, a space and a caption").at(place)


def is_id_map(file: TextFile) -> bool:
    return any(map(_MAPPING.fullmatch, file.first_rows()))


def read_id_maps(files: Sequence[TextFile]) -> Callable[[Entry], None]:
    """Return the edit that gives an entry its `vidN` as id and its YouTube name as media, whichever it had."""
    names: dict[str, tuple[str, str]] = {}
    for place, text in (row for file in files for row in file.rows()):
        found = _MAPPING.fullmatch(text)
        if not found:
            raise ReelcapError(f"{place}: expected YOUTUBEID_START_END, a space and vidN")
        both = found[2].lower(), found[1]
        for name in both:
            if names.setdefault(name, both) != both:
                raise ReelcapError(f"{place}: {name} is mapped twice")

    def rename(entry: Entry) -> None:
        if entry.key in names:
            entry.id, media = names[entry.key]
            entry.media = entry.media or media

    return rename
