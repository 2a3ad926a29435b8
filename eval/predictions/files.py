"""Read and write files of predicted captions: JSON, CSV or TSV, and the lines that `reelcap caption` prints."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from reelcap.base.csv_rows import csv_cells, restored, tabbed_cells
from reelcap.base.errors import ReelcapError
from reelcap.base.files import write_result
from reelcap.base.storage import Location
from reelcap.eval.predictions.ids import first_few

MAX_FILE_CHARS = 200_000_000
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_NON_SPACE = re.compile(r"\S")
# A bracket that opens a file's name, as in "[raw] a.mp4<TAB>a dog", opens no JSON.
_JSON = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:["\[\]{]|$))')
# Of several, the first names the clip.
_ID_KEYS = ("image_id", "video_id", "clip_id", "id", "media", "video", "image", "file_name", "file", "path")
_SECONDS = re.compile(r"\d+(?:[.,]\d+)?(?:[eE][+-]?\d\d?)?")

_DELIMITERS = "\t,;"
_HEADER_WITHIN_LINES = 50
_KEYS = {key.replace("_", ""): key for key in (*_ID_KEYS, "caption", "start", "end")} | {"prediction": "caption"}
_SCORE_AND_TOKENS = re.compile(r"(?:-?\d+\.\d{3}|-inf)\t.*\d\.\d\d")  # what `--best` adds to a line

_Row = tuple[str, dict[str, str]]  # its place, and its cells by key


class Prediction(NamedTuple):
    id: str  # a clip's id, or the path of its file
    caption: str
    start: float | None = None  # in seconds, for a part of a video
    end: float | None = None


def read_predictions(path: Path) -> list[Prediction]:
    """Read JSON (a list, one inside an object, or JSON Lines) or a table, gzipped or not. The content decides.

    Raises ReelcapError, with the file and the line or row, for anything that cannot be read.
    """
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError as error:
        raise ReelcapError(f"{path} is not UTF-8 text. Save it as UTF-8, or end its name in .gz if gzipped.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise ReelcapError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if len(text) > MAX_FILE_CHARS:
        raise ReelcapError(f"{path} is longer than {MAX_FILE_CHARS:,} characters, the limit for predictions.")

    parse = _json_rows if _JSON.match(text) else _table_rows
    predictions = [_to_prediction(row, where) for where, row in parse(text, path)]
    if not predictions:
        raise ReelcapError(f"{path} holds no predictions.")
    return predictions


def is_predictions(head: bytes) -> bool:
    """Whether a file that starts with these bytes is one that `write_predictions` wrote."""
    return unzipped_head(head).startswith(b'[\n{"image_id": "')


def unzipped_head(head: bytes) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(wbits=_GZIP_WINDOW).decompress(head, max_length=1024)
    return head


def write_predictions(path: Location, predictions: Mapping[str, str]) -> None:
    """Write COCO results, gzipped if the name ends in `.gz`."""
    # Escaped to ASCII, because other scorers open the file in the locale's encoding.
    rows = ",\n".join(json.dumps({"image_id": key, "caption": caption}) for key, caption in predictions.items())
    write_maybe_zipped(path, f"[\n{rows}\n]\n".encode())


def write_maybe_zipped(path: Location, content: bytes) -> None:
    try:
        write_result(path, gzip.compress(content, mtime=0) if path.name.lower().endswith(".gz") else content)
    except OSError as error:
        raise ReelcapError(f"Cannot write {path}: {error.strerror or error}") from error


def _json_rows(text: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row with its place. Raises ReelcapError for one without an id and a caption."""
    rows = (row for value in _json_values(text, path) for row in _unwrap(value, path))
    for number, row in enumerate(rows, 1):
        where = f"{path}, prediction {number}"
        if not isinstance(row, dict) or "caption" not in row or row.keys().isdisjoint(_ID_KEYS):
            raise ReelcapError(
                f'{where}: expected an object with "image_id" and "caption", or "media" and "caption"; '
                f"found {_excerpt(row)}"
            )
        yield where, row


def _json_values(text: str, path: Path) -> Iterator[Any]:
    """Yield the one value of a JSON file, or each value of a JSON Lines file."""
    decoder = json.JSONDecoder()
    position = 0
    while start := _NON_SPACE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ReelcapError(f"{path}, line {error.lineno}, column {error.colno}: bad JSON: {error.msg}") from error
        yield value


def _unwrap(value: Any, path: Path) -> list[Any]:
    """Return the rows in a list, in an object around such a list, or in a lone row."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or "caption" in value:
        return [value]
    keys = [
        key
        for key, rows in value.items()
        if isinstance(rows, list) and any(isinstance(row, dict) and "caption" in row for row in rows)
    ]
    if len(keys) > 1:
        raise ReelcapError(f"{path} holds several lists of captions: {first_few(keys)}. Keep only the one to score.")
    return value[keys[0]] if keys else [value]


def _to_prediction(row: Mapping[str, Any], where: str) -> Prediction:
    key = next(key for key in _ID_KEYS if key in row)
    given_id, caption = row[key], row["caption"]
    if isinstance(given_id, float) and given_id.is_integer():  # as data frames write them
        given_id = int(given_id)
    if type(given_id) not in (str, int):
        raise ReelcapError(f'{where}: "{key}" must be a string or an integer, not {_excerpt(given_id)}')
    if not isinstance(caption, str):
        raise ReelcapError(f'{where}: "caption" must be a string, not {_excerpt(caption)}')
    return Prediction(str(given_id), caption, _seconds(row.get("start"), where), _seconds(row.get("end"), where))


def _seconds(value: object, where: str) -> float | None:
    if value in (None, ""):
        return None
    if not _SECONDS.fullmatch(text := str(value)):
        raise ReelcapError(f"{where}: a start or end is a number of seconds, not {_excerpt(value)}")
    return float(text.replace(",", "."))


def _excerpt(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _table_rows(text: str, path: Path) -> Iterator[_Row]:
    """Yield each row that is not empty. Raises ReelcapError for one whose cells do not fit the columns."""
    # `splitlines` would also break at separators such as U+2028 inside a caption. Joined files keep their BOMs.
    lines = [line.removeprefix("\ufeff") + "\n" for line in text.split("\n")]
    for header_line, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for delimiter in _DELIMITERS:
            keys = _keys(line.split(delimiter))
            if "caption" in keys and not set(keys).isdisjoint(_ID_KEYS):
                return _rows_below_header(lines, header_line, delimiter, path)
    first = next((line for line in lines if line.strip()), "")
    if "\t" in first or not (separator := re.search("[,;]", first)):
        return _printed_rows(lines, path)
    rows = csv_cells(path, lines, separator[0])
    return (_name_cells(cells, ("id", "caption"), separator[0], place) for place, cells in rows)


def _keys(headings: Sequence[str]) -> list[str]:
    """The key that each heading stands for, or "" for a column that is not read."""
    return [_KEYS.get(re.sub(r'[\s_"-]', "", heading).lower(), "") for heading in headings]


def _rows_below_header(lines: Sequence[str], header_line: int, delimiter: str, path: Path) -> Iterator[_Row]:
    # In TSV that scripts write, a quote is an ordinary character. `caption` and spreadsheets quote as in CSV.
    # Only a quoted cell of several lines gives a line without a tab.
    is_plain = delimiter == "\t" and "media" not in _keys(lines[header_line].split(delimiter))
    is_plain = is_plain and all("\t" in line for line in lines[header_line:] if line.strip())
    rows = tabbed_cells(path, lines, header_line) if is_plain else csv_cells(path, lines, delimiter, header_line)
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
    for place, cells in tabbed_cells(path, lines):
        if len(cells) in (4, 6) and _SCORE_AND_TOKENS.fullmatch("\t".join(cells[-2:])):
            cells = cells[:-2]
            if cells[:-1] == previous:
                continue
            previous = cells[:-1]
        has_times = len(cells) >= 4 and all(map(_SECONDS.fullmatch, cells[1:3]))
        yield _name_cells(cells, ("id", "start", "end", "caption") if has_times else ("id", "caption"), "\t", place)


def _name_cells(cells: Sequence[str], keys: Sequence[str], delimiter: str, place: str) -> _Row:
    """Pair cells with keys. Raises ReelcapError if the id or the caption is missing, or a cell is left over."""
    row = dict(zip(keys, cells, strict=False))
    given_id = row.get(next(key for key in _ID_KEYS if key in keys))
    if not given_id or "caption" not in row or any(cells[len(keys) :]):
        remedy = "" if delimiter == "\t" else f"; put double quotes around a caption that holds {delimiter!r}"
        expected = delimiter.replace("\t", "<TAB>").join(key or "..." for key in keys)
        raise ReelcapError(f"{place}: expected JSON or {expected}, found {delimiter.join(cells)[:80]!r}{remedy}")
    return place, row
