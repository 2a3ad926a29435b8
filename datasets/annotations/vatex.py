"""VATEX's JSON: a list of videos, each with ten English and ten Chinese captions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.entries import Entry
from reelcap.datasets.annotations.files import json_objects
from reelcap.datasets.annotations.splits import split_in_name
from reelcap.errors import ReelcapError

_TRANSLATED = 5  # the last captions of the two lists translate each other; the others were written separately


def is_vatex(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and "videoID" in first and first.keys().isdisjoint(("id", "media"))


def read_vatex(path: Path, document: list[Any]) -> Iterator[Entry]:
    split = split_in_name(path)
    for place, video in json_objects(path, document, "video", {"videoID"}):
        english, chinese = video.get("enCap", []), video.get("chCap", [])
        if (
            not isinstance(english, list)
            or not isinstance(chinese, list)
            or video.keys().isdisjoint(("enCap", "chCap"))
        ):
            raise ReelcapError(f"{place}: expected a list of captions in enCap, chCap or both")
        if english and chinese and len(english) != len(chinese):
            raise ReelcapError(
                f"{place}: {len(english)} captions in enCap cannot be paired with {len(chinese)} in chCap"
            )
        captions = [("en", text) for text in english] + [("zh", text) for text in chinese]
        pairs = [{"en": en, "zh": zh} for en, zh in zip(english, chinese, strict=False)][-_TRANSLATED:]
        yield Entry(place, video["videoID"], None, split, captions, pairs)
