"""Lists of the clips in a split, such as `Flickr_8k.devImages.txt`."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import chain

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.files import TextFile
from reelcap.datasets.annotations.rows import Entry, FileRows, LeftOut, Row, edited, entries_in, rewritten
from reelcap.datasets.clips import SPLITS, canonical_path, split_spelled
from reelcap.datasets.media.files import without_extension
from reelcap.datasets.spill import SpillDict, spill_set


def is_name_list(file: TextFile) -> bool:
    rows = file.first_rows()
    return bool(rows) and all(re.fullmatch(r"[^\s,;|]+", row) for row in rows)


def read_split_list(file: TextFile, split: str | None) -> Iterator[Entry]:
    if split is None:
        raise ReelcapError(f"{file.path}: it lists clips without captions, so its name must say train, val or test")
    for place, name in file.rows():
        if re.search(r'[\t,;"]', name):
            raise ReelcapError(f"{place}: a split list holds one name a line, without quotes")
        yield Entry(place, name, split=split)


def apply_split_lists(files: FileRows, listed: Sequence[Entry]) -> tuple[FileRows, list[LeftOut]]:
    """Give rows their listed split, and turn those that end up without one into rows left out.

    Also returns the lines of the lists that had no effect. Raises ReelcapError if a list contradicts a row, or if the
    lists name none of a file's clips.
    """
    listed_splits = {line.split for line in listed}
    in_order = (line for split in SPLITS if split in listed_splits for line in listed if line.split == split)
    by_name = SpillDict((canonical_path(line.key), line) for line in in_order)  # the most held-out list wins
    by_stem = SpillDict((without_extension(name), line) for name, line in by_name.pairs())
    used = SpillDict[str, None]()

    def give_split(entry: Entry) -> None:
        names = [canonical_path(name) for name in (entry.key, str(entry.media or "").strip()) if name]
        # A list may add or leave out the extension, but `a.jpg` is not `a.png`.
        found = chain(map(by_name.get, [*names, *map(without_extension, names)]), map(by_stem.get, names))
        if match := next(filter(None, found), None):
            if (own_split := split_spelled(str(entry.split))) and own_split != match.split:
                conflict = f"has the split {match.split!r} here, but {own_split!r} in {entry.place}"
                raise ReelcapError(f"{match.place}: clip {entry.key!r} {conflict}")
            entry.split, used[match.place] = match.split, None

    files = rewritten(files, lambda rows: edited(rows, give_split))
    entries = entries_in(*files.values())
    has_split = spill_set(
        entry.key for entry in entries if entry.split or entry.named_split not in (None, *listed_splits)
    )
    unused = SpillDict((name.lower(), line) for name, line in by_name.pairs() if line.place not in used)
    for path, rows in files.items():
        for entry in entries_in(rows if unused else ()):
            if entry.key not in has_split and (other := unused.get(entry.key.lower())):
                raise ReelcapError(
                    f"{other.place}: {other.key!r} differs in letter case from {entry.key!r} in {entry.place}"
                )
        if (first := next(entries_in(rows), None)) and not any(entry.key in has_split for entry in entries_in(rows)):
            raise ReelcapError(
                f"{path}: none of its clips, such as {first.key!r}, is in the split lists, which name "
                f"{listed[0].key!r} and so on; pass the lists of this data set, and its id map if it has one"
            )
    without_effect = []
    for line in listed:
        winner = by_name[canonical_path(line.key)]
        if line.split != winner.split:
            detail = f"{line.key} is in {winner.place} too, so it is held out as {winner.split}"
            without_effect.append(LeftOut(line.place, line.key, "in two split lists", detail))
        elif winner.place not in used:
            without_effect.append(LeftOut(line.place, line.key, "listed without a caption"))
    return rewritten(files, lambda rows: _rows_in_a_split(rows, has_split)), without_effect


def _rows_in_a_split(rows: Sequence[Row], has_split: Container[str]) -> Iterator[Row]:
    for row in rows:
        if isinstance(row, LeftOut) or row.key in has_split or not row.key:
            yield row
        elif row.is_row:
            yield LeftOut(row.place, row.key, "in no split list")
