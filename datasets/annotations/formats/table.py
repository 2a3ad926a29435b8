"""CSV and TSV, as spreadsheets save them and people type them."""

import re
from collections.abc import Iterator, Sequence

from reelcap.base.csv_rows import CsvRow, StrayQuote, loose_cells, read_csv_rows, restored
from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.cells import join_lines
from reelcap.datasets.annotations.columns import columns_hint
from reelcap.datasets.annotations.files import TextFile
from reelcap.datasets.annotations.records import (
    HEADER_WITHIN_ROWS,
    NO_HEADER,
    Header,
    Record,
    find_header,
    likely_header,
    read_records,
)
from reelcap.datasets.annotations.rows import BadRow, Entry, LeftOut, ReadOptions, Row, read_or_leave_out
from reelcap.datasets.spill import IN_ORDER, SpillList

DELIMITERS = ",;\t|"
_CAPTION_OUTPUT = ["media", "caption", "start", "end"]  # `reelcap caption` puts an apostrophe before a formula
_COLUMN_NAME = re.compile(r"(media|video|image|clip|file)?[ _-]?(id|name|path)?", re.IGNORECASE)


def read_table(file: TextFile, options: ReadOptions) -> Sequence[Row] | None:
    """Return the rows below the header, or None if no row is a header."""
    head, prefix = file.lines[:HEADER_WITHIN_ROWS], f"{file.path}, line"
    headers = {mark: find_header(prefix, [loose_cells(line, mark) for line in head], options) for mark in DELIMITERS}
    if not (found := [(header.row, mark, header) for mark, header in headers.items() if header]):
        return None
    _, delimiter, header = min(found, key=lambda one: one[0])
    return read_records(file.path, _records(file, header, delimiter), options)


def unknown_format(file: TextFile) -> ReelcapError:
    """Return the error for text that no reader knows, with the cells of the row that looks most like a header."""
    head = file.lines[:HEADER_WITHIN_ROWS]
    found = max((likely_header([loose_cells(line, mark) for line in head]) for mark in DELIMITERS), key=len)
    if len(found) > 1:
        return ReelcapError(f"{file.path}: {NO_HEADER}: {columns_hint(found)}, or add a header")
    return ReelcapError(
        f"{file.path}: expected a table with a header row, lines of an id, a tab and a caption, or a split list with "
        "one name a line; JSON needs a name that ends in .json or .jsonl"
    )


def _records(file: TextFile, header: Header, delimiter: str) -> Iterator[Record | LeftOut]:
    below = read_csv_rows(file.path, file.lines, delimiter, header.row)
    rows, lengths = SpillList[CsvRow | StrayQuote](block=IN_ORDER), set()
    for row in below:
        if isinstance(row, StrayQuote):
            rows.append(row)
        elif not header.is_repeated_by(row.cells):
            rows.append(row)
            lengths.add(len(row.cells))
    count, is_spaced = len(header.cells), f"{delimiter} " in file.lines[header.row - 1]
    # Empty cells past the last column are harmless only if every row has them; else a stray delimiter made them.
    width = max(count, min(lengths, default=0))
    is_output, may_shift = header.cells[:4] == _CAPTION_OUTPUT, not is_spaced and count > header.caption + 1
    for row in rows:
        if isinstance(row, StrayQuote):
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


def matches_tabbed_text(file: TextFile) -> bool:
    """Whether at least half of the first lines have two cells, and the first is no header."""
    rows = [row.split("\t") for row in file.first_rows()]
    has_two_cells = 2 * sum(len(cells) == 2 for cells in rows) >= len(rows) > 0
    return has_two_cells and not _COLUMN_NAME.fullmatch(rows[0][0].strip())


def read_tabbed_text(file: TextFile, options: ReadOptions) -> Iterator[Row]:
    """Read headerless `id<TAB>caption` lines, the usual form of MSVD's references. Quotes are ordinary characters."""
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            yield from read_or_leave_out(_read_tabbed_line, f"{file.path}, line {number}", line, options.lang)


def _read_tabbed_line(place: str, line: str, lang: str) -> Iterator[Entry]:
    clip_id, tab, caption = line.partition("\t")
    if not tab:
        raise BadRow("too few cells", "expected an id, a tab and a caption")
    if "\t" in caption.strip():
        raise BadRow("too many cells", "more than two columns; name them in a header row, such as media and caption")
    if clip_id.startswith('"'):
        raise BadRow("stray quote", "quoted cells are read only below a header row; add one with id and caption")
    yield Entry(place, clip_id, captions=[(lang, caption)])
