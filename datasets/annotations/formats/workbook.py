"""Excel workbooks. Every visible sheet with a header row is read, and a sheet's name can give its split."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.cells import join_lines
from reelcap.datasets.annotations.columns import columns_hint
from reelcap.datasets.annotations.records import HEADER_WITHIN_ROWS, NO_HEADER, find_header, likely_header, read_records
from reelcap.datasets.annotations.rows import Entry, LeftOut, ReadOptions, Row

MAX_UNPACKED_BYTES = 500_000_000

Sheet = dict[int, list[object]]  # the rows that are not empty, by number


class _CellError:
    """What a formula such as `#NAME?` left. It is no text, so a row that needs it is left out."""

    def __init__(self, code: object) -> None:
        self.code = code

    def __repr__(self) -> str:
        return f"the spreadsheet error {self.code}"


def matches_file(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_file(path: Path, options: ReadOptions) -> list[Row]:
    """Raises ReelcapError if the file is damaged or too large, or no sheet has a header."""
    rows: list[Row] = []
    others: dict[str, list[str]] = {}
    sheets = read_sheets(path)
    for title, (sheet, is_visible) in sheets.items():
        prefix = f"{path}, sheet {title}, row"
        head = [[str(cell or "") for cell in sheet.get(at, ())] for at in range(1, HEADER_WITHIN_ROWS + 1)]
        if not is_visible or not (header := find_header(prefix, head, options)):
            others[title] = likely_header(head)
            reason = "sheet without a header" if is_visible else "hidden sheet"
            rows += [LeftOut(f"{prefix} {number}", "", reason) for number in sheet]
            continue
        below = {at: cells for at, cells in sheet.items() if at > header.row and not header.is_repeated_by(cells)}
        for row in read_records(path, (header.record(f"{prefix} {at}", below[at]) for at in below), options):
            if isinstance(row, Entry):
                row.names = ((title,),)
            rows.append(row)
    if others and len(others) == len(sheets):
        found = max(others.values(), key=len)
        raise ReelcapError(f"{path}: {NO_HEADER}: {columns_hint(found)}")
    return rows


def read_sheets(path: Path) -> dict[str, tuple[Sheet, bool]]:
    """Each sheet that is not empty, and whether it is visible."""
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ReelcapError(f"{path}: it unpacks to over {MAX_UNPACKED_BYTES:,} bytes; save it as CSV")
        # openpyxl warns of styles and extensions that it does not keep.
        with warnings.catch_warnings(action="ignore"), closing(load_workbook(path, True, data_only=True)) as book:
            sheets = {sheet.title: (dict(_rows(sheet)), sheet.sheet_state == "visible") for sheet in book.worksheets}
    except ReelcapError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each raise many kinds
        raise ReelcapError(f"{path}: cut short, encrypted or not an .xlsx workbook ({error})") from None
    return {title: sheet for title, sheet in sheets.items() if sheet[0]}


def _rows(sheet: Any) -> Iterator[tuple[int, list[object]]]:
    sheet.reset_dimensions()  # some programs write wrong ones
    for number, cells in enumerate(sheet.iter_rows(), 1):
        values = list(map(_value, cells))
        if any(value is not None and str(value).strip() for value in values):
            yield number, values


def _value(cell: Any) -> object:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "e":
        return _CellError(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if type(value) in (int, float):
        if set(cell.number_format) == {"0"} and value == int(value):  # `007` as the sheet shows it
            return str(int(value)).zfill(len(cell.number_format))
        return str(int(value) if value == int(value) else value)
    return join_lines(unescape(value)) if isinstance(value, str) else value
