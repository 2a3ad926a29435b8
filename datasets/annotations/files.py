"""Turn an annotation file into lines or JSON values, within the limits on size."""

import gzip
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.rows import BadRow
from reelcap.datasets.spill import IN_ORDER, SpillList

MAX_LINE_CHARS = 10_000_000
MAX_DOCUMENT_CHARS = 500_000_000


@dataclass(frozen=True)
class TextFile:
    path: Path
    lines: Sequence[str]

    @classmethod
    def read(cls, path: Path) -> "TextFile":
        return cls(path, SpillList(read_lines(path), IN_ORDER))

    def rows(self) -> Iterator[tuple[str, str]]:
        """Yield the place and the trimmed text of each line that is not empty."""
        for number, line in enumerate(self.lines, 1):
            if text := line.strip():
                yield f"{self.path}, line {number}", text

    def first_rows(self) -> list[str]:
        """Enough of the text to tell its format."""
        return [text for _, text in islice(self.rows(), 50)]


def bare_name(path: Path) -> Path:
    """The file's name in lower case, without `.gz`."""
    return Path(path.name.lower().removesuffix(".gz"))


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines with their endings. Only LF, CRLF and CR end a line."""
    for number, line in enumerate(_read_pieces(path), 1):
        if len(line) > MAX_LINE_CHARS:
            raise ReelcapError(f"{path}, line {number}: the line is longer than {MAX_LINE_CHARS:,} characters")
        yield line.removeprefix("\ufeff")  # files joined with `cat` keep their byte order marks


def read_whole_text(path: Path) -> str:
    """Return the whole text. A JSON document is often one line, so it has a limit of its own."""
    pieces, length = [], 0
    for piece in _read_pieces(path):
        pieces.append(piece)
        length += len(piece)
        if length > MAX_DOCUMENT_CHARS:
            raise ReelcapError(f"{path}: longer than {MAX_DOCUMENT_CHARS:,} characters; write it as JSON Lines")
    return "".join(pieces)


def parse_json(text: str, path: Path, line: int | None = None) -> Any:
    """Parse the whole text of a file or, given its number, one line. Raises ReelcapError with the place."""
    try:
        return parse_json_row(text)
    except BadRow as error:
        number = line or getattr(error.__cause__, "lineno", None)
        raise ReelcapError(f"{path}, line {number}: {error}" if number else f"{path}: {error}") from None


def parse_json_row(text: str) -> Any:
    """Parse the JSON of one row. Raises BadRow."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = "it ends too early" if error.pos >= len(text.rstrip()) else f"{error.msg}: column {error.colno}"
        raise BadRow("not valid JSON", f"not valid JSON ({cause})") from error
    except (ValueError, RecursionError) as error:
        raise BadRow("not valid JSON", f"not valid JSON ({error})") from None


def _read_pieces(path: Path) -> Iterator[str]:
    """Yield lines, an overlong one in pieces, so that a limit applies before it is all in memory."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            while piece := file.readline(MAX_LINE_CHARS + 1):
                yield piece
    except FileNotFoundError:
        raise ReelcapError(f"{path}: file not found") from None
    except UnicodeDecodeError:
        raise ReelcapError(f'{path}: not UTF-8 text; save it as UTF-8 ("CSV UTF-8" in a spreadsheet)') from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ReelcapError(f"{path}: cut short or not a gzip file ({error})") from None
    except OSError as error:
        raise ReelcapError(f"{path}: cannot read it ({error.strerror})") from None


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:60]!r} appears twice in one object")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_object_without_repeats)
