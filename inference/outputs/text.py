"""Captions as tab-separated lines, JSON or JSON Lines."""

import json
import re
from dataclasses import asdict
from typing import IO

from reelcap.inference.outputs import Descriptions, OutputFormat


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
    print(json.dumps([asdict(row, dict_factory=_without_none) for row in descriptions]), file=file)


def write_json_lines(descriptions: Descriptions, file: IO[str]) -> None:
    for row in descriptions:
        print(json.dumps(asdict(row, dict_factory=_without_none)), file=file)


def _without_none(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {key: value for key, value in fields if value is not None}


TEXT = OutputFormat(write_text, holds_candidates=True)
JSON = OutputFormat(write_json, holds_candidates=True)
JSON_LINES = OutputFormat(write_json_lines, holds_candidates=True)
