"""Splits that file names give: `vatex_training_v1.0.json`, or a list of clips such as `Flickr_8k.devImages.txt`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from reelcap.datasets.annotations.entries import Entry
from reelcap.datasets.annotations.files import TextFile
from reelcap.datasets.clips import canonical_split
from reelcap.errors import ReelcapError

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(?:ing)?|val(?:id(?:ate|ation)?)?|dev|test(?:ing)?)(?:images|list)?(?![a-z])"
)


def split_in_name(path: Path) -> str | None:
    """The split that the file's name gives, if it gives exactly one."""
    named = {canonical_split(word) for word in _SPLIT_WORD.findall(path.name.lower())}
    return named.pop() if len(named) == 1 else None


def is_name_list(file: TextFile) -> bool:
    rows = file.first_rows()
    return bool(rows) and all(re.fullmatch(r"[^\s,;]+", row) for row in rows)


def read_split_list(file: TextFile) -> Iterator[Entry]:
    split = split_in_name(file.path)
    if split is None:
        raise ReelcapError(f"{file.path}: it lists clips without captions, so its name must say train, val or test")
    for place, name in file.rows():
        if re.search(r'[\s,;"]', name):
            raise ReelcapError(f"{place}: a split list holds one name a line, without quotes")
        yield Entry(place, name, split=split)


def keep_listed(entries: Mapping[Path, Sequence[Entry]], listed: Sequence[Entry]) -> list[Entry]:
    """Give the captioned clips their listed split, and drop those that end up without one."""
    with_split = {entry.key for group in (listed, *entries.values()) for entry in group if entry.split}
    unlisted = {
        entry.key.lower(): entry for group in entries.values() for entry in group if entry.key not in with_split
    }
    for entry in listed:
        if other := unlisted.get(entry.key.lower()):
            raise ReelcapError(
                f"{entry.place}: {entry.key!r} differs in letter case from {other.key!r} in {other.place}"
            )
    kept: list[Entry] = []
    for path, group in entries.items():
        if not any(entry.key in with_split for entry in group):
            raise ReelcapError(
                f"{path}: none of its clips, such as {group[0].key!r}, is in the split lists, which name "
                f"{listed[0].key!r} and so on; pass the lists of this data set, and its id map if it has one"
            )
        kept += [entry for entry in group if entry.key in with_split]
    captioned = {entry.key for entry in kept}
    return kept + [entry for entry in listed if entry.key in captioned]
