"""JSON: one record for each clip, as JSON Lines or in an array, or the document of a data set."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.columns import find_columns
from reelcap.datasets.annotations.files import bare_name, parse_json, parse_json_row, read_lines, read_whole_text
from reelcap.datasets.annotations.records import Record, is_readable, read_records
from reelcap.datasets.annotations.registry import find_reader
from reelcap.datasets.annotations.rows import BadRow, LeftOut, ReadOptions, Row

_TWO_OBJECT_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")


def matches_file(path: Path) -> bool:
    return bare_name(path).suffix in (".json", ".jsonl", ".ndjson")


def read_file(path: Path, options: ReadOptions) -> Iterable[Row]:
    """JSON Lines and arrays get saved under each other's suffix, so the text tells which it is."""
    if bare_name(path).suffix != ".json" and not any(line.startswith("[") for line in islice(read_lines(path), 1)):
        return read_records(path, _json_lines(path, options), options)
    text = read_whole_text(path)
    if not text.strip() or _TWO_OBJECT_LINES.match(text):
        return read_records(path, _json_lines(path, options), options)
    document = parse_json(text, path)
    del text
    is_data_set = isinstance(document, dict) and not _is_record(document, options)
    if is_data_set and (read := find_reader("document", document)):
        return read(path, document, options)
    items = enumerate(document if isinstance(document, list) else [document], 1)
    return read_records(path, (_record(f"{path}, item {number}", item, options) for number, item in items), options)


def _is_record(document: dict[str, Any], options: ReadOptions) -> bool:
    columns = find_columns(islice(document, 200), options.columns)
    return is_readable(columns) or not document.keys().isdisjoint(("id", "media"))


def _json_lines(path: Path, options: ReadOptions) -> Iterator[Record | LeftOut]:
    prefix = f"{path}, line"
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            place = f"{prefix} {number}"
            try:
                yield _record(place, parse_json_row(line), options)
            except BadRow as error:
                yield error.at(place)


def _record(place: str, item: object, options: ReadOptions) -> Record | LeftOut:
    if isinstance(item, dict):
        return Record.of(place, item, options)
    detail = 'expected an object such as {"media": "a.mp4", "captions": ["a dog runs"]}'
    return BadRow("not an object", detail).at(place)
