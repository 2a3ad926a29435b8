"""What `reelcap caption` does around the model: choosing a format, and reporting the files that fail."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from reelcap.base.errors import ReelcapError
from reelcap.base.files import output_file, staged_file
from reelcap.inference.outputs import FORMATS, SHEETS, SUBTITLES

if TYPE_CHECKING:
    from reelcap.inference.captioning import Description

SUBTITLE_WINDOW_SECONDS = 5.0
_OTHER_NAMES = {"": "text", "txt": "text", "webvtt": "vtt"}


@dataclass
class CaptionOutput:
    format: str
    file: Path | None
    window: float | None
    _failed: list["Description"] = field(default_factory=list)
    _written: int = 0

    @classmethod
    def choose(
        cls, media: Sequence[str], named: str | None, file: Path | None, window: float | None, best: int | None
    ) -> "CaptionOutput":
        asked = (named or (file.suffix[1:] if file else "")).lower()
        if (chosen := _OTHER_NAMES.get(asked, asked)) not in FORMATS:
            raise ReelcapError(f"--format is one of {', '.join(FORMATS)}, not {asked}")
        if best and chosen in (*SHEETS, *SUBTITLES):
            raise ReelcapError(f"{chosen} has no room for --best: use --format text or json")
        if chosen in SUBTITLES:
            if len(media) > 1 or Path(media[0]).is_dir():
                raise ReelcapError("subtitles belong to one video: name one file, or use --window with --format csv")
            window = SUBTITLE_WINDOW_SECONDS if window is None else window
        return cls(chosen, _new_file(file) if file else None, window)

    def write(self, descriptions: Iterable["Description"], warn: Callable[[str], None]) -> None:
        """Raises at the end if any file failed. If all did, nothing is written."""
        captioned = self._captioned(descriptions, warn)
        if first := list(islice(captioned, 1)):
            pieces = FORMATS[self.format](chain(first, captioned))
            if self.file is None:
                sys.stdout.writelines(pieces)
            else:
                with (
                    staged_file(self.file) as scratch,
                    scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
                ):
                    file.writelines(pieces)
                    _new_file(self.file)  # captioning may have taken hours
        if self._failed:
            count, total = len(self._failed), len(self._failed) + self._written
            raise ReelcapError(f"{count} of {total} could not be captioned; " * (total > 1) + _why(self._failed[0]))

    def _captioned(self, descriptions: Iterable["Description"], warn: Callable[[str], None]) -> Iterator["Description"]:
        for described in descriptions:
            if self.format in SUBTITLES and described.start is None and not described.error:
                described = replace(described, error="a still image has no subtitles")
            if not described.error:
                self._written += 1
                yield described
                continue
            if self._failed:  # the first is named at the end
                warn(f"skipped {_why(described)}")
            self._failed.append(described)


def _new_file(file: Path) -> Path:
    """Raise if it exists, even from an earlier `caption`: its captions may have been corrected by hand."""
    return output_file(file, is_ours=lambda _: False)


def _why(described: "Description") -> str:
    return f"{described.media}{'' if described.start is None else f' at {described.start:g} s'}: {described.error}"
