"""Arguments that take one path or several."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from reelcap.base.storage import Address, Location, S3Path, locate

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
Addresses = Address | Sequence[Address]


def as_locations(addresses: Addresses | None) -> list[Location]:
    return [locate(addresses)] if isinstance(addresses, str | PathLike | S3Path) else list(map(locate, addresses or ()))


def as_names(addresses: Addresses) -> list[str]:
    """Keep each as it was typed."""
    return [str(addresses)] if isinstance(addresses, str | PathLike | S3Path) else list(map(str, addresses))


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]
