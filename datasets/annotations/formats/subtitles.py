"""SubRip and WebVTT: each cue captions a part of the video that the file is named after."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from reelcap.datasets.annotations.cells import join_lines
from reelcap.datasets.annotations.rows import BadRow, Entry, Row, read_or_leave_out

SUBTITLE_EXTENSIONS = (".srt", ".vtt")

_TIMING = re.compile(r"\s*-?\d+:\d.*->")
# The word joiner is what `reelcap caption` puts in text that would pass for markup.
_MARKUP = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}|\u2060", re.IGNORECASE)
_OPENINGS = {"srt": ["1"], "vtt": ["WEBVTT", ""]}
_EMPTY_CUES = {"srt": "00:00:00,000 --> 00:00:01,000", "vtt": "00:00.000 --> 00:01.000"}


def read_cues(where: str, text: str, extension: str, media: str, lang: str) -> Iterator[Row]:
    """The library passes over a damaged cue in silence, so it is given one cue at a time."""
    lines = text.split("\n")
    starts = [at for at, line in enumerate(lines) if _TIMING.match(line)]
    kind = extension.removeprefix(".")
    for start, end in pairwise([*starts, len(lines)]):
        # The next cue's number or name comes before its times, and is no text of this one.
        cue = [*lines[start:end], *([_EMPTY_CUES[kind]] if end < len(lines) else [])]
        yield from read_or_leave_out(_read_cue, f"{where}, line {start + 1}", cue, kind, media, lang)


def _read_cue(place: str, lines: Sequence[str], kind: str, media: str, lang: str) -> Iterator[Entry]:
    import webvtt

    timed = webvtt.from_buffer([*_OPENINGS[kind], lines[0], "text"], kind).captions if "-->" in lines[0] else []
    if not timed:
        raise BadRow("not a time", f"expected times such as {_EMPTY_CUES[kind]}, not {lines[0].strip()[:60]!r}")
    text = "".join(cue.raw_text for cue in webvtt.from_buffer([*_OPENINGS[kind], *lines], kind).captions[:1])
    caption = join_lines(_MARKUP.sub("", text))
    captions = [(lang, html.unescape(caption) if kind == "vtt" else caption)]
    yield Entry(place, media=media, captions=captions, start=timed[0].start, end=timed[0].end)
