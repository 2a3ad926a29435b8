"""Read and write files of predicted captions, and match their ids to the references'."""

import gzip
import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from reelcap.errors import ReelcapError
from reelcap.files import write_file
from reelcap.storage import Location

Prediction = tuple[str | int, str]

MAX_FILE_CHARS = 200_000_000
_IDS_SHOWN = 5
_NON_SPACE = re.compile(r"\S")
_FILE_EXTENSION = re.compile(r"\.(?:[a-z]{2,4}\d?|m4v|3gp)$", re.IGNORECASE)
_FINAL_NUMBER = re.compile(r"[0-9]+$")
_LEADING_ZEROS = re.compile(r"^0+(?=[0-9])")
_ID_HEADING = re.compile(r"(?:(?:image|video|clip)[ _]?)?id", re.IGNORECASE)
_CAPTION_HEADING = re.compile("caption|prediction", re.IGNORECASE)


def read_predictions(path: Path) -> list[Prediction]:
    """Read COCO results (bare, wrapped in an object, or as JSON Lines) or `id<TAB>caption` text, gzipped or not."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError as error:
        raise ReelcapError(f"{path} is not UTF-8 text. Save it as UTF-8, or end its name in .gz if gzipped.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise ReelcapError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if len(text) > MAX_FILE_CHARS:
        raise ReelcapError(f"{path} is longer than {MAX_FILE_CHARS:,} characters, the limit for predictions.")

    parse = _parse_json if text.lstrip().startswith(("[", "{")) else _parse_table
    predictions = list(parse(text, path))
    if not predictions:
        raise ReelcapError(f"{path} holds no predictions.")
    return predictions


def is_predictions(head: bytes) -> bool:
    """Whether a file that starts so is one that `write_predictions` wrote."""
    with suppress(zlib.error):
        head = zlib.decompressobj(wbits=31).decompress(head, 100)
    return head.startswith(b'[\n{"image_id": ')


def write_predictions(path: Location, predictions: Mapping[str, str]) -> None:
    """Write COCO results, gzipped if the name ends in `.gz`."""
    # Escaped to ASCII, because other scorers open the file in the locale's encoding.
    rows = ",\n".join(json.dumps({"image_id": key, "caption": caption}) for key, caption in predictions.items())
    content = f"[\n{rows}\n]\n".encode()
    try:
        write_file(path, gzip.compress(content, mtime=0) if path.name.lower().endswith(".gz") else content)
    except OSError as error:
        raise ReelcapError(f"Cannot write {path}: {error.strerror or error}") from error


def match_predictions(
    predictions: Sequence[Prediction], reference_ids: Collection[str], *, subset: bool = False
) -> dict[str, str]:
    """Key each caption by its reference id: the same string, or else the one id that ends in the same number.

    Every reference id needs a prediction unless `subset` is set.
    """
    known = set(reference_ids)
    by_number = _group_by_final_number(reference_ids)
    matched, unknown = [], []
    for given_id, caption in predictions:
        name = str(given_id)
        candidates = [name] if name in known else by_number.get(_LEADING_ZEROS.sub("", name), [])
        if len(candidates) > 1:
            raise ReelcapError(
                f"Prediction id {name} is ambiguous: it could be {_first_few(candidates)}. Give the ids in full."
            )
        if candidates:
            matched.append((candidates[0], caption))
        else:
            unknown.append(name)

    if unknown:
        raise ReelcapError(
            f"{len(unknown)} of {len(predictions)} predictions have ids that are not in the references: "
            f"{_first_few(unknown)}. Reference ids look like {_first_few(list(reference_ids))}. "
            "Check that both files are of the same data set and split."
        )
    if repeated := [name for name, count in Counter(name for name, _ in matched).items() if count > 1]:
        raise ReelcapError(f"There is more than one prediction for {_first_few(repeated)}. Keep one for each clip.")
    captions = dict(matched)
    if not subset and (missing := [name for name in reference_ids if name not in captions]):
        raise ReelcapError(
            f"{len(missing)} of {len(known)} reference clips have no prediction: {_first_few(missing)}. "
            "Add them, or pass --subset to score only the predicted clips."
        )
    return captions


def _parse_json(text: str, path: Path) -> Iterator[Prediction]:
    rows = (row for value in _json_values(text, path) for row in _unwrap(value, path))
    for number, row in enumerate(rows, 1):
        where = f"{path}, prediction {number}"
        if not isinstance(row, dict) or not {"image_id", "caption"} <= row.keys():
            raise ReelcapError(f'{where}: expected an object with "image_id" and "caption", found {_excerpt(row)}')
        given_id, caption = row["image_id"], row["caption"]
        if isinstance(given_id, float) and given_id.is_integer():  # as data frames write them
            given_id = int(given_id)
        if type(given_id) not in (str, int):
            raise ReelcapError(f'{where}: "image_id" must be a string or an integer, not {_excerpt(given_id)}')
        if not isinstance(caption, str):
            raise ReelcapError(f'{where}: "caption" must be a string, not {_excerpt(caption)}')
        yield given_id, caption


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
    if not isinstance(value, dict) or "image_id" in value:
        return [value]
    keys = [
        key
        for key, rows in value.items()
        if isinstance(rows, list) and any(isinstance(row, dict) and "caption" in row for row in rows)
    ]
    if len(keys) > 1:
        raise ReelcapError(f"{path} holds several lists of captions: {_first_few(keys)}. Keep only the one to score.")
    return value[keys[0]] if keys else [value]


def _parse_table(text: str, path: Path) -> Iterator[Prediction]:
    # `splitlines` would also break at separators such as U+2028 inside a caption.
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    header = _cells(lines[0][1]) if lines else []
    id_column, caption_column = _column(header, _ID_HEADING), _column(header, _CAPTION_HEADING)
    if id_column is None or caption_column is None:
        id_column, caption_column, width = 0, 1, 2
    else:
        lines, width = lines[1:], len(header)
    for number, line in lines:
        cells = _cells(line)
        if len(cells) <= max(id_column, caption_column) or not cells[id_column] or any(cells[width:]):
            raise ReelcapError(f"{path}, line {number}: expected JSON or id<TAB>caption, found {_excerpt(line)}")
        yield cells[id_column], cells[caption_column]


def _cells(line: str) -> list[str]:
    return [_unquote(cell.strip()) for cell in line.split("\t")]


def _column(header: list[str], heading: re.Pattern[str]) -> int | None:
    """The column with this heading, if there is exactly one."""
    columns = [column for column, cell in enumerate(header) if heading.fullmatch(cell)]
    return columns[0] if len(columns) == 1 else None


def _unquote(cell: str) -> str:
    """Undo a spreadsheet's quoting. A CSV reader would let a caption's stray quote swallow the next rows."""
    if re.fullmatch(r'"(?:[^"]|"")*"', cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _group_by_final_number(ids: Collection[str]) -> dict[str, list[str]]:
    """Keys have no leading zeros. A file extension is passed over, so the number of `clip7.mp4` is 7."""
    groups = defaultdict(list)
    for name in ids:
        if number := _FINAL_NUMBER.search(_FILE_EXTENSION.sub("", name)):
            groups[_LEADING_ZEROS.sub("", number[0])].append(name)
    return groups


def _first_few(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:_IDS_SHOWN]))
    return f"{shown} and {len(names) - _IDS_SHOWN} more" if len(names) > _IDS_SHOWN else shown


def _excerpt(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."
