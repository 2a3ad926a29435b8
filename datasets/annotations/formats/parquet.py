"""Parquet tables."""

import math
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.layouts import read_records
from reelcap.datasets.annotations.options import ReadOptions, find_media
from reelcap.datasets.annotations.records import Record
from reelcap.datasets.annotations.rows import Row
from reelcap.errors import ReelcapError

MAX_GROUP_BYTES = 2_000_000_000  # of a row group, unpacked


def read_parquet(path: Path, options: ReadOptions) -> list[Row]:
    """Raises ReelcapError if the file is damaged, or holds its media as bytes that are in no file."""
    return read_records(path, _records(path, options), options)


def _records(path: Path, options: ReadOptions) -> Iterator[Record]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            if any(file.metadata.row_group(at).total_byte_size > MAX_GROUP_BYTES for at in range(file.num_row_groups)):
                raise ReelcapError(f"{path}: a row group unpacks to over {MAX_GROUP_BYTES:,} bytes; write smaller ones")
            rows = (row for batch in file.iter_batches(64) for row in batch.to_pylist(maps_as_pydicts="strict"))
            for number, row in enumerate(rows, 1):
                if number == 1:
                    _refuse_embedded(path, row, options)
                if any(value is not None for value in row.values()):
                    yield Record.of(f"{path}, row {number}", {name: _value(row[name]) for name in row}, options)
    except (pyarrow.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        raise ReelcapError(f"{path}: cut short or not a Parquet file ({str(error)[:200]})") from None


def _refuse_embedded(path: Path, row: dict[str, Any], options: ReadOptions) -> None:
    """Hugging Face keeps an image or a video as its bytes and the name that it once had."""
    for column, value in row.items():
        stored = value[0] if isinstance(value, list) and value else value
        if options.media and isinstance(stored, dict) and stored.get("bytes"):
            folders = (options.media, path.parent)
            if not any(find_media(folder, stored.get("path") or "") for folder in folders):
                raise ReelcapError(
                    f"{path}: the media in its column {column} are stored inside it; "
                    "write them to files, and put their names in that column"
                )


def _value(value: object) -> object:
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        return value["path"]
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, float):  # pandas writes a missing value as NaN, which makes a column of ids fractional
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value
