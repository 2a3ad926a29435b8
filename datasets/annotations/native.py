"""The native format: one JSON object for each clip, as JSON Lines or in an array."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path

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
    fields = {key.strip().lower(): value for key, value in item.items()}
    if len(fields) < len(item):
        raise ReelcapError(f"{place}: two keys differ only in case or spacing")
    lang = fields.get("lang") or fields.get("language") or lang

    captions: list[tuple[object, object]] = []
    for value in (fields.get("captions"), fields.get("caption")):
        for tag, sentences in value.items() if isinstance(value, dict) else [(lang, value)]:
            captions += [(tag, sentence) for sentence in (sentences if isinstance(sentences, list) else [sentences])]

    pairs = fields.get("pairs") or []
    if not isinstance(pairs, list) or not all(isinstance(pair, dict) for pair in pairs):
        raise ReelcapError(f'{place}: pairs must be a list of objects such as {{"en": "a dog", "de": "ein Hund"}}')

    if fields.keys().isdisjoint(("caption", "captions", "pairs")):
        for key in fields:
            if get_close_matches(key, ("captions", "text", "sentences", "description"), cutoff=0.75):
                raise ReelcapError(f"{place}: it has no captions; rename the key {key!r} to 'captions'")
    return Entry(place, fields.get("id"), fields.get("media"), fields.get("split"), captions, pairs)
