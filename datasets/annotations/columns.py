"""What the columns of a table, or the keys of a JSON object, mean under the names that people give them."""

import re
from collections.abc import Iterable, Sequence

from reelcap.errors import ReelcapError
from reelcap.languages import known_language

SINGLE_COLUMNS = ("media", "id", "caption", "split", "lang", "start", "end")

_KIND = "(?:video|image|img|clip|media)"
_TIME = r"(?:(?:clip|segment|time)_?)?(?:{})(?:_?(?:time|timestamp))?(?:_?(?:s|secs?|seconds|(?:h+:)?mm:ss))?"
# For each meaning, its spellings from the surest down. The first that a header has wins.
_SPELLINGS = {
    "media": ["media", rf"{_KIND}?_?(?:file_?(?:name|path)?|path)|{_KIND}_?name", _KIND],
    "id": ["id", rf"{_KIND}_?id"],
    "split": ["split", "splits|subset"],
    "lang": ["lang", "language"],
    "start": [_TIME.format("start|begin")],
    "end": [_TIME.format("end|stop|finish")],
}
_CAPTION = re.compile(r"captions?|caption_?\d+")
_LIKE_CAPTION = re.compile("text|description|sentence")
# Columns that would say which part of a video is meant, were they understood.
_LIKE_TIME = {
    "start": re.compile(r"(?!.*date)(?:.*_)?(?:start|begin)(?:_.*|ms|frame)?|timestamps|time_range"),
    "end": re.compile(r"(?!.*date)(?:.*_)?(?:end|stop)(?:_.*|ms|frame)?"),
}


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
    if {"from", "to"} <= set(names) and {"start", "end"}.isdisjoint(names):
        names = [{"from": "start", "to": "end"}.get(name, name) for name in names]
    if {"caption", "captions", "pairs"}.isdisjoint(names):
        names = ["caption" if _LIKE_CAPTION.fullmatch(name) else name for name in names]
    return names


def parse_columns(text: str) -> dict[str, str]:
    """Turn `media=videoid,caption=name` into a map from meaning to column. Raises ReelcapError for other text."""
    columns: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        meaning, _, column = (part.strip() for part in item.partition("="))
        if not meaning or not column or columns.setdefault(meaning.lower(), column) != column:
            raise ReelcapError(
                f"--columns gives each meaning one column, as in media=videoid,caption=name; not {item!r}"
            )
    return columns


def caption_columns(names: Iterable[str]) -> dict[str, str | None]:
    """The columns that hold captions, each with the language that its name gives."""
    columns: dict[str, str | None] = {}
    for name in names:
        if _CAPTION.fullmatch(name):
            columns[name] = None
        elif name.startswith("caption_") and name != "caption_id" and (lang := known_language(name[8:])):
            columns[name] = lang
    return columns


def check_columns(written: Sequence[str], names: Sequence[str], place: str) -> None:
    for meaning in (*SINGLE_COLUMNS, *caption_columns(names)):
        if len(both := [cell.strip() for cell, name in zip(written, names, strict=False) if name == meaning]) > 1:
            raise ReelcapError(
                f"{place}: both {both[0]!r} and {both[1]!r} could be the {meaning}; "
                f"name one of them {meaning}, and the other something else"
            )
    unread = [name for own, like in _LIKE_TIME.items() if own not in names for name in filter(like.fullmatch, names)]
    if "start" in names and "end" not in names:
        unread += [name for name in names if name.startswith(("duration", "length"))]
    if unread:
        raise ReelcapError(f"{place}: {unread[0]} is not understood; give start and end in seconds, or remove it")
