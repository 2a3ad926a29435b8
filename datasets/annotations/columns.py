"""What the columns of a table, or the keys of a JSON object, mean under the names that people give them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tags import known_language

MEANINGS = ("media", "id", "caption", "prompt", "split", "lang", "start", "end", "times", "source")
NO_TIMES = "none"  # as in --columns times=none, for files that are already cut

_KIND = "(?:video|image|img|clip|media)"
_TIME = r"(?:(?:clip|segment|time)_?)?(?:{})(?:_?(?:time|timestamp))?(?:_?(?:s|secs?|seconds|(?:h+:)?mm:ss))?"
# For each meaning, its spellings from the most certain down. The first that a header has wins.
_SPELLINGS = {
    "media": ["media", rf"{_KIND}?_?(?:file_?(?:name|path)?|path)|{_KIND}_?name", _KIND],
    "id": ["id", rf"{_KIND}_?id"],
    "caption": ["captions?", "text|description|sentence", "caps?|texts|sentences"],
    "prompt": ["prompt"],
    "pairs": ["pairs"],
    "split": ["split", "splits|subset"],
    "lang": ["lang", "language"],
    "start": [_TIME.format("start|begin")],
    "end": [_TIME.format("end|stop|finish")],
}
_MORE_CAPTIONS = re.compile(r"caption_?\d+|caption_(\w+)")
# Columns that would say which part of a video is meant, were they understood.
_LIKE_TIME = {
    "start": re.compile(r"(?!.*date)(?:.*_)?(?:t?start|begin|onset)(?:_.*|ms|frame)?|t_?0|(?:from|in)_(?:time|s|sec)"),
    "end": re.compile(r"(?!.*date)(?:.*_)?(?:t?end|stop)(?:_.*|ms|frame)?|(?:to|out)_(?:time|s|sec)"),
}


@dataclass(frozen=True)
class Columns:
    """The meaning of a header. Every column goes by the name that the file gave it."""

    by_name: dict[str, str]  # from its normalised name to each column
    by_meaning: dict[str, str]  # from a meaning to its column
    captions: dict[str, str | None]  # the columns of captions, each with the language that its name gives
    unknown: dict[str, str]  # as `by_name`, for the columns without a meaning
    problem: str  # why rows with this header cannot be read, if so

    @property
    def names_a_clip(self) -> bool:
        return "media" in self.by_meaning or "id" in self.by_meaning

    @property
    def has_text(self) -> bool:
        return bool(self.captions) or "pairs" in self.by_meaning


def parse_columns(text: str) -> dict[str, str]:
    """Turn `media=videoid,caption=name` into a map from meaning to column. Raises ReelcapError for other text."""
    columns: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        meaning, _, column = (part.strip() for part in item.partition("="))
        if not meaning or not column or columns.setdefault(meaning.lower(), column) != column:
            raise ReelcapError(
                f"--columns gives each meaning one column, as in media=videoid,caption=name; {item!r} does not"
            )
    return columns


def check_chosen_columns(chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the choice of --columns with normalised names. Raises ReelcapError for an unknown meaning."""
    normalised = {normalise_column(meaning): normalise_column(column) for meaning, column in chosen.items()}
    for meaning in normalised:
        if meaning not in MEANINGS and not _is_more_captions(meaning):
            raise ReelcapError(
                f"--columns takes MEANING=COLUMN, and {meaning!r} is no meaning: use {', '.join(MEANINGS)}, "
                "caption_2 or caption_de"
            )
    return normalised


def normalise_column(name: str) -> str:
    return re.sub(r"[\s()\[\]_-]+", "_", name.lower()).strip("_")


def columns_hint(found: Iterable[str]) -> str:
    """The end of a refusal: the columns that are there, and how to say which to use."""
    names = [name.strip()[:40] for name in found if name.strip()]
    return (
        f"its columns are {', '.join(names[:40]) or 'missing'}; name the ones to use with "
        "--columns media=COLUMN,caption=COLUMN"
    )


def find_columns(written: Iterable[str], chosen: Mapping[str, str]) -> Columns:
    """Say what a header means. `chosen`, from `check_chosen_columns`, wins for the columns that this header has."""
    return _find_columns(tuple(written), tuple(chosen.items()))


@lru_cache
def _find_columns(written: tuple[str, ...], choice: tuple[tuple[str, str], ...]) -> Columns:
    by_name = {normalise_column(column): column for column in written}
    chosen = {meaning: name for meaning, name in choice if name in by_name}
    free = [(name, column) for column in written if (name := normalise_column(column)) not in chosen.values()]
    found = {meaning: _best_match(spellings, free) for meaning, spellings in _SPELLINGS.items()}
    clip_ids = [column for name, column in by_name.items() if re.fullmatch(_SPELLINGS["id"][1], name)]
    if clip_ids and not found["media"]:  # beside video_id, id numbers the captions
        found["id"] = [column for _, column in free if column in clip_ids]
    if {"from", "to"} <= by_name.keys() and not found["start"] and not found["end"]:
        found["start"], found["end"] = [by_name["from"]], [by_name["to"]]
    if found["pairs"]:
        found["caption"] = _best_match(_SPELLINGS["caption"][:1], free)
    if "caption" not in chosen:
        for name, column in free:
            if _is_more_captions(name):
                found.setdefault(name, []).append(column)
    if {"caption", "captions"} <= by_name.keys():
        found["caption"], found["caption_0"] = [by_name["caption"]], [by_name["captions"]]
    is_cut = ("times", NO_TIMES) in choice
    if is_cut or "times" in chosen:
        found["start"] = found["end"] = []
    found |= {meaning: [by_name[name]] for meaning, name in chosen.items()}

    meanings = {meaning: columns[0] for meaning, columns in found.items() if columns}
    in_order = sorted(meanings.items(), key=lambda item: written.index(item[1]))
    captions = {column: _caption_language(meaning) for meaning, column in in_order if meaning.startswith("caption")}
    by_meaning = {meaning: column for meaning, column in meanings.items() if not meaning.startswith("caption")}
    unknown = {name: column for name, column in by_name.items() if column not in meanings.values()}
    problem = _ambiguity(found) or ("" if is_cut or "times" in by_meaning else _unread_time(by_meaning, unknown))
    return Columns(by_name, by_meaning, captions, unknown, problem)


def _best_match(spellings: list[str], columns: list[tuple[str, str]]) -> list[str]:
    matches = ([column for name, column in columns if re.fullmatch(spelling, name)] for spelling in spellings)
    return next(filter(None, matches), [])


def _is_more_captions(name: str) -> bool:
    """`caption_2` or `caption_de`, but not `caption_id` or `caption_length`."""
    found = _MORE_CAPTIONS.fullmatch(name)
    return bool(found and (not found[1] or _caption_language(name)))


def _caption_language(name: str) -> str | None:
    suffix = name.removeprefix("caption").strip("_")
    return known_language(suffix.replace("_", "-")) if suffix not in ("", "id", "no") else None


def _ambiguity(found: Mapping[str, list[str]]) -> str:
    for meaning, columns in found.items():
        if len(columns) > 1:
            first, second = (column.strip() for column in columns[:2])
            remedy = f"choose with --columns {meaning}={first}"
            remedy = "rename one of them" if normalise_column(first) == normalise_column(second) else remedy
            return f"both {first!r} and {second!r} could be the {meaning}; {remedy}"
    return ""


def _unread_time(by_meaning: Mapping[str, str], unknown: Mapping[str, str]) -> str:
    unread = [
        name for own, like in _LIKE_TIME.items() if own not in by_meaning for name in unknown if like.fullmatch(name)
    ]
    if "start" in by_meaning and "end" not in by_meaning:
        unread += [name for name in unknown if name.startswith(("duration", "length"))]
    return unread_time(unknown[unread[0]]) if unread else ""


def unread_time(column: str) -> str:
    return (
        f"{column.strip()} is not understood, and may say which part of the video is meant; name columns in seconds "
        f"with --columns start=COLUMN,end=COLUMN or times=COLUMN, or pass --columns times={NO_TIMES} for whole files"
    )
