"""Arguments that take one path or several."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]
