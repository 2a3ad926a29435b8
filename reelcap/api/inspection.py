"""A look at a shard folder before training on it. This does not import PyTorch."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from math import inf

import numpy as np

from reelcap.api.contact_sheet import is_contact_sheet, write_contact_sheet
from reelcap.datasets.clips import Clip
from reelcap.datasets.reader import ShardFolder
from reelcap.eval.tokenize import is_scored_by_character, tokenize
from reelcap.files import output_file
from reelcap.storage import Address, locate

SHOWN = 20


@dataclass(frozen=True)
class CaptionCounts:
    """Of one language in one split. Lengths are in `unit`s."""

    split: str
    lang: str
    clips: int  # that have a caption
    captions: int
    unit: str
    shortest: int
    median: float
    percentile_95: float
    longest: int


@dataclass(frozen=True)
class Overlap:
    """Clips in different splits that show the same thing, which makes the held-out scores too good."""

    cause: str
    ids: dict[str, list[str]]  # by split


@dataclass(frozen=True)
class Inspection:
    built_with: str
    clips: dict[str, int]  # by split
    captions: list[CaptionCounts]
    skipped: dict[str, str]  # the reason for each clip id that was left out
    overlaps: list[Overlap]
    sheet: str | None

    def text(self) -> str:
        counts = ", ".join(f"{count} {split}" for split, count in self.clips.items())
        lines = [f"{sum(self.clips.values())} clips ({counts}), built with {self.built_with}", ""]
        lines += ["split  language   clips  captions  length: least, median, 95%, most"]
        lines += [
            f"{row.split:7}{row.lang:9}{row.clips:7}{row.captions:10}  "
            f"{row.shortest}, {row.median:g}, {row.percentile_95:g}, {row.longest} {row.unit}s"
            for row in self.captions
        ]
        lines += ["", f"Skipped: {len(self.skipped)}"]
        lines += [f"  {clip}: {reason}" for clip, reason in list(self.skipped.items())[:SHOWN]]
        lines += [f"In two splits: {len(self.overlaps)}"]
        for overlap in self.overlaps[:SHOWN]:
            places = (f"{', '.join(ids[:3])}{', ...' * (len(ids) > 3)} ({split})" for split, ids in overlap.ids.items())
            lines += [f"  {' and '.join(places)}: {overlap.cause}"]
        if max(len(self.skipped), len(self.overlaps)) > SHOWN:
            lines += ["--json lists them all"]
        return "\n".join(lines + [f"The contact sheet is {self.sheet}"] * bool(self.sheet))


def inspect_shards(folder: Address, *, sheet: Address | None = None) -> Inspection:
    """Count a shard folder's clips and captions, and find clips in two splits. `sheet` is a PNG file to draw."""
    shards = ShardFolder(locate(folder))
    file = None if sheet is None else output_file(locate(sheet), is_contact_sheet)
    clips = {split: list(shards.clips(split)) for split in shards.manifest.splits}
    for split in clips:
        shards.check_sizes(split)
    if file:
        write_contact_sheet(file, shards, clips)
    return Inspection(
        built_with=shards.manifest.visual.describe(),
        clips=shards.manifest.counts(),
        captions=[
            _count(own, split, lang)
            for split, own in clips.items()
            for lang in sorted({lang for clip in own for lang in clip.captions})
        ],
        skipped={clip.id: clip.reason for clip in shards.manifest.skipped},
        overlaps=_overlaps(shards, clips),
        sheet=str(file) if file else None,
    )


def _count(clips: list[Clip], split: str, lang: str) -> CaptionCounts:
    lengths = [len(tokenize(text, lang).split()) for clip in clips for text in clip.captions.get(lang, ())]
    unit, captioned = "character" if is_scored_by_character(lang) else "word", sum(lang in c.captions for c in clips)
    median, high = np.percentile(lengths, [50, 95], method="inverted_cdf").tolist()
    return CaptionCounts(split, lang, captioned, len(lengths), unit, min(lengths), median, high, max(lengths))


def _overlaps(shards: ShardFolder, clips: dict[str, list[Clip]]) -> list[Overlap]:
    by_file: dict[str, list[Clip]] = defaultdict(list)
    by_content: dict[bytes, list[Clip]] = defaultdict(list)
    for split, own in clips.items():
        for clip, (shard, sample) in zip(own, shards.places(split), strict=True):
            # Features can differ in their last bit with the batch that they were in; previews cannot.
            stored = (
                [shards.preview(shard, sample)] if shard.previews_sha256 else shards.members(shard, sample).values()
            )
            by_content[hashlib.sha256(b"".join(filter(None, stored))).digest()].append(clip)
            by_file[clip.media].append(clip)
    groups = [("the same pictures", own) for own in by_content.values() if len({clip.media for clip in own}) > 1]
    for own in by_file.values():
        if len({clip.split for clip in own}) > 1:
            shared = any(a.split != b.split and _meet(a, b) for a, b in combinations(own, 2))
            groups.append(("the same file" if shared else "other parts of the same file", own))
    return [
        Overlap(cause, {split: [clip.id for clip in own if clip.split == split] for split in splits})
        for cause, own in groups
        if len(splits := dict.fromkeys(str(clip.split) for clip in own)) > 1
    ]


def _meet(first: Clip, second: Clip) -> bool:
    return max(first.start or 0, second.start or 0) < min(first.end or inf, second.end or inf)
