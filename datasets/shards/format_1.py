"""Reconstructing what shard folders of format version 1 do not record, so that they can be built again."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from reelcap.base.text.tags import language_tag
from reelcap.datasets.annotations import Annotations
from reelcap.datasets.clips import Clip, canonical_path
from reelcap.datasets.media.duplicates import are_copies, find_copies
from reelcap.datasets.shards.manifest import Overlap, Shard, Skipped
from reelcap.datasets.shards.previews import make_preview, sign_preview
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import APPEARANCE, FRAMES, Pixels
from reelcap.datasets.shards.splits import find_overlaps
from reelcap.datasets.spill import IN_ORDER, SpillDict, SpillList


def respell(annotations: Annotations, stored: Iterable[Clip], skipped: Sequence[Skipped]) -> Annotations:
    """Return the annotations with the stored spelling of ids, paths and languages, if they are otherwise the same.

    Version 1 may hold `./1.png` or `english`. Another spelling would change the fingerprint, and stop its runs.
    """
    unread = (Clip(clip.id, clip.media) for clip in skipped)
    known = SpillList(chain(unread, (replace(clip, split=None) for clip in stored)), IN_ORDER)
    if len(known) != len(annotations.clips) or all(_normalised(clip) == clip for clip in known):
        return annotations
    by_id, clips = SpillDict[str, Clip | None]((canonical_path(clip.id), clip) for clip in known), SpillList[Clip]()
    for clip in annotations.clips:
        old, new = by_id.get(canonical_path(clip.id)), _normalised(clip)
        by_id[canonical_path(clip.id)] = None
        if old is None or _normalised(old) not in (new, Clip(new.id, new.media)):
            return annotations
        named = replace(clip, id=old.id, media=old.media)
        clips.append(replace(named, captions=old.captions, pairs=old.pairs) if old.captions else named)
    rows = SpillDict((clip.id, annotations.rows[own.id]) for clip, own in zip(clips, annotations.clips, strict=True))
    return replace(annotations, clips=clips, rows=rows)


def appearance_changed(folder: ShardFolder, shard: Shard, sample: int, pixels: Pixels) -> bool:
    """Compare a sample with what its file gives today, since version 1 has no hash of the file."""
    if APPEARANCE in pixels:
        return not np.array_equal(pixels[APPEARANCE], folder.read(shard, sample).streams[APPEARANCE])
    preview = folder.preview(shard, sample)
    return preview is not None and not are_copies(sign_preview(preview), sign_preview(make_preview(pixels[FRAMES])))


def overlaps(folder: ShardFolder) -> list[Overlap]:
    """Find the clips in two splits by comparing the stored pictures or features."""
    clips, signatures, hashes = [], {}, {}
    for split in folder.manifest.splits:
        for clip, position in zip(folder.clips(split), folder.positions(split), strict=True):
            clips.append(clip)
            if preview := folder.preview(*position):
                signatures[clip.id] = sign_preview(preview)
            else:
                hashes[clip.id] = hashlib.sha256(b"".join(folder.members(*position).values())).hexdigest()
    return find_overlaps(clips, {**hashes, **find_copies(signatures)})


def _normalised(clip: Clip) -> Clip:
    """Return what shards store of a clip, in the spelling that annotations are read in."""

    def by_tag(texts: dict[str, Any]) -> dict[str, Any]:
        return {language_tag(lang): text for lang, text in texts.items()}

    named = replace(clip, id=canonical_path(clip.id), media=canonical_path(clip.media), split=None, source=None)
    return replace(named, captions=by_tag(clip.captions), pairs=list(map(by_tag, clip.pairs)))
