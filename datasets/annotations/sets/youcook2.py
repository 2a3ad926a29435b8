"""YouCook2: `database` has each video's subset, and its annotations, each a `segment` in seconds and a `sentence`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.files import with_keys
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import Entry, ReadOptions, Row, read_or_leave_out
from reelcap.datasets.annotations.source_videos import youtube_source


def matches_document(document: dict[str, Any]) -> bool:
    return isinstance(document.get("database"), dict)


def read_document(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    for name, video in document["database"].items():
        yield from read_or_leave_out(_read_video, f"{path}, {name[:200]}", name, video, options)


def _read_video(place: str, name: str, item: object, options: ReadOptions) -> Iterator[Row]:
    video = with_keys(item, "annotations")

    def read_part(place: str, part: object) -> Iterator[Entry]:
        fields = {key: with_keys(part, "segment", "sentence")[key] for key in ("segment", "sentence")}
        for entry in record_entries(Record.of(place, fields, options), options):
            # The authors' script downloads to SUBSET/RECIPE_TYPE/.
            folder = options.media and f"{video.get('subset')}/{video.get('recipe_type')}"
            entry.id, entry.media, entry.split = None, options.in_subfolder(folder, name), video.get("subset")
            entry.source = youtube_source(video.get("video_url"))
            yield entry

    parts = video["annotations"] or []
    for number, part in enumerate(parts if isinstance(parts, list) else [parts], 1):
        yield from read_or_leave_out(read_part, f"{place}, part {number}", part)
    if not parts:
        yield Entry(place, name)
