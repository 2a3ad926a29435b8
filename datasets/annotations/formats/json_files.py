"""JSON: one record for each clip, as JSON Lines or in an array, or the document of a data set."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.columns import find_columns
from reelcap.datasets.annotations.files import parse_json, parse_json_row, plain_name, read_document, read_lines
from reelcap.datasets.annotations.layouts import is_readable, read_records
from reelcap.datasets.annotations.options import ReadOptions
from reelcap.datasets.annotations.records import Record
from reelcap.datasets.annotations.rows import BadRow, LeftOut, Row
from reelcap.datasets.annotations.sets import activitynet, coco, karpathy, msrvtt, youcook2

Document = dict[str, Any]

# The first whose test passes reads the document.
DOCUMENTS: list[tuple[Callable[[Document], bool], Callable[[Path, Document, ReadOptions], Iterable[Row]]]] = [
    (msrvtt.is_msrvtt, msrvtt.read_msrvtt),
    (coco.is_coco, coco.read_coco),
    (karpathy.is_karpathy, karpathy.read_karpathy),
    (youcook2.is_youcook2, youcook2.read_youcook2),
    (activitynet.is_keyed, activitynet.read_keyed),
]
_TWO_OBJECT_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")


def read_json(path: Path, options: ReadOptions) -> Iterable[Row]:
    """JSON Lines and arrays get saved under each other's suffix, so the text tells which it is."""
    if plain_name(path).suffix != ".json" and not any(line.startswith("[") for line in islice(read_lines(path), 1)):
        return read_records(path, _json_lines(path, options), options)
    text = read_document(path)
    if not text.strip() or _TWO_OBJECT_LINES.match(text):
        return read_records(path, _json_lines(path, options), options)
    document = parse_json(text, path)
    del text
    if isinstance(document, dict) and not _is_record(document, options):
        for matches, read in DOCUMENTS:
            if matches(document):
                return read(path, document, options)
    items = enumerate(document if isinstance(document, list) else [document], 1)
    return read_records(path, (_record(f"{path}, item {number}", item, options) for number, item in items), options)


def _is_record(document: Document, options: ReadOptions) -> bool:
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
    return BadRow("not an object", 'expected an object such as {"media": "a.mp4", "captions": ["a dog runs"]}').at(
        place
    )
