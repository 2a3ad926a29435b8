"""The native format: one JSON object for each clip, as JSON Lines or in an array."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from reelcap.datasets.annotations.columns import caption_columns, check_columns, column_names
from reelcap.datasets.annotations.entries import Entry
from reelcap.datasets.annotations.files import parse_json
from reelcap.errors import ReelcapError

_TWO_OBJECT_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")


def is_json_lines(text: str) -> bool:
    """Tell JSON Lines from one JSON document, since both get saved as `.json`."""
    return bool(_TWO_OBJECT_LINES.match(text))


def read_json_lines(path: Path, lines: Iterable[str], lang: str) -> Iterator[Entry]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield _entry(parse_json(line, path, number), f"{path}, line {number}", lang)


def read_json_array(path: Path, items: list[object], lang: str) -> Iterator[Entry]:
    for number, item in enumerate(items, 1):
        yield _entry(item, f"{path}, item {number}", lang)


def _entry(item: object, place: str, lang: str) -> Entry:
    if not isinstance(item, dict):
        raise ReelcapError(f'{place}: expected an object such as {{"media": "a.mp4", "captions": ["a dog runs"]}}')
    try:
        names, columns = _meanings(tuple(item))
    except ReelcapError as error:
        raise ReelcapError(f"{place}{error}") from None
    fields = dict(zip(names, item.values(), strict=True))
    lang = fields.get("lang") or lang

    captions: list[tuple[object, object]] = []
    for name, own in columns.items():
        for tag, sentences in fields[name].items() if isinstance(fields[name], dict) else [(own or lang, fields[name])]:
            captions += [(tag, sentence) for sentence in (sentences if isinstance(sentences, list) else [sentences])]

    pairs = fields.get("pairs") or []
    if not isinstance(pairs, list) or not all(isinstance(pair, dict) for pair in pairs):
        raise ReelcapError(f'{place}: pairs must be a list of objects such as {{"en": "a dog", "de": "ein Hund"}}')

    if not columns and "pairs" not in fields:
        for key in fields:
            if get_close_matches(key, ("captions", "text", "sentences", "description"), cutoff=0.75):
                raise ReelcapError(f"{place}: it has no captions; rename the key {key!r} to 'captions'")
    times = fields.get("start"), fields.get("end")
    return Entry(place, fields.get("id"), fields.get("media"), fields.get("split"), captions, pairs, *times)


@lru_cache
def _meanings(keys: tuple[str, ...]) -> tuple[list[str], dict[str, str | None]]:
    """Lines mostly have the same keys."""
    names = column_names(keys)
    check_columns(keys, names, "")
    return names, caption_columns(names)
