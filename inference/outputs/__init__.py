"""The output formats of `reelcap caption`. A new one is a module here, and its line in `FORMATS`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, Any

from reelcap.inference.description import Description

# By --format, which is also the file extension. A module is imported only when its format is chosen.
FORMATS = {
    "text": "builtin:TEXT",
    "json": "builtin:JSON",
    "jsonl": "builtin:JSON_LINES",
    "csv": "builtin:CSV",
    "tsv": "builtin:TSV",
    "parquet": "parquet:PARQUET",
    "srt": "builtin:SRT",
    "vtt": "builtin:VTT",
}
Descriptions = Iterable[Description]


@dataclass(frozen=True)
class OutputFormat:
    """`write` gets the captioned files as they are ready, and an open file. A caption must stay text, never markup."""

    write: Callable[[Descriptions, IO[Any]], None]
    binary: bool = False  # the file takes bytes, and --out is required
    holds_candidates: bool = False  # those of --best
    subtitles: bool = False  # it takes one video, in shots or windows


def as_utf8(value: Any) -> Any:
    """A table is UTF-8 throughout, so other bytes in a file's name become escapes."""
    return value.encode(errors="surrogateescape").decode(errors="backslashreplace") if isinstance(value, str) else value
