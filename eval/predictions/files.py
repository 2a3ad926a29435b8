"""Read and write files of predicted captions."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.base.files import write_result
from reelcap.base.storage import Location
from reelcap.eval.predictions.ids import first_few
from reelcap.eval.predictions.tables import ID_KEYS, SECONDS, table_rows

MAX_FILE_CHARS = 200_000_000
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_NON_SPACE = re.compile(r"\S")
# A bracket that opens a file's name, as in "[raw] a.mp4<TAB>a dog", opens no JSON.
_JSON = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:["\[\]{]|$))')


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

    parse = _json_rows if _JSON.match(text) else table_rows
    predictions = [_to_prediction(row, where) for where, row in parse(text, path)]
    if not predictions:
        raise ReelcapError(f"{path} holds no predictions.")
    return predictions


def is_predictions(head: bytes) -> bool:
    """Whether a file that starts with these bytes is one that `write_predictions` wrote."""
    with suppress(zlib.error):
        head = zlib.decompressobj(wbits=_GZIP_WINDOW).decompress(head, max_length=100)
    return head.startswith(b'[\n{"image_id": "')


def write_predictions(path: Location, predictions: Mapping[str, str]) -> None:
    """Write COCO results, gzipped if the name ends in `.gz`."""
    # Escaped to ASCII, because other scorers open the file in the locale's encoding.
    rows = ",\n".join(json.dumps({"image_id": key, "caption": caption}) for key, caption in predictions.items())
    content = f"[\n{rows}\n]\n".encode()
    try:
        write_result(path, gzip.compress(content, mtime=0) if path.name.lower().endswith(".gz") else content)
    except OSError as error:
        raise ReelcapError(f"Cannot write {path}: {error.strerror or error}") from error


def _json_rows(text: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row with its place. Raises ReelcapError for one without an id and a caption."""
    rows = (row for value in _json_values(text, path) for row in _unwrap(value, path))
    for number, row in enumerate(rows, 1):
        where = f"{path}, prediction {number}"
        if not isinstance(row, dict) or "caption" not in row or row.keys().isdisjoint(ID_KEYS):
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
    key = next(key for key in ID_KEYS if key in row)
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
    if not SECONDS.fullmatch(text := str(value)):
        raise ReelcapError(f"{where}: a start or end is a number of seconds, not {_excerpt(value)}")
    return float(text.replace(",", "."))


def _excerpt(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."
