"""Read annotation files into clips, and account for every row. `registry.py` lists the formats."""

import gc
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tags import canonical_lang
from reelcap.datasets.annotations.collect import Collector, media_root
from reelcap.datasets.annotations.columns import NO_TIMES, check_chosen_columns, parse_columns
from reelcap.datasets.annotations.merge import merge_entries
from reelcap.datasets.annotations.rows import Annotations, FileRows, LeftOut, ReadOptions, entries_in
from reelcap.datasets.clips import Clip
from reelcap.datasets.spill import in_memory

__all__ = ["Annotations", "LeftOut", "media_root", "parse_columns", "read_annotations", "read_references"]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Rows hold no reference cycles, and searching millions of them for some takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def read_annotations(
    paths: Sequence[Path], *, lang: str = "en", columns: Mapping[str, str] | None = None, media: Path | None = None
) -> Annotations:
    """Return the clips of all the files and folders, merged by id in order of first appearance, and each row's fate.

    `lang` is the language of captions that name none, and `columns` maps meanings to the columns that have them.
    `media` is the media folder: a data set's own subfolder, such as COCO's `val2017`, is used only if it is in there.
    A clip has a split only if a row, a list or a name gives one.

    A bad row is left out. Raises ReelcapError for a file that is unreadable or ambiguous, or has no usable row.
    """
    paths = list(dict.fromkeys(map(Path, paths)))
    if not paths:
        raise ReelcapError("name at least one file or folder of captions")
    options = ReadOptions(canonical_lang(lang), check_chosen_columns(columns or {}), media)
    collected = Collector(paths, options)
    files, without_rows = collected.files, collected.without_rows
    for meaning, column in options.columns.items():
        if column not in options.seen_columns and (meaning, column) != ("times", NO_TIMES):
            found = ", ".join(filter(None, options.seen_columns)) or "none"
            raise ReelcapError(f"--columns {meaning}={column}: no file has that column; the columns found: {found}")
    unread, rows_read = [], len(without_rows)
    for row in chain(*files.values()):
        if isinstance(row, LeftOut):
            unread.append(row)
        rows_read += isinstance(row, LeftOut) or row.is_row
    clips, kept, unmerged = merge_entries(entries_in(*files.values()))
    if left_out := unread + unmerged:
        wanted = {row.place for row in left_out}
        order = {row.place: at for at, row in enumerate(chain(*files.values())) if row.place in wanted}
        left_out.sort(key=lambda row: order[row.place])
    _refuse_unused_files(files, Counter(row.place for row in unmerged), left_out)
    return Annotations(clips, rows_read, kept, [row.printable() for row in left_out + without_rows], collected.notes)


def read_references(paths: Sequence[Path], *, lang: str = "en", columns: Mapping[str, str] | None = None) -> list[Clip]:
    """Return the clips to score against. Raises ReelcapError for a malformed row, which would change the score."""
    with in_memory():
        annotations = read_annotations(paths, lang=lang, columns=columns)
    if malformed := [row for row in annotations.left_out if row.malformed]:
        others = f" ({len(malformed) - 1:,} more rows cannot be read)" if len(malformed) > 1 else ""
        raise ReelcapError(f"{malformed[0]}{others}")
    return list(annotations.clips)


def _refuse_unused_files(files: FileRows, unmerged: Counter[str], left_out: Sequence[LeftOut]) -> None:
    """`unmerged` counts the entries at each place that are in no clip."""
    for path, rows in files.items():
        seen = Counter[str]()
        for place in (entry.place for entry in entries_in(rows) if entry.is_row):
            seen[place] += 1
            if seen[place] > unmerged[place]:
                break
        else:
            _refuse_file(path, {row.place for row in rows}, left_out)


def _refuse_file(path: Path, places: set[str], left_out: Sequence[LeftOut]) -> None:
    if not (own := [row for row in left_out if row.place in places]):
        raise ReelcapError(f"{path}: the file lists no clips with captions")
    first = next((row for row in own if row.malformed), own[0])
    raise ReelcapError(f"{first}" + (f" (none of the {len(own):,} rows can be used)" if len(own) > 1 else ""))
