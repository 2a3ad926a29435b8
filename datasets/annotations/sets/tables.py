"""Public sets that their columns tell apart: VATEX, MSVD-CN, DiDeMo, WebVid and Charades."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from reelcap.datasets.annotations.cells import as_list, as_spans
from reelcap.datasets.annotations.columns import NO_TIMES, Columns
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import BadRow, Entry, ReadOptions

_TRANSLATED = 5  # the last captions of VATEX's two lists translate each other; the others were written separately
_NUMBERED_FILE = re.compile(r"(vid\d+)(?:\.\w+)?")
_CHUNK_SECONDS = 5  # of DiDeMo


def matches_vatex_record(columns: Columns) -> bool:
    has_own = not columns.by_name.keys().isdisjoint(("encap", "chcap"))
    return not columns.has_text and has_own and "videoid" in columns.by_name


def read_vatex_record(record: Record, options: ReadOptions) -> Iterator[Entry]:
    """VATEX's clips are already cut. Each has ten English and ten Chinese captions."""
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


def matches_msvd_cn_record(columns: Columns) -> bool:
    return columns.by_name.keys() - {""} == {"id", "video_id", "sentence"}


def read_msvd_cn_record(record: Record, options: ReadOptions) -> Iterable[Entry]:
    """MSVD-CN's Chinese captions. A table of one's own with the same columns has other ids than `vid1.mp4`."""
    if found := _NUMBERED_FILE.fullmatch(str(record["video_id"]).strip().lower()):
        return [Entry(record.place, found[1], captions=[("zh", record["sentence"])])]
    return record_entries(record, options)


def matches_didemo_record(columns: Columns) -> bool:
    return {"times", "num_segments"} <= columns.unknown.keys() and "description" in columns.by_name


def read_didemo_record(record: Record, options: ReadOptions) -> list[Entry]:
    """`times` holds each annotator's first and last chunk. The most chosen wins, and in a tie the first of those."""
    if options.columns.get("times") == NO_TIMES:
        return record_entries(record, options)
    chunks = as_spans(record["times"]) or []
    votes = [(first, last) for first, last in chunks if isinstance(first, int) and isinstance(last, int)]
    if not votes or len(votes) < len(chunks):
        raise BadRow("not a time", f"times holds {record['times']!r:.60}, not numbers of chunks as in [[0, 1], [0, 0]]")
    [((first, last), _)] = Counter(votes).most_common(1)
    start, end = _CHUNK_SECONDS * first, _CHUNK_SECONDS * (last + 1)
    return record_entries(record.with_fields(options, start=start, end=end), options)


def matches_webvid_record(columns: Columns) -> bool:
    has_own = not columns.by_name.keys().isdisjoint(("page_dir", "contenturl"))
    return not columns.has_text and has_own and {"videoid", "name"} <= columns.by_name.keys()


def read_webvid_record(record: Record, options: ReadOptions) -> Iterator[Entry]:
    """The caption is in `name`, and the file is `videoid`, in the folder `page_dir` or not."""
    for entry in record_entries(record.with_fields(options, caption=record["name"]), options):
        if options.media and not entry.media:
            entry.media = options.in_subfolder(record["page_dir"], entry.key)
        yield entry


def matches_charades_record(columns: Columns) -> bool:
    return not columns.has_text and {"id", "script", "descriptions"} <= columns.by_name.keys()


def read_charades_record(record: Record, options: ReadOptions) -> list[Entry]:
    """`descriptions` holds the captions, with semicolons between. The actor's `script` is none."""
    written = record["descriptions"]
    captions = written.split(";") if isinstance(written, str) else written
    return record_entries(record.with_fields(options, captions=captions), options)
