"""A clip with its captions, and the names of splits and languages."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from reelcap.errors import ReelcapError

SPLITS = ("train", "val", "test")

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "validate", "validation", "valid", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_LANGUAGE_TAG = re.compile(r"[a-z0-9][a-z0-9_-]{0,34}")


@dataclass(frozen=True)
class Clip:
    """One video or image with everything that was written about it."""

    id: str
    media: str  # relative to the media folder; may lack its extension
    split: str | None = None
    captions: dict[str, list[str]] = field(default_factory=dict)  # by language
    pairs: list[dict[str, str]] = field(default_factory=list)  # one sentence in two or more languages


def canonical_split(name: str) -> str:
    """Return the member of `SPLITS` that `name` spells."""
    split = _SPELLINGS.get(name.strip().lower())
    if split is None:
        raise ReelcapError(f"unknown split {name[:60]!r}; use train, val or test")
    return split


def canonical_lang(name: str) -> str:
    """Return `name` as a lower-case language tag that is safe in a file name."""
    tag = name.strip().lower()
    if not _LANGUAGE_TAG.fullmatch(tag):
        raise ReelcapError(f"{name[:60]!r} is not a language tag; use a short one such as en, zh or pt-br")
    return tag


def assign_splits(clips: Sequence[Clip], seed: int = 0) -> list[Clip]:
    """Deal the clips that have no split into about 80% train, 10% val and 10% test, whatever their order.

    Clips that name one file stay together, or the test split would hold files that were trained on.
    """
    ranked = sorted(
        {clip.media for clip in clips if clip.split is None},
        key=lambda media: hashlib.sha256(f"{seed}:{media}".encode()).digest(),
    )
    held_out = max(1, round(len(ranked) / 10)) if len(ranked) >= 3 else 0
    splits = dict.fromkeys(ranked[:held_out], "test") | dict.fromkeys(ranked[held_out : 2 * held_out], "val")
    return [clip if clip.split else replace(clip, split=splits.get(clip.media, "train")) for clip in clips]
