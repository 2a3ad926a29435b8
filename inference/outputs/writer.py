"""Choosing the format of `reelcap caption`, and writing a file in it."""

from pathlib import Path, PurePath
from pkgutil import resolve_name

from reelcap.base.errors import ReelcapError
from reelcap.inference.outputs import FORMATS, Descriptions, OutputFormat

_ALIASES = {"": "text", "txt": "text", "webvtt": "vtt"}


def choose_format(name: str | None, file: str | None, best: int | None = None) -> OutputFormat:
    """Take the format of that `name`, or of the file's extension. Raises if it cannot hold what is asked for."""
    name = (name or PurePath(file or "").suffix[1:]).lower()
    if (name := _ALIASES.get(name, name)) not in FORMATS:
        raise ReelcapError(f"--format is one of {', '.join(FORMATS)}, not {name}")
    chosen: OutputFormat = resolve_name(f"{__package__}.{FORMATS[name]}")
    if best and not chosen.holds_candidates:
        raise ReelcapError(f"{name} has no room for --best: use --format text or json")
    if chosen.binary and not file:
        raise ReelcapError(f"{name} cannot be printed: name a file with --out")
    return chosen


def write_rows(chosen: OutputFormat, rows: Descriptions, path: Path) -> None:
    """A file's name that is not UTF-8 keeps its bytes."""
    with (
        path.open("wb") if chosen.binary else path.open("w", encoding="utf-8", errors="surrogateescape", newline="")
    ) as file:
        chosen.write(rows, file)
