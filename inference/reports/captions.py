"""One HTML page about the output of `reelcap caption`. The file is read once, and the page shows a bounded choice."""

import base64
import heapq
import io
import posixpath
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from reelcap.base.csv_rows import restored
from reelcap.base.errors import ReelcapError, check_range
from reelcap.base.files import output_file, write_result
from reelcap.base.storage import Address, Location, locate
from reelcap.datasets.archive.listing import find_beside, find_file, open_table, reason_of
from reelcap.datasets.archive.parts import LocalFile
from reelcap.datasets.archive.tables import TABLE_EXTENSIONS
from reelcap.datasets.media.frames import Span
from reelcap.datasets.media.isolation import DecoderDied, isolated
from reelcap.datasets.media.loading import load_whole_frames
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch
from reelcap.inference.archive.journal import failures_file
from reelcap.inference.reports.rendering import is_report, render

LEAST_CONFIDENT, FLAGGED, FAILURES, MOST_CLIPS = 24, 12, 200, 2000
FRAMES, SIDE, BINS = 3, 200, 10


class _Row(NamedTuple):
    media: str
    caption: str
    start: float | None
    end: float | None
    confidence: float | None
    loops: bool
    truncated: bool


@dataclass
class _Digest:
    """What is kept of the rows."""

    sample_size: int
    counts: dict[str, int] = field(default_factory=lambda: {"Rows": 0, "Loop": 0, "Cut off": 0, "Failures": 0})
    histogram: list[int] = field(default_factory=lambda: [0] * BINS)
    least: list[tuple[float, int, _Row]] = field(default_factory=list)  # a heap, with the most confident on top
    flagged: list[_Row] = field(default_factory=list)
    sample: list[tuple[int, _Row]] = field(default_factory=list)  # a reservoir
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def add(self, row: _Row) -> None:
        number = self.counts["Rows"]
        self.counts["Rows"] += 1
        if row.loops or row.truncated:
            self.counts["Loop"] += row.loops
            self.counts["Cut off"] += row.truncated
            if len(self.flagged) < FLAGGED:
                self.flagged.append(row)
        if row.confidence is not None:
            self.histogram[min(BINS - 1, max(0, int(BINS * row.confidence)))] += 1
            keep = heapq.heappush if len(self.least) < LEAST_CONFIDENT else heapq.heappushpop
            keep(self.least, (-row.confidence, -number, row))
        if number < self.sample_size:
            self.sample.append((number, row))
        elif (place := int(self.rng.random() * (number + 1))) < self.sample_size:
            self.sample[place] = number, row


def report_captions(captions: Address, *, out: Address, clips: int = 100) -> dict[str, int]:
    """Write a self-contained page with the least confident captions, the failures and so many random `clips`.

    Relative paths are looked for from the working folder, and then from the file's. Returns the page's counts.
    """
    check_range("--clips", clips, 0, MOST_CLIPS)
    table, digest = locate(captions), _Digest(clips)
    if not table.name.lower().endswith(TABLE_EXTENSIONS[1:]):
        raise ReelcapError(
            f"give --data with a model, or a file of captions that ends in {', '.join(TABLE_EXTENSIONS[1:])}"
        )
    file, failures = output_file(locate(out), is_report), []
    has_failures = failures_file(table).is_file()
    for row in _rows(table, "caption") if table.is_file() or not has_failures else ():
        digest.add(row)
    if has_failures:
        failures = list(islice(rest := _rows(failures_file(table), "error"), FAILURES))
        digest.counts["Failures"] = len(failures) + sum(1 for _ in rest)
    least, sample = [row for *_, row in sorted(digest.least, reverse=True)], [row for _, row in sorted(digest.sample)]
    shown, folders = list(dict.fromkeys([*least, *digest.flagged, *sample])), ["", posixpath.dirname(str(table))]
    pictures = prefetch(lambda row: _picture(row, folders), shown, threads=DECODE_THREADS, ahead=DECODE_THREADS)
    page = render(
        "captions.html",
        name=table.name,
        counts=digest.counts,
        histogram=digest.histogram,
        failures=failures,
        least=least,
        flagged=digest.flagged,
        sample=sample,
        pictures=dict(zip(shown, pictures, strict=True)),
    )
    write_result(file, page)
    return digest.counts


def _rows(table: Location, text: str) -> Iterator[_Row]:
    """Yield each row, with its cell in the column `text` as the caption."""
    is_sheet = table.name.lower().endswith((".csv", ".tsv"))
    for place, cells in open_table(find_file(str(table))):
        if "media" not in cells or text not in cells:
            cells = {name.strip().lower(): value for name, value in cells.items()}
        try:
            written = restored(cells[text]) if is_sheet else str(cells[text] or "")
            numbers = _number(cells.get("start")), _number(cells.get("end")), _number(cells.get("confidence"))
            flags = _is_true(cells.get("loops")), _is_true(cells.get("truncated"))
            yield _Row(str(cells["media"]), written, *numbers, *flags)
        except (KeyError, ValueError, TypeError):
            raise ReelcapError(
                f"{place}: expected media and {text}, with numbers for any start, end and confidence"
            ) from None


def _number(cell: Any) -> float | None:
    if cell is None or cell == "":
        return None
    number = float(cell.replace(",", ".") if isinstance(cell, str) else cell)
    return number if isfinite(number) else None


def _is_true(cell: Any) -> bool:
    return bool(cell) and str(cell).lower() in ("true", "1")


def _picture(row: _Row, folders: list[str]) -> tuple[str | None, str | None]:
    """Return some frames as a JPEG in base 64, or why there are none."""
    if (listed := find_beside(row.media, folders)).error:
        return None, listed.error
    try:
        file = LocalFile(listed)
        return base64.b64encode(isolated(_strip, file.path, (row.start, row.end))).decode(), None
    except (OSError, ReelcapError, DecoderDied) as error:
        return None, reason_of(error)


def _strip(path: Path, span: Span) -> bytes:
    frames, buffer = load_whole_frames(path, count=FRAMES, longest=SIDE, span=span), io.BytesIO()
    Image.fromarray(np.concatenate(frames, axis=1)).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
