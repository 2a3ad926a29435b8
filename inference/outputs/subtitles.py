"""Captions of one video as SubRip or WebVTT subtitles."""

import html
from typing import IO

from reelcap.inference.outputs import Descriptions, OutputFormat
from reelcap.inference.outputs.text import one_line


def write_srt(descriptions: Descriptions, file: IO[str]) -> None:
    for number, (times, text) in enumerate(_cues(descriptions), 1):
        # SRT has no escapes. An invisible word joiner keeps a player from finding a tag or a time in the text.
        text = text.replace("<", "<\u2060").replace("{", "{\u2060").replace("-->", "--\u2060>")
        file.write(f"{number}\n{times.replace('.', ',')}\n{text}\n\n")


def write_vtt(descriptions: Descriptions, file: IO[str]) -> None:
    file.write("WEBVTT\n\n")
    for times, text in _cues(descriptions):
        file.write(f"{times}\n{html.escape(text, quote=False)}\n\n")


def _cues(descriptions: Descriptions) -> list[tuple[str, str]]:
    """Return each cue's times and text. Neighbouring windows with the same caption make one cue."""
    cues: list[tuple[float | None, float | None, str]] = []
    for row in descriptions:
        if row.caption:
            continues = cues and cues[-1][1:] == (row.start, row.caption)
            cues.append((cues.pop()[0] if continues else row.start, row.end, row.caption))
    return [(f"{_timestamp(start)} --> {_timestamp(end)}", one_line(text)) for start, end, text in cues]


def _timestamp(seconds: float | None) -> str:
    ms = round(1000 * (seconds or 0))
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms % 60_000 / 1000:06.3f}"


SRT = OutputFormat(write_srt, subtitles=True)
VTT = OutputFormat(write_vtt, subtitles=True)
