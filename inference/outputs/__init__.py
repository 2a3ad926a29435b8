"""Captions as lines, JSON, a sheet or subtitles. In each, a caption stays text whatever it holds."""

import csv
import html
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from reelcap.base.storage.sheets import inert

if TYPE_CHECKING:
    from reelcap.inference.captioning import Description

SUBTITLES = ("srt", "vtt")
SHEETS = ("csv", "tsv")
_BREAK = re.compile(r" *[\t\r\n]\s*")


def as_text(descriptions: Iterable["Description"]) -> Iterator[str]:
    for described in descriptions:
        times = "" if described.start is None else f"\t{described.start:.10g}\t{described.end:.10g}"
        if not described.best:
            yield f"{described.media}{times}\t{_one_line(described.caption)}\n"
        for candidate in described.best or ():
            tokens = "  ".join(f"{_one_line(token) or '␣'} {chance:.2f}" for token, chance in candidate.tokens)
            yield f"{described.media}{times}\t{_one_line(candidate.caption)}\t{candidate.score:.3f}\t{tokens}\n"


def as_json(descriptions: Iterable["Description"]) -> Iterator[str]:
    yield json.dumps(list(map(_record, descriptions))) + "\n"


def as_json_lines(descriptions: Iterable["Description"]) -> Iterator[str]:
    return (json.dumps(_record(described)) + "\n" for described in descriptions)


def as_sheet(descriptions: Iterable["Description"], delimiter: str) -> Iterator[str]:
    """`shards build` reads it back. The byte order mark tells a spreadsheet that it is UTF-8."""
    rows = ((inert(one.media, "./"), inert(str(one.caption)), one.start, one.end) for one in descriptions)
    yield "\ufeff"
    for row in chain([("media", "caption", "start", "end")], rows):
        line = io.StringIO()
        # Quoted, a cell stays whole in a spreadsheet that splits at semicolons too.
        csv.writer(line, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(row)
        yield line.getvalue()


def as_srt(descriptions: Iterable["Description"]) -> Iterator[str]:
    for number, cue in enumerate(_cues(descriptions), 1):
        # SRT has no escapes. An invisible word joiner keeps a player from finding a tag or a time in the text.
        text = _one_line(cue.caption).replace("<", "<\u2060").replace("{", "{\u2060").replace("-->", "--\u2060>")
        yield f"{number}\n{_times(cue).replace('.', ',')}\n{text}\n\n"


def as_vtt(descriptions: Iterable["Description"]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for cue in _cues(descriptions):
        yield f"{_times(cue)}\n{html.escape(_one_line(cue.caption), quote=False)}\n\n"


FORMATS: dict[str, Callable[[Iterable["Description"]], Iterator[str]]] = {
    "text": as_text,
    "json": as_json,
    "jsonl": as_json_lines,
    "csv": partial(as_sheet, delimiter=","),
    "tsv": partial(as_sheet, delimiter="\t"),
    "srt": as_srt,
    "vtt": as_vtt,
}


def _record(described: "Description") -> dict[str, object]:
    return {key: value for key, value in asdict(described).items() if value is not None}


def _one_line(text: str | None) -> str:
    """A tab would start another column, and a line break another row or cue."""
    return _BREAK.sub(" ", text or "")


def _cues(descriptions: Iterable["Description"]) -> list["Description"]:
    """Neighbouring windows with one caption make one cue."""
    cues: list[Description] = []
    for described in descriptions:
        if cues and (cues[-1].caption, cues[-1].end) == (described.caption, described.start):
            cues[-1] = replace(cues[-1], end=described.end)
        elif described.caption:
            cues.append(described)
    return cues


def _times(cue: "Description") -> str:
    moments = (round(1000 * (seconds or 0)) for seconds in (cue.start, cue.end))
    return " --> ".join(f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms % 60_000 / 1000:06.3f}" for ms in moments)
