"""A clip with its captions, and the spellings of splits and paths."""

import posixpath
import unicodedata
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any

from reelcap.base.errors import ReelcapError

SPLITS = ("train", "val", "test")

_SPELLINGS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "validate", "validation", "valid", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


@dataclass(frozen=True)
class Clip:
    """One video or image with everything that was written about it."""

    id: str
    media: str  # relative to the media folder; may lack its extension
    split: str | None = None
    captions: dict[str, list[str]] = field(default_factory=dict)  # by language
    pairs: list[dict[str, str]] = field(default_factory=list)  # one sentence in two or more languages
    start: float | None = None  # in seconds, for a part of a longer video
    end: float | None = None
    # By language, the prompt that each caption answers, or "". A language without any prompt is absent.
    prompts: dict[str, list[str]] = field(default_factory=dict)
    source: str | None = None  # the video that it was cut from, where the annotations tell

    def record(self) -> dict[str, Any]:
        """The fields that shards store: not the source, nor the times and prompts that it does not have."""
        absent = {"source", *(name for name in ("start", "end", "prompts") if getattr(self, name) in (None, {}))}
        return {name: value for name, value in asdict(self).items() if name not in absent}


def split_spelled(name: str) -> str | None:
    return _SPELLINGS.get(name.strip().lower())


def canonical_split(name: str) -> str:
    """Return the member of `SPLITS` that `name` spells."""
    if (split := split_spelled(name)) is None:
        raise ReelcapError(f"unknown split {name[:60]!r}; use train, val or test")
    return split


@lru_cache(maxsize=1024)  # the rows of a clip mostly follow each other
def canonical_path(name: str) -> str:
    """Return one spelling for `a/b.png`, `./a//b.png` and `a\\b.png`, with composed accents. A URL stays as it is."""
    if "://" in name:
        return name
    return name and unicodedata.normalize("NFC", posixpath.normpath(name.replace("\\", "/")))
