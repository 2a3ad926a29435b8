"""One picture of some clips of each split, as the encoder saw them, each with a caption."""

import io
import textwrap

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from reelcap.base.files import write_result
from reelcap.base.storage import Location
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.frames import span_centres
from reelcap.datasets.shards.previews import SIDE, preview_frames
from reelcap.datasets.shards.reader import ShardFolder

CLIPS = {"train": 12, "val": 6, "test": 6}
COLUMNS, FRAMES, GAP, TEXT_HEIGHT, LINE_CHARS = 3, 4, 16, 54, 66
_MARK = "reelcap contact sheet"


def is_contact_sheet(head: bytes) -> bool:
    return _MARK.encode() in head


def write_contact_sheet(file: Location, shards: ShardFolder, clips: dict[str, list[Clip]]) -> None:
    shown = []
    for split, own in clips.items():
        positions = shards.places(split)
        shown += [(own[at], positions[at]) for at in span_centres(0, len(own), min(CLIPS[split], len(own)))]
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
