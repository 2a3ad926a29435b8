"""MSVD: the corpus CSV, `AllVideoDescriptions.txt`, the map to `vidN` ids, and MSVD-CN's Chinese captions."""

import re
from collections.abc import Iterable, Iterator, Sequence

from reelcap.datasets.annotations.entries import Entry
from reelcap.datasets.annotations.files import TextFile
from reelcap.datasets.annotations.table import Header, named_cells
from reelcap.errors import ReelcapError
from reelcap.languages import language_tag

_CLIP = r"[A-Za-z0-9_-]{11}_[0-9]+_[0-9]+"  # the YouTube id, and the start and end in seconds
_DESCRIPTION = re.compile(rf"({_CLIP})(?: +(.*))?")
_MAPPING = re.compile(rf"({_CLIP})\s+(vid\d+)", re.IGNORECASE)
_NUMBERED_FILE = re.compile(r"(vid\d+)(?:\.\w+)?")


def is_corpus(header: Header, below: Sequence[str]) -> bool:
    """Its times say where the distributed clips were cut from, and are part of their names."""
    if not {"videoid", "start", "end", "language", "description"} <= set(header.cells) or "media" in header.names:
        return False
    return "workerid" in header.cells or any(re.match(r'"?[A-Za-z0-9_-]{11}"?[,;\t]', line) for line in below)


def is_chinese(header: Header, below: Sequence[str]) -> bool:
    numbered = any(re.search(r"\bvid\d+\b", line, re.IGNORECASE) for line in below)
    return {"id", "video_id", "sentence"} == set(header.cells) - {""} and numbered


def read_corpus(file: TextFile, header: Header, lang: str) -> Iterator[Entry]:
    """Keep the rows in English and in `lang`. The corpus has dozens of languages, most with a few rows."""
    for place, cells in named_cells(file.path, header, file.lines[header.line :]):
        tag = language_tag(cells.get("lang", ""))
        if not cells["caption"].strip() or tag not in ("", "en", lang):
            continue
        clip = "_".join(cells.get(column, "").strip() for column in ("id", "start", "end"))
        if not re.fullmatch(_CLIP, clip):
            raise ReelcapError(
                f"{place}: {clip[:60]!r} is not a YouTube id with a start and end in whole seconds; "
                "use the file as it was downloaded, since spreadsheets rewrite numbers and ids that start with '-'"
            )
        if not tag:
            raise ReelcapError(f"{place}: the Language cell is empty")
        yield Entry(place, clip, captions=((tag, cells["caption"]),))


def read_chinese(file: TextFile, header: Header) -> Iterator[Entry]:
    for place, cells in named_cells(file.path, header, file.lines[header.line :]):
        found = _NUMBERED_FILE.fullmatch(cells.get("id", "").strip().lower())
        if not found:
            raise ReelcapError(
                f"{place}: expected a video_id such as vid1.mp4, as in MSVD-CN; "
                "in a table of your own, name the columns media and caption"
            )
        yield Entry(place, found[1], captions=(("zh", cells["caption"]),))


def is_descriptions(file: TextFile) -> bool:
    return any(found and found[2] and "\t" not in found[2] for found in map(_DESCRIPTION.fullmatch, file.first_rows()))


def read_descriptions(file: TextFile) -> Iterator[Entry]:
    for place, text in file.rows():
        if found := _DESCRIPTION.fullmatch(text):
            yield Entry(place, found[1], captions=(("en", found[2]),))
        elif not text.startswith("#"):
            raise ReelcapError(f"{place}: expected YOUTUBEID_START_END, a space and a caption")


def is_id_map(file: TextFile) -> bool:
    return any(map(_MAPPING.fullmatch, file.first_rows()))


def apply_id_maps(files: Sequence[TextFile], entries: Iterable[Entry]) -> None:
    """Give a clip its `vidN` as id and its YouTube name as media, whichever of the two an entry calls it."""
    names: dict[str, tuple[str, str]] = {}
    for place, text in (row for file in files for row in file.rows()):
        found = _MAPPING.fullmatch(text)
        if not found:
            raise ReelcapError(f"{place}: expected YOUTUBEID_START_END, a space and vidN")
        both = found[2].lower(), found[1]
        for name in both:
            if names.setdefault(name, both) != both:
                raise ReelcapError(f"{place}: {name} is mapped twice")
    for entry in entries:
        if entry.key in names:
            entry.id, media = names[entry.key]
            entry.media = entry.media or media
