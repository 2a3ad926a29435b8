"""Arguments that take one path or several."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path


def as_paths(paths: str | PathLike[str] | Sequence[str | PathLike[str]]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]
