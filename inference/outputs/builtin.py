"""Captions as tab-separated lines, JSON, JSON Lines, CSV or TSV, and those of one video as SubRip or WebVTT."""

import csv
import html
import json
import re
from functools import partial
from typing import IO

from reelcap.base.csv_rows import inert
from reelcap.inference.description import COLUMNS
from reelcap.inference.outputs import Descriptions, OutputFormat, as_utf8


def one_line(text: str | None) -> str:
    """Replace tabs and line breaks, which would start another column, row or cue, with a space."""
    return re.sub(r" *[\t\r\n]\s*", " ", text or "")


def write_text(descriptions: Descriptions, file: IO[str]) -> None:
    for row in descriptions:
        place = row.media if row.start is None else f"{row.media}\t{row.start:.10g}\t{row.end:.10g}"
        if not row.best:
            file.write(f"{place}\t{one_line(row.caption)}\n")
        for candidate in row.best or ():
            tokens = "  ".join(f"{one_line(token) or '␣'} {probability:.2f}" for token, probability in candidate.tokens)
            file.write(f"{place}\t{one_line(candidate.caption)}\t{candidate.score:.3f}\t{tokens}\n")


def write_json(descriptions: Descriptions, file: IO[str]) -> None:
    file.write("[")
    for number, row in enumerate(descriptions):
        file.write((", " if number else "") + json.dumps(row.record()))
    file.write("]\n")


def write_json_lines(descriptions: Descriptions, file: IO[str]) -> None:
    for row in descriptions:
        print(json.dumps(row.record()), file=file)


def write_sheet(descriptions: Descriptions, file: IO[str], delimiter: str) -> None:
    """Write a table to correct in a spreadsheet and give to `shards build`."""
    file.write("\ufeff")  # the byte order mark tells a spreadsheet that this is UTF-8
    # Quoted, a cell stays whole in a spreadsheet that splits at semicolons too.
    sheet = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    sheet.writerow(COLUMNS)
    sheet.writerows([_cell(column, getattr(row, column)) for column in COLUMNS] for row in descriptions)


def _cell(column: str, value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return inert(as_utf8(value), "./" if column in ("media", "saved_as") else "'") if isinstance(value, str) else value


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
    """Return each cue's times and text. Neighbouring windows with the same caption make one cue; shots never do."""
    cues: list[tuple[float | None, float | None, str]] = []
    for row in descriptions:
        if row.caption:
            continues = row.shot is None and cues and cues[-1][1:] == (row.start, row.caption)
            cues.append((cues.pop()[0] if continues else row.start, row.end, row.caption))
    return [(f"{_timestamp(start)} --> {_timestamp(end)}", one_line(text)) for start, end, text in cues]


def _timestamp(seconds: float | None) -> str:
    ms = round(1000 * (seconds or 0))
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms % 60_000 / 1000:06.3f}"


TEXT = OutputFormat(write_text, holds_candidates=True)
JSON = OutputFormat(write_json, holds_candidates=True)
JSON_LINES = OutputFormat(write_json_lines, holds_candidates=True)
CSV = OutputFormat(partial(write_sheet, delimiter=","))
TSV = OutputFormat(partial(write_sheet, delimiter="\t"))
SRT = OutputFormat(write_srt, subtitles=True)
VTT = OutputFormat(write_vtt, subtitles=True)
