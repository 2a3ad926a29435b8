"""The header row of a table or a sheet, which may stand below a title."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.columns import Columns, find_columns
from reelcap.datasets.annotations.records import Record, is_readable
from reelcap.datasets.annotations.registry import find_reader
from reelcap.datasets.annotations.rows import ReadOptions

HEADER_WITHIN_ROWS = 50
NO_HEADER = "no header row with the columns media and caption"

_FILE_NAME = re.compile(r"[^\n]*\S\.[A-Za-z]\w{2,3}")


@dataclass(frozen=True)
class Header:
    row: int  # counted from 1
    cells: Sequence[str]
    columns: Columns

    @cached_property
    def caption(self) -> int:
        """The index of the first column of captions. Where a data set's own reader finds them, of the second."""
        return min(map(self.cells.index, self.columns.captions), default=1)

    def record(self, place: str, cells: Sequence[object]) -> Record:
        missing = len(self.cells) - len(cells)
        padded = [*cells, *[None] * missing] if missing > 0 else cells
        return Record(place, dict(zip(self.cells, padded, strict=False)), self.columns)

    def is_repeated_by(self, cells: Sequence[object]) -> bool:
        """Files that were joined keep their headers."""
        if len(cells) < 2 or str(cells[0] or "").strip().lower() != self.cells[0].strip().lower():
            return False
        pairs = zip(cells, self.cells, strict=False)
        return all(str(cell or "").strip().lower() == own.strip().lower() for cell, own in pairs)


def find_header(prefix: str, rows: Sequence[Sequence[str]], options: ReadOptions) -> Header | None:
    """Return the first row that names the columns of a clip and its captions. `prefix` goes before a row's number.

    Raises ReelcapError if that row is ambiguous, or has data above it.
    """
    for number, cells in enumerate(rows, 1):
        if len(cells) < 2 or not is_readable(columns := find_columns(cells, options.columns)):
            continue
        if columns.problem and not find_reader("record", columns):
            raise ReelcapError(f"{prefix} {number}: {columns.problem}")
        header = Header(number, cells, columns)
        for above, title in enumerate(rows[: number - 1], 1):
            media = header.record("", title).meaning("media") or ""
            if any(title[header.caption :][:1]) and _FILE_NAME.fullmatch(media):
                raise ReelcapError(f"{prefix} {above}: data above the header; move the header to the top")
        return header
    return None


def likely_header(rows: Sequence[Sequence[str]]) -> list[str]:
    """The filled cells of the first row that is as wide as most rows are."""
    filled = [[cell for cell in cells if cell.strip()] for cells in rows]
    widths = sorted(len(cells) for cells in filled if cells)
    return next((cells for cells in filled if len(cells) >= widths[len(widths) // 2]), []) if widths else []
