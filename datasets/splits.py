"""Deciding each clip's split."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from reelcap.datasets.clips import Clip

_PART_IN_TAR = re.compile(r"(\.tar/\d+)_\d+\.\w+$")  # video2dataset numbers the clips that it cuts from one video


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
