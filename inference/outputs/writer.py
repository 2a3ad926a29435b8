"""Choosing the format of `reelcap caption`, writing its output whole, and reporting the files that failed."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

from reelcap.base.errors import ReelcapError
from reelcap.base.files import output_file, staged_file
from reelcap.inference.outputs import FORMATS, Descriptions, OutputFormat

if TYPE_CHECKING:
    from reelcap.inference.captioning import Description

SUBTITLE_WINDOW_SECONDS = 5.0
_ALIASES = {"": "text", "txt": "text", "webvtt": "vtt"}


@dataclass
class CaptionOutput:
    format: OutputFormat
    file: Path | None  # None for standard output
    window: float | None
    _failures: list[str] = field(default_factory=list)
    _total: int = 0

    @classmethod
    def choose(
        cls, media: Sequence[str], name: str | None, file: Path | None, window: float | None, best: int | None
    ) -> Self:
        """Take the format of that `name`, or of the file's extension. Raises if it cannot hold what is asked for."""
        name = (name or (file.suffix[1:] if file else "")).lower()
        if (name := _ALIASES.get(name, name)) not in FORMATS:
            raise ReelcapError(f"--format is one of {', '.join(FORMATS)}, not {name}")
        chosen: OutputFormat = resolve_name(f"{__package__}.{FORMATS[name]}")
        if best and not chosen.holds_candidates:
            raise ReelcapError(f"{name} has no room for --best: use --format text or json")
        if chosen.binary and not file:
            raise ReelcapError(f"{name} cannot be printed: name a file with --out")
        if chosen.subtitles:
            if len(media) > 1 or Path(media[0]).is_dir():
                raise ReelcapError("subtitles belong to one video: name one file, or use --window with --format csv")
            window = SUBTITLE_WINDOW_SECONDS if window is None else window
        return cls(chosen, _require_new(file) if file else None, window)

    def write(self, descriptions: Descriptions, warn: Callable[[str], None]) -> None:
        """Write the captions, then raise if any file failed. If all failed, nothing is written."""
        captioned = (row for row in descriptions if self._succeeded(row, warn))
        if first := next(captioned, None):
            self._write_rows(chain([first], captioned))
        if self._failures:
            summary = f"{len(self._failures)} of {self._total} could not be captioned; " if self._total > 1 else ""
            raise ReelcapError(summary + self._failures[0])

    def _write_rows(self, rows: Descriptions) -> None:
        if self.file is None:
            return self.format.write(rows, sys.stdout)
        text: dict[str, Any] = {"mode": "w", "encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
        with staged_file(self.file) as path, path.open("wb") if self.format.binary else path.open(**text) as file:
            self.format.write(rows, file)
            _require_new(self.file)  # captioning may have taken hours

    def _succeeded(self, row: "Description", warn: Callable[[str], None]) -> bool:
        """Count a row, and record why it failed. The first failure is left for the final error to name."""
        self._total += 1
        error = row.error or ("a still image has no subtitles" if self.format.subtitles and row.start is None else None)
        if error:
            self._failures.append(f"{row.media}{'' if row.start is None else f' at {row.start:g} s'}: {error}")
            if len(self._failures) > 1:
                warn(f"skipped {self._failures[-1]}")
        return not error


def _require_new(file: Path) -> Path:
    """Raise if the file exists, even from an earlier `caption`: its captions may have been corrected by hand."""
    return output_file(file, is_ours=lambda _: False)
