"""Parquet tables. Media that one holds as bytes are called `FILE.parquet/CONTENT_KEY/NAME`, like a tar's members."""

import math
import posixpath
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.columns import find_columns, normalise_column
from reelcap.datasets.annotations.records import Record, read_records
from reelcap.datasets.annotations.rows import ReadOptions, Row
from reelcap.datasets.media.parquet import content_key, parquet_rows


def matches_file(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def read_file(path: Path, options: ReadOptions) -> Sequence[Row]:
    """Raises ReelcapError if the file is damaged."""
    return read_records(path, _records(path, options), options)


def _records(path: Path, options: ReadOptions) -> Iterator[Record]:
    prefix = f"{path}, row"
    for number, row in enumerate(parquet_rows(path), 1):
        if all(value is None for value in row.values()):
            continue
        chosen = options.columns
        # Stored media win over a column of the names that they once had.
        if "media" not in chosen and (stored := [name for name in row if _is_stored(row[name])]):
            own = stored[0] if len(stored) == 1 else find_columns(stored, {}).by_meaning.get("media")
            chosen = {**chosen, "media": normalise_column(own)} if own else chosen
        columns = find_columns(row, chosen)
        media = columns.by_meaning.get("media", "")
        if isinstance(row.get(media), bytes):  # as img2dataset writes it
            row[media] = {"bytes": row[media], "path": None}
        yield Record(f"{prefix} {number}", {name: _value(row[name], path) for name in row}, columns)


def _is_stored(value: Any) -> bool:
    """Whether it is Hugging Face's Image or Video feature, or a list of one, and has its bytes."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return _is_feature(value) and bool(value["bytes"])


def _is_feature(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def _value(value: Any, file: Path) -> object:
    if _is_feature(value):
        if not value["bytes"] or not isinstance(value["bytes"], bytes):
            return value["path"]
        name = posixpath.basename(str(value["path"] or "").replace("\\", "/"))
        return f"{file.name}/{content_key(value['bytes'])}" + (f"/{name}" if name.strip(". ") else "")
    if isinstance(value, list) and any(map(_is_feature, value)):
        names = [_value(member, file) for member in value]
        return names[0] if len(names) == 1 else names
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, float):  # pandas writes a missing value as NaN, which makes a column of ids fractional
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value
