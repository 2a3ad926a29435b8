"""Counts of what a shard folder holds, to check before training on it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reelcap.base.files import output_file
from reelcap.base.storage import Location
from reelcap.base.text.scripts import is_scored_by_character, scored_language
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards import format_1
from reelcap.datasets.shards.contact_sheet import is_contact_sheet, write_contact_sheet
from reelcap.datasets.shards.manifest import Overlap
from reelcap.datasets.shards.reader import ShardFolder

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
        lines += [f"  {overlap}" for overlap in self.overlaps[:SHOWN]]
        if max(len(self.skipped), len(self.overlaps)) > SHOWN:
            lines += ["--json lists them all"]
        if self.sheet:
            lines += [f"The contact sheet is {self.sheet}"]
        return "\n".join(lines)


def inspect_folder(shards: ShardFolder, sheet: Location | None, tokenize: Callable[[str, str], str]) -> Inspection:
    """Count the clips and captions, and draw the contact sheet. `tokenize` takes a caption and its language."""
    file = None if sheet is None else output_file(sheet, is_contact_sheet)
    clips = {split: list(shards.clips(split)) for split in shards.manifest.splits}
    for split in clips:
        shards.check_sizes(split)
    if file:
        write_contact_sheet(file, shards, clips)
    return Inspection(
        built_with=shards.manifest.visual.describe(),
        clips=shards.manifest.counts(),
        captions=[
            _count(own, split, lang, tokenize)
            for split, own in clips.items()
            for lang in sorted({lang for clip in own for lang in clip.captions})
        ],
        skipped={clip.id: clip.reason for clip in shards.manifest.skipped},
        overlaps=format_1.overlaps(shards) if shards.manifest.overlaps is None else shards.manifest.overlaps,
        sheet=str(file) if file else None,
    )


def _count(clips: list[Clip], split: str, lang: str, tokenize: Callable[[str, str], str]) -> CaptionCounts:
    texts = [text for clip in clips for text in clip.captions.get(lang, ())]
    scored = scored_language(lang, texts)
    lengths = [len(tokenize(text, scored).split()) for text in texts]
    unit, captioned = "character" if is_scored_by_character(scored) else "word", sum(lang in c.captions for c in clips)
    median, high = np.percentile(lengths, [50, 95], method="inverted_cdf").tolist()
    return CaptionCounts(split, lang, captioned, len(lengths), unit, min(lengths), median, high, max(lengths))
