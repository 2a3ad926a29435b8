"""CSV and TSV with a header row, as spreadsheets save them and people type them."""

from collections.abc import Iterator

from reelcap.base.csv_rows import CsvRow, StrayQuote, loose_cells, read_csv_rows
from reelcap.base.storage.sheets import restored
from reelcap.datasets.annotations.cells import join_lines
from reelcap.datasets.annotations.files import TextFile
from reelcap.datasets.annotations.headers import HEADER_WITHIN_ROWS, Header, find_header, likely_header
from reelcap.datasets.annotations.records import Record, read_records
from reelcap.datasets.annotations.rows import BadRow, LeftOut, ReadOptions, Row

DELIMITERS = ",;\t|"
_CAPTION_OUTPUT = ["media", "caption", "start", "end"]  # `reelcap caption` puts an apostrophe before a formula


def read_table(file: TextFile, options: ReadOptions) -> list[Row] | None:
    """Return the rows below the header, or None if no row is a header."""
    head, prefix = file.lines[:HEADER_WITHIN_ROWS], f"{file.path}, line"
    headers = {mark: find_header(prefix, [loose_cells(line, mark) for line in head], options) for mark in DELIMITERS}
    if not (found := [(header.row, mark, header) for mark, header in headers.items() if header]):
        return None
    _, delimiter, header = min(found, key=lambda one: one[0])
    return read_records(file.path, _records(file, header, delimiter), options)


def columns_found(file: TextFile) -> list[str]:
    """The cells of the row that looks most like a header, for a refusal to list."""
    head = file.lines[:HEADER_WITHIN_ROWS]
    return max((likely_header([loose_cells(line, mark) for line in head]) for mark in DELIMITERS), key=len)


def _records(file: TextFile, header: Header, delimiter: str) -> Iterator[Record | LeftOut]:
    below = read_csv_rows(file.path, file.lines, delimiter, header.row)
    rows = [row for row in below if isinstance(row, StrayQuote) or not header.is_repeated_by(row.cells)]
    count, is_spaced = len(header.cells), f"{delimiter} " in file.lines[header.row - 1]
    # Empty cells past the last column are harmless only if every row has them; else a stray delimiter made them.
    width = max(count, min((len(row.cells) for row in rows if isinstance(row, CsvRow)), default=0))
    is_output, may_shift = header.cells == _CAPTION_OUTPUT, not is_spaced and count > header.caption + 1
    rows.reverse()
    while rows:  # each is freed once it is read
        if isinstance(row := rows.pop(), StrayQuote):
            yield BadRow("stray quote", row.detail).at(row.place)
            continue
        is_shifted = may_shift and _is_shifted(row, header, delimiter)
        is_long = len(row.cells) > count and (len(row.cells) > width or any(map(str.strip, row.cells[count:])))
        if is_long or is_shifted:
            detail = (
                f"the cells do not line up with the header's {count} columns; "
                f"put double quotes around a cell that holds {delimiter!r}"
            )
            yield BadRow("cells do not line up", detail).at(row.place)
        elif len(row.cells) <= header.caption:
            detail = f"the row ends before its caption; separate cells with {delimiter!r}"
            yield BadRow("too few cells", detail).at(row.place)
        else:
            cells = map(restored, row.cells) if is_output else row.cells
            yield header.record(row.place, list(map(join_lines, cells) if "\n" in row.text[:-1] else cells))


def _is_shifted(row: CsvRow, header: Header, delimiter: str) -> bool:
    """Spot `a.mp4,a dog, running` under three columns: only the delimiter in prose has a space after it."""
    column, gap = header.caption, f"{delimiter} "
    if min(len(row.cells), len(header.cells)) <= column + 1:
        return False
    if header.cells[column + 1] == header.columns.by_meaning.get("split"):  # a split checks itself
        return False
    caption, following = row.cells[column : column + 2]
    return bool(following.strip()) and caption + gap + following in row.text and gap + caption not in row.text
