"""VATEX: each video has ten English and ten Chinese captions. Its clips are already cut."""

from collections.abc import Iterator

from reelcap.datasets.annotations.cells import as_list
from reelcap.datasets.annotations.columns import Columns
from reelcap.datasets.annotations.records import Record
from reelcap.datasets.annotations.rows import BadRow, Entry, ReadOptions

_TRANSLATED = 5  # the last captions of the two lists translate each other; the others were written separately


def matches_record(columns: Columns) -> bool:
    return (
        not columns.has_text
        and "videoid" in columns.by_name
        and not columns.by_name.keys().isdisjoint(("encap", "chcap"))
    )


def read_record(record: Record, options: ReadOptions) -> Iterator[Entry]:
    english, chinese = (as_list(record[name] or []) for name in ("encap", "chcap"))
    if english is None or chinese is None:
        raise BadRow("captions are not a list", "expected a list of captions in enCap, chCap or both")
    if english and chinese and len(english) != len(chinese):
        detail = f"{len(english)} captions in enCap cannot be paired with {len(chinese)} in chCap"
        raise BadRow("captions cannot be paired", detail)
    captions = [("en", text) for text in english] + [("zh", text) for text in chinese]
    pairs = [{"en": en, "zh": zh} for en, zh in zip(english, chinese, strict=False)][-_TRANSLATED:]
    media = record.meaning("media")
    media = None if "://" in str(media) else media  # copies on the Hugging Face hub have YouTube's address as `path`
    yield Entry(record.place, record["videoid"], media, split=record.meaning("split"), captions=captions, pairs=pairs)
