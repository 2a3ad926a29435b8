"""Tables of predictions: CSV or TSV with a header, and lines without one, such as `reelcap caption` prints."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from reelcap.base.csv_rows import StrayQuote, read_csv_rows, restored
from reelcap.base.errors import ReelcapError

# Of several, the first names the clip.
ID_KEYS = ("image_id", "video_id", "clip_id", "id", "media", "video", "image", "file_name", "file", "path")
SECONDS = re.compile(r"\d+(?:[.,]\d+)?(?:[eE][+-]?\d\d?)?")

_DELIMITERS = "\t,;"
_HEADER_WITHIN_LINES = 50
_KEYS = {key.replace("_", ""): key for key in (*ID_KEYS, "caption", "start", "end")} | {"prediction": "caption"}
_SCORE_AND_TOKENS = re.compile(r"(?:-?\d+\.\d{3}|-inf)\t.*\d\.\d\d")  # what `--best` adds to a line

_Row = tuple[str, dict[str, str]]  # its place, and its cells by key


def table_rows(text: str, path: Path) -> Iterator[_Row]:
    """Yield each row that is not empty. Raises ReelcapError for one whose cells do not fit the columns."""
    # `splitlines` would also break at separators such as U+2028 inside a caption. Joined files keep their BOMs.
    lines = [line.removeprefix("\ufeff") for line in text.split("\n")]
    for header_line, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for delimiter in _DELIMITERS:
            keys = _keys(line.split(delimiter))
            if "caption" in keys and not set(keys).isdisjoint(ID_KEYS):
                return _rows_below_header(lines, header_line, delimiter, path)
    first = next((line for line in lines if line.strip()), "")
    if "\t" in first or not (separator := re.search("[,;]", first)):
        return _printed_rows(lines, path)
    return (
        _name_cells(cells, ("id", "caption"), separator[0], place)
        for place, cells in _csv_cells(lines, 0, separator[0], path)
    )


def _keys(headings: Sequence[str]) -> list[str]:
    """The key that each heading stands for, or "" for a column that is not read."""
    return [_KEYS.get(re.sub(r'[\s_"-]', "", heading).lower(), "") for heading in headings]


def _rows_below_header(lines: Sequence[str], header_line: int, delimiter: str, path: Path) -> Iterator[_Row]:
    # In TSV that scripts write, a quote is an ordinary character. `caption` and spreadsheets quote as in CSV.
    # Only a quoted cell of several lines gives a line without a tab.
    is_plain = delimiter == "\t" and "media" not in _keys(lines[header_line].split(delimiter))
    is_plain = is_plain and all("\t" in line for line in lines[header_line:] if line.strip())
    rows = _tabbed_cells(lines, header_line, path) if is_plain else _csv_cells(lines, header_line, delimiter, path)
    place, headings = next(rows)
    keys = _keys(headings)
    if repeated := [key for key in keys if key and keys.count(key) > 1]:
        raise ReelcapError(f"{place}: two columns give the {repeated[0]}; keep one")
    for number, title in enumerate(lines[:header_line], 1):
        if sum(bool(cell.strip()) for cell in title.split(delimiter)) >= sum(map(bool, headings)):
            raise ReelcapError(f"{path}, line {number}: a full row stands above the header; move the header to the top")
    for place, cells in rows:
        if cells != headings:
            _, row = _name_cells(cells, keys, delimiter, place)
            yield place, row | {"caption": restored(row["caption"])}


def _printed_rows(lines: Sequence[str], path: Path) -> Iterator[_Row]:
    """An id, any start and end, and a caption. Of the lines that `--best` gives a clip, the first is its caption."""
    previous: list[str] = []
    for place, cells in _tabbed_cells(lines, 0, path):
        if len(cells) in (4, 6) and _SCORE_AND_TOKENS.fullmatch("\t".join(cells[-2:])):
            cells = cells[:-2]
            if cells[:-1] == previous:
                continue
            previous = cells[:-1]
        has_times = len(cells) >= 4 and all(map(SECONDS.fullmatch, cells[1:3]))
        yield _name_cells(cells, ("id", "start", "end", "caption") if has_times else ("id", "caption"), "\t", place)


def _name_cells(cells: Sequence[str], keys: Sequence[str], delimiter: str, place: str) -> _Row:
    """Pair cells with keys. Raises ReelcapError if the id or the caption is missing, or a cell is left over."""
    row = dict(zip(keys, cells, strict=False))
    given_id = row.get(next(key for key in ID_KEYS if key in keys))
    if not given_id or "caption" not in row or any(cells[len(keys) :]):
        remedy = "" if delimiter == "\t" else f"; put double quotes around a caption that holds {delimiter!r}"
        expected = delimiter.replace("\t", "<TAB>").join(key or "..." for key in keys)
        raise ReelcapError(f"{place}: expected JSON or {expected}, found {delimiter.join(cells)[:80]!r}{remedy}")
    return place, row


def _tabbed_cells(lines: Sequence[str], first: int, path: Path) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(lines[first:], first + 1):
        if line.strip():
            yield f"{path}, line {number}", [_unquote(cell.strip()) for cell in line.split("\t")]


def _unquote(cell: str) -> str:
    """Undo a spreadsheet's quoting. A CSV reader would let a caption's stray quote swallow the next rows."""
    if re.fullmatch(r'"(?:[^"]|"")*"', cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _csv_cells(lines: Sequence[str], first: int, delimiter: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    for row in read_csv_rows(path, [f"{line}\n" for line in lines], delimiter, skip=first):
        if isinstance(row, StrayQuote):
            raise ReelcapError(f"{row.place}: {row.detail}")
        yield row.place, [cell.strip() for cell in row.cells]
