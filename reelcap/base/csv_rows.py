"""The rows of users' CSV and TSV files, and keeping a spreadsheet from running their text as a formula."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from reelcap.base.errors import ReelcapError

# Leading apostrophes are passed over, so that `restored` can tell the text's own from the one that `inert` adds.
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r＝＋－＠]")


class CsvRow(NamedTuple):
    place: str  # the file and the line, for messages
    text: str  # as written
    cells: list[str]


@dataclass(slots=True)
class StrayQuote:
    """A line that cannot be split into cells. `detail` gives the cause and the remedy."""

    place: str
    detail: str


def read_csv_rows(path: Path, lines: Sequence[str], delimiter: str, skip: int = 0) -> Iterator[CsvRow | StrayQuote]:
    """Yield the rows that are not empty, after the first `skip` lines. `lines` keep their line ends.

    A stray quote costs its own line, and reading goes on with the next.
    """
    # Two stray quotes pair up and hide the rows between them in one cell.
    mark = re.escape(delimiter)
    hidden_row = re.compile(rf"\n[^\s{mark}]+\.[A-Za-z]\w{{2,3}} *{mark}")
    at, prefix = skip, f"{path}, line"
    while at < len(lines):
        first = at
        rest = map(lines.__getitem__, range(first, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                written = [lines[number] for number in range(at, first + reader.line_num)]
                if len(written) > 1 and any(map(hidden_row.search, cells)):
                    raise csv.Error("the cell runs on into the next row")
                if any(map(str.strip, cells)):
                    yield CsvRow(f"{prefix} {at + 1}", "".join(written), cells)
                at += len(written)
        except csv.Error as error:
            at += 1
            detail = (
                f"a quote is unclosed or misplaced, or a cell is far too long ({error}); "
                'quote the whole cell, and write a quote inside it as ""'
            )
            yield StrayQuote(f"{prefix} {at}", detail)


def csv_cells(path: Path, lines: Sequence[str], delimiter: str, skip: int = 0) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and the trimmed cells of each row. Raises ReelcapError at a stray quote."""
    for row in read_csv_rows(path, lines, delimiter, skip):
        if isinstance(row, StrayQuote):
            raise ReelcapError(f"{row.place}: {row.detail}")
        yield row.place, [cell.strip() for cell in row.cells]


def tabbed_cells(path: Path, lines: Sequence[str], skip: int = 0) -> Iterator[tuple[str, list[str]]]:
    """The same for TSV, which scripts often write without quoting. So a quote counts only around a whole cell."""
    for number, line in enumerate(lines[skip:], skip + 1):
        if line.strip():
            yield f"{path}, line {number}", [_unquote(cell.strip()) for cell in line.split("\t")]


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', cell) else cell


def loose_cells(line: str, delimiter: str) -> list[str]:
    """Split one line into cells, whatever the state of its quotes."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def inert(cell: str, prefix: str = "'") -> str:
    """Put `prefix` before a cell that would be a formula."""
    return prefix + cell if _FORMULA.match(cell) else cell


def restored(cell: str) -> str:
    """Remove the apostrophe that `inert` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
