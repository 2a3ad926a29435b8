"""A clip with its captions, and the names of splits and languages."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from reelcap.errors import ReelcapError

SPLITS = ("train", "val", "test")

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "validate", "validation", "valid", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PART_IN_TAR = re.compile(r"(\.tar/\d+)_\d+\.\w+$")  # video2dataset numbers the clips that it cuts from one video
_LANGUAGE_TAG = re.compile(r"[a-z0-9][a-z0-9_-]{0,34}")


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

    def record(self) -> dict[str, Any]:
        """Its fields, without the times that it does not have."""
        return {name: value for name, value in asdict(self).items() if value is not None or name == "split"}


def split_spelled(name: str) -> str | None:
    return _SPELLINGS.get(name.strip().lower())


def canonical_split(name: str) -> str:
    """Return the member of `SPLITS` that `name` spells."""
    if (split := split_spelled(name)) is None:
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

    Clips from one video stay together, or the test split would hold what was trained on. Only fewer than three videos
    are dealt part by part.
    """
    unsplit = [clip for clip in clips if clip.split is None]
    groups = {clip.id: _PART_IN_TAR.sub(r"\1", clip.media) for clip in unsplit}
    if len(set(groups.values())) < 3:
        groups = {clip.id: f"{clip.media} {clip.start} {clip.end}" for clip in unsplit}
    ranked = sorted(set(groups.values()), key=lambda group: hashlib.sha256(f"{seed}:{group}".encode()).digest())
    held_out = max(1, round(len(ranked) / 10)) if len(ranked) >= 3 else 0
    splits = dict.fromkeys(ranked[:held_out], "test") | dict.fromkeys(ranked[held_out : 2 * held_out], "val")
    return [clip if clip.split else replace(clip, split=splits.get(groups[clip.id], "train")) for clip in clips]
