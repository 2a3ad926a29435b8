"""Headerless `id<TAB>caption` text, the usual form of MSVD's references. Quotes are ordinary characters."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from reelcap.datasets.annotations.entries import Entry
from reelcap.errors import ReelcapError

_COLUMN_NAME = re.compile(r"(media|video|image|clip|file)?[ _-]?(id|name|path)?", re.IGNORECASE)


def read_tabbed(path: Path, lines: Iterable[str], lang: str) -> Iterator[Entry]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        clip_id, tab, caption = line.partition("\t")
        if not tab:
            raise ReelcapError(
                f"{place}: expected an id, a tab and a caption; "
                "a table needs a header row with media and caption, a split list one name a line, "
                "and JSON a name that ends in .json or .jsonl"
            )
        if "\t" in caption.strip():
            raise ReelcapError(f"{place}: more than two columns; name them in a header row, such as media and caption")
        if number == 1 and clip_id and _COLUMN_NAME.fullmatch(clip_id.strip()):
            raise ReelcapError(f"{place}: this looks like a header; name its columns media (or id) and caption")
        if clip_id.startswith('"'):
            raise ReelcapError(f"{place}: quoted cells are read only below a header row; add one with id and caption")
        if caption.strip():
            yield Entry(place, clip_id, captions=((lang, caption),))
