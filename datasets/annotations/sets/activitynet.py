"""An object from each clip's name to its record, as in ActivityNet Captions, or to its captions alone."""

from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.records import Record, read_records
from reelcap.datasets.annotations.rows import ReadOptions, Row
from reelcap.datasets.media.files import MEDIA_EXTENSIONS


def matches_document(document: dict[str, Any]) -> bool:
    keyed = [isinstance(value, dict) or name.lower().endswith(MEDIA_EXTENSIONS) for name, value in document.items()]
    return 2 * sum(keyed) > len(keyed)


def read_document(path: Path, document: dict[str, Any], options: ReadOptions) -> list[Row]:
    return read_records(path, (_record(path, name, value, options) for name, value in document.items()), options)


def _record(path: Path, name: str, value: object, options: ReadOptions) -> Record:
    record = Record.of(f"{path}, {name[:200]}", value if isinstance(value, dict) else {"captions": value}, options)
    return record.with_fields(options, "video_id", "image_id", id=name)
