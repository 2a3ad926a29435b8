"""The annotation formats. To add one, write its module and add it to `FORMATS`.

A format's module defines two functions, `matches_KIND(subject) -> bool` and `read_KIND`, which returns an `Entry` or a
`LeftOut` for each row. KIND says what the format is recognised by:

    file      its name         matches_file(path)          read_file(path, options)
    document  its JSON keys    matches_document(document)  read_document(path, document, options)
    record    its columns      matches_record(columns)     read_record(record, options), for one row of any table
    text      its first lines  matches_text(text_file)     read_text(text_file, options), for text without a header

A module with several formats of one kind puts a name before KIND, as in `matches_vatex_record`.
"""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import Literal

from reelcap.datasets.annotations.rows import Row

# Where several of one kind match, the first wins.
FORMATS = (
    ".formats.json_files",
    ".formats.parquet",
    ".formats.workbook",
    ".formats.sidecars",
    ".sets.documents",
    ".sets.chat",
    ".sets.flickr8k",
    ".sets.msvd",
    ".sets.tables",
    ".formats.table",
)

Reader = Callable[..., Iterable[Row]]


def find_reader(kind: Literal["file", "document", "record", "text"], subject: object) -> Reader | None:
    """Return `read_KIND` of the first format whose `matches_KIND` accepts `subject`, or None."""
    return next((read for matches, read in _functions(kind, FORMATS) if matches(subject)), None)


@cache
def _functions(kind: str, formats: tuple[str, ...]) -> list[tuple[Callable[[object], bool], Reader]]:
    modules = (vars(import_module(name, __package__)) for name in formats)
    return [
        (matches, module[name.replace("matches_", "read_")])
        for module in modules
        for name, matches in module.items()
        if name.startswith("matches_") and name.endswith(f"_{kind}")
    ]
