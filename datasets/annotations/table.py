"""CSV and TSV with a header row, as spreadsheets save them and people type them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reelcap.datasets.annotations.columns import caption_columns, check_columns, column_names
from reelcap.datasets.annotations.entries import Entry
from reelcap.errors import ReelcapError

HEADER_WITHIN_LINES = 50

_FILE_NAME = r"[^\n]*\S\.[A-Za-z]\w{2,3}"
_LINE_BREAK = re.compile(r" *\n[ \n]*")


@dataclass(frozen=True)
class Header:
    line: int  # counted from 1
    delimiter: str
    names: list[str]  # of every column, used or not
    spaced: bool  # whether a space follows its delimiters
    cells: list[str]  # as written, in lower case

    @cached_property
    def caption(self) -> str:
        """The first column of captions."""
        return next(iter(caption_columns(self.names)))


def find_header(path: Path, lines: Sequence[str]) -> Header | None:
    """Return the first row that names a caption column and a media or id column. Rows above it are titles."""
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t":
            written = loose_cells(line, delimiter)
            names = column_names(written)
            if not caption_columns(names) or ("media" not in names and "id" not in names):
                continue
            check_columns(written, names, f"{path}, line {number}")
            header = Header(number, delimiter, names, f"{delimiter} " in line, _lowered(written))
            for above, title in enumerate(lines[: number - 1], 1):
                cells = dict(zip(names, loose_cells(title, delimiter), strict=False))
                if cells.get(header.caption) and re.fullmatch(_FILE_NAME, cells.get("media", "")):
                    raise ReelcapError(f"{path}, line {above}: data above the header; move line {number} to the top")
            return header
    return None


def read_table(path: Path, header: Header, lines: Iterable[str], lang: str) -> Iterator[Entry]:
    """Read `lines`, the ones below the header."""
    columns = caption_columns(header.names).items()
    for place, cells in named_cells(path, header, lines):
        stated = cells.get("lang", "").strip() or lang
        captions = [(own or stated, join_lines(cells.get(name, ""))) for name, own in columns]
        times = cells.get("start"), cells.get("end")
        yield Entry(place, cells.get("id"), cells.get("media"), cells.get("split"), captions, (), *times)


def named_cells(path: Path, header: Header, lines: Iterable[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the place of each row below the header, and its cells by column name."""
    below = read_rows(path, lines, header.delimiter, header.line + 1)
    rows, caption = [row for row in below if _lowered(row.cells) != header.cells], header.caption
    # Empty cells past the last column are harmless only if every row has them; else a stray delimiter made them.
    width = max(len(header.names), min((len(row.cells) for row in rows), default=0))
    for row in rows:
        if len(row.cells) > width or any(map(str.strip, row.cells[len(header.names) :])) or _is_shifted(row, header):
            raise ReelcapError(
                f"{row.place}: the cells do not line up with the header's {len(header.names)} columns; "
                f"put double quotes around a cell that holds {header.delimiter!r}"
            )
        cells = dict(zip(header.names, row.cells, strict=False))
        if caption not in cells:
            raise ReelcapError(
                f"{row.place}: the row ends before its caption; separate cells with {header.delimiter!r}"
            )
        yield row.place, cells | {caption: join_lines(cells[caption])}


def join_lines(cell: str) -> str:
    return _LINE_BREAK.sub(" ", cell)


@dataclass(slots=True)
class Row:
    place: str
    text: str  # as written
    cells: list[str]


def read_rows(path: Path, lines: Iterable[str], delimiter: str, number: int) -> Iterator[Row]:
    """Yield the rows that are not empty. `number` is that of the first line."""
    consumed: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line

    # Two stray quotes pair up and hide the rows between them in one cell.
    hidden_row = re.compile(rf"\n[^\s{delimiter}]+\.[A-Za-z]\w{{2,3}} *{delimiter}")
    try:
        for cells in csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True, strict=True):
            if len(consumed) > 1 and any(map(hidden_row.search, cells)):
                raise csv.Error("the cell runs on into the next row")
            if any(map(str.strip, cells)):
                yield Row(f"{path}, line {number}", "".join(consumed), cells)
            number += len(consumed)
            consumed.clear()
    except csv.Error as error:
        raise ReelcapError(
            f"{path}, line {number}: a quote is unclosed or misplaced, or a cell is far too long ({error}); "
            'quote the whole cell, and write a quote inside it as ""'
        ) from None


def _is_shifted(row: Row, header: Header) -> bool:
    """Spot `a.mp4,a dog, running` under three columns: only the delimiter in prose has a space after it."""
    column, gap = header.names.index(header.caption), f"{header.delimiter} "
    if header.spaced or len(row.cells) <= column + 1 or header.names[column + 1] == "split":  # a split checks itself
        return False
    caption, following = row.cells[column : column + 2]
    return bool(following.strip()) and caption + gap + following in row.text and gap + caption not in row.text


def loose_cells(line: str, delimiter: str) -> list[str]:
    """The cells of one line, whatever the state of its quotes."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _lowered(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]
