"""Headerless `id<TAB>caption` text, the usual form of MSVD's references. Quotes are ordinary characters."""

import re
from collections.abc import Iterator

from reelcap.datasets.annotations.files import TextFile
from reelcap.datasets.annotations.rows import BadRow, Entry, ReadOptions, Row, read_or_leave_out

_COLUMN_NAME = re.compile(r"(media|video|image|clip|file)?[ _-]?(id|name|path)?", re.IGNORECASE)


def matches_text(file: TextFile) -> bool:
    """Whether at least half of the first lines have two cells, and the first is no header."""
    rows = [row.split("\t") for row in file.first_rows()]
    has_two_cells = 2 * sum(len(cells) == 2 for cells in rows) >= len(rows) > 0
    return has_two_cells and not _COLUMN_NAME.fullmatch(rows[0][0].strip())


def read_text(file: TextFile, options: ReadOptions) -> Iterator[Row]:
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            yield from read_or_leave_out(_read_line, f"{file.path}, line {number}", line, options.lang)


def _read_line(place: str, line: str, lang: str) -> Iterator[Entry]:
    clip_id, tab, caption = line.partition("\t")
    if not tab:
        raise BadRow("too few cells", "expected an id, a tab and a caption")
    if "\t" in caption.strip():
        raise BadRow("too many cells", "more than two columns; name them in a header row, such as media and caption")
    if clip_id.startswith('"'):
        raise BadRow("stray quote", "quoted cells are read only below a header row; add one with id and caption")
    yield Entry(place, clip_id, captions=[(lang, caption)])
