"""Reading a table that names a media file in each row: a user's list, or the output of `reelcap caption`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from reelcap.base.csv_rows import csv_cells, loose_cells
from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.columns import Columns, find_columns
from reelcap.datasets.annotations.files import TextFile, parse_json, read_lines, read_whole_text
from reelcap.datasets.annotations.formats.table import DELIMITERS
from reelcap.datasets.annotations.formats.workbook import read_sheets
from reelcap.datasets.annotations.records import HEADER_WITHIN_ROWS
from reelcap.datasets.media.files import MEDIA_EXTENSIONS
from reelcap.datasets.media.parquet import parquet_rows

TABLE_EXTENSIONS = (".txt", ".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
Row = tuple[str, Mapping[str, Any]]  # its place, and its cells by column


def table_rows(file: Path, name: str) -> Iterator[Row]:
    """Yield the rows that are not empty. `name` gives the format. Raises ReelcapError for one that cannot be read."""
    suffix = Path(name).suffix.lower()
    if suffix == ".parquet":
        yield from ((f"{name}, row {number}", row) for number, row in enumerate(parquet_rows(file), 1))
    elif suffix == ".json":
        items = parse_json(read_whole_text(file), Path(name))
        for number, item in enumerate(items if isinstance(items, list) else [items], 1):
            yield f"{name}, item {number}", item if isinstance(item, dict) else {"media": item}
    elif suffix in (".jsonl", ".txt"):
        for number, line in enumerate(read_lines(file), 1):
            if text := line.strip():
                item = parse_json(text, Path(name), number) if suffix == ".jsonl" else text
                yield f"{name}, line {number}", item if isinstance(item, dict) else {"media": item}
    elif suffix == ".xlsx":
        for title, (sheet, is_visible) in read_sheets(file).items():
            cells = [(f"{name}, sheet {title}, row {at}", [str(cell or "") for cell in sheet[at]]) for at in sheet]
            yield from _below_header(iter(cells), name) if is_visible else ()
    else:
        lines = TextFile.read(file).lines
        heads = ((line, mark) for line in lines[:HEADER_WITHIN_ROWS] for mark in DELIMITERS)
        delimiter = next((mark for line, mark in heads if _media_column(loose_cells(line, mark))), "\t")
        yield from _below_header(csv_cells(Path(name), lines, delimiter), name)


def media_of(row: Row) -> str:
    """The file that a row names, or "" if its cell is empty. Raises ReelcapError if no column names one."""
    place, cells = row
    if not (column := _media_column(list(cells))):
        raise ReelcapError(f"{place}: no column names a file; call one of them media, not {', '.join(cells)[:200]}")
    return str(cells[column] or "").strip()


def has_times(row: Row) -> bool:
    meanings = find_columns(row[1], {}).by_meaning
    return any(row[1].get(meanings.get(side, "\0")) not in (None, "") for side in ("start", "end"))


def _media_column(header: Sequence[str]) -> str | None:
    columns: Columns = find_columns(header, {})
    return columns.by_meaning.get("media") or columns.by_name.get("url") or columns.by_name.get("uri")


def _below_header(rows: Iterator[tuple[str, list[str]]], name: str) -> Iterator[Row]:
    """A single column of file names needs no header."""
    head = list(islice(rows, HEADER_WITHIN_ROWS))
    at = next((at for at, (_, cells) in enumerate(head) if _media_column(cells)), -1)
    header = head[at][1] if at >= 0 else ["media"]
    names = [cells for _, cells in (head[:at] if at >= 0 else head) if cells[0].lower().endswith(MEDIA_EXTENSIONS)]
    if at >= 0 and names:
        raise ReelcapError(f"{head[at][0]}: files are listed above the header; move the header to the top")
    if at < 0 and (not names or any(any(cells[1:]) for _, cells in head)):
        raise ReelcapError(f"{name}: no header row with a column called media or path; add one")
    for part in (head[at + 1 :], rows):
        for place, cells in part:
            if any(cells[len(header) :]):
                raise ReelcapError(f"{place}: more cells than the header has; put double quotes around the file's name")
            if cells != header:
                yield place, dict(zip(header, cells + [""] * len(header), strict=False))
