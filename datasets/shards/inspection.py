"""What a shard folder holds, in counts and in a contact sheet, to check before training on it."""

import io
import textwrap
from array import array
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from reelcap.base.files import output_file, write_result
from reelcap.base.storage import Location
from reelcap.base.text.scripts import is_scored_by_character, scored_language
from reelcap.base.text.texts import Texts
from reelcap.datasets.media.frames import span_centres
from reelcap.datasets.shards import format_1
from reelcap.datasets.shards.manifest import Overlap
from reelcap.datasets.shards.previews import SIDE, preview_frames
from reelcap.datasets.shards.reader import ShardFolder

SHOWN = 20
SHEET_CLIPS = {"train": 12, "val": 6, "test": 6}
COLUMNS, FRAMES, GAP, TEXT_HEIGHT, LINE_CHARS = 3, 4, 16, 54, 66
_MARK = "reelcap contact sheet"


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
    file = None if sheet is None else output_file(sheet, is_ours=lambda head: _MARK.encode() in head)
    for split in shards.manifest.splits:
        shards.check_sizes(split)
    if file:
        _write_contact_sheet(file, shards)
    return Inspection(
        built_with=shards.manifest.visual.describe(),
        clips=shards.manifest.counts(),
        captions=[
            _count(shards, split, lang, tokenize)
            for split in shards.manifest.splits
            for lang in sorted({lang for clip in shards.clips(split) for lang in clip.captions})
        ],
        skipped={clip.id: clip.reason for clip in shards.manifest.skipped},
        overlaps=format_1.overlaps(shards) if shards.manifest.overlaps is None else shards.manifest.overlaps,
        sheet=str(file) if file else None,
    )


def _count(shards: ShardFolder, split: str, lang: str, tokenize: Callable[[str, str], str]) -> CaptionCounts:
    texts = Texts(lambda: (text for clip in shards.clips(split) for text in clip.captions.get(lang, ())))
    scored = scored_language(lang, texts.summary.spread)
    lengths = array("i", (len(tokenize(text, scored).split()) for text in texts))
    unit = "character" if is_scored_by_character(scored) else "word"
    captioned = sum(lang in clip.captions for clip in shards.clips(split))
    median, high = np.percentile(lengths, [50, 95], method="inverted_cdf").tolist()
    return CaptionCounts(split, lang, captioned, len(lengths), unit, min(lengths), median, high, max(lengths))


def _write_contact_sheet(file: Location, shards: ShardFolder) -> None:
    """Draw some clips of each split as the encoder saw them, each with a caption."""
    shown = []
    for split in shards.manifest.splits:
        positions = shards.positions(split)
        chosen = [positions[at] for at in span_centres(0, len(positions), min(SHEET_CLIPS[split], len(positions)))]
        shown += [(shards.clip(*position), position) for position in chosen]
    width, height = FRAMES * (SIDE + 1) + GAP, SIDE + TEXT_HEIGHT + GAP
    sheet = Image.new("RGB", (COLUMNS * width + GAP, -(-len(shown) // COLUMNS) * height + GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for number, (clip, position) in enumerate(shown):
        left, top = GAP + number % COLUMNS * width, GAP + number // COLUMNS * height
        preview = shards.preview(*position)
        for at, frame in enumerate(preview_frames(preview, FRAMES) if preview else ()):
            sheet.paste(frame, (left + at * (SIDE + 1), top))
        if not preview:
            draw.text((left, top + SIDE // 2), "these shards keep no pictures", "grey", font)
        caption = next((texts[0] for texts in clip.captions.values()), "(no caption)")
        draw.text((left, top + SIDE + 3), f"{clip.split}: {' '.join(clip.id.split())}"[:LINE_CHARS], "grey", font)
        lines = textwrap.wrap(caption, LINE_CHARS, max_lines=2, placeholder=" ...")
        draw.multiline_text((left, top + SIDE + 20), "\n".join(lines), "black", font)
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", _MARK)
    sheet.save(png := io.BytesIO(), "PNG", pnginfo=mark)
    write_result(file, png.getvalue())
