"""What the columns of a table, or the keys of a JSON object, mean under the names that people give them."""

import re
from collections.abc import Iterable, Sequence

from reelcap.datasets.annotations.languages import LANGUAGE_TAGS
from reelcap.errors import ReelcapError

SINGLE_COLUMNS = ("media", "id", "caption", "split", "lang", "start", "end")

_KIND = "(?:video|image|img|clip|media)"
_SECONDS = "(?:_?(?:s|secs?|seconds))?"
# For each meaning, its spellings from the surest down. The first that a header has wins.
_SPELLINGS = {
    "media": ["media", rf"{_KIND}?_?(?:file_?(?:name|path)?|path)|{_KIND}_?name", _KIND],
    "id": ["id", rf"{_KIND}_?id"],
    "split": ["split", "splits|subset"],
    "lang": ["lang", "language"],
    "start": [rf"(?:start|begin)(?:_?time)?{_SECONDS}"],
    "end": [rf"(?:end|stop)(?:_?time)?{_SECONDS}"],
}
_CAPTION = re.compile(rf"captions?|caption_?\d+|caption_({'|'.join(LANGUAGE_TAGS.values())})")
_LIKE_CAPTION = re.compile("text|description|sentence")
_OTHER_UNITS = re.compile(r"(?:start|end)(?:_?time)?_?(?:ms|msec|millis\w*|frames?|idx|index|min|minutes)")


def column_names(cells: Iterable[str]) -> list[str]:
    """Each column's meaning or, if it has none, its name in lower case. A meaning comes twice where that is unclear."""
    names = [re.sub(r"[\s()\[\]_-]+", "_", cell.lower()).strip("_") for cell in cells]
    has_media = any(re.fullmatch("|".join(_SPELLINGS["media"]), name) for name in names)
    if not has_media and "id" in names and any(re.fullmatch(_SPELLINGS["id"][1], name) for name in names):
        names = ["row" if name == "id" else name for name in names]  # beside video_id, it numbers the captions
    for meaning, spellings in _SPELLINGS.items():
        for spelling in spellings:
            if found := {name for name in names if re.fullmatch(spelling, name)}:
                names = [meaning if name in found else name for name in names]
                break
    if not caption_columns(names) and "pairs" not in names:
        names = ["caption" if _LIKE_CAPTION.fullmatch(name) else name for name in names]
    return names


def caption_columns(names: Iterable[str]) -> dict[str, str | None]:
    """The columns that hold captions, each with the language that its name gives."""
    return {name: found[1] for name in names if (found := _CAPTION.fullmatch(name))}


def check_columns(written: Sequence[str], names: Sequence[str], place: str) -> None:
    for meaning in (*SINGLE_COLUMNS, *caption_columns(names)):
        if len(both := [cell.strip() for cell, name in zip(written, names, strict=False) if name == meaning]) > 1:
            raise ReelcapError(
                f"{place}: both {both[0]!r} and {both[1]!r} could be the {meaning}; "
                f"name one of them {meaning}, and the other something else"
            )
    if "start" not in names and "end" not in names:
        for name in filter(_OTHER_UNITS.fullmatch, names):
            raise ReelcapError(f"{place}: {name} is not in seconds; give start and end in seconds, or remove it")
