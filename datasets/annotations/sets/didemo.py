"""DiDeMo: `times` holds each annotator's first and last chunk of five seconds."""

from collections import Counter

from reelcap.datasets.annotations.columns import NO_TIMES, Columns
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import BadRow, Entry, ReadOptions
from reelcap.datasets.annotations.times import as_spans

CHUNK_SECONDS = 5


def matches_record(columns: Columns) -> bool:
    return {"times", "num_segments"} <= columns.unknown.keys() and "description" in columns.by_name


def read_record(record: Record, options: ReadOptions) -> list[Entry]:
    """The part is the one that most annotators chose, and in a tie the first of those."""
    if options.columns.get("times") == NO_TIMES:
        return record_entries(record, options)
    chunks = as_spans(record["times"]) or []
    votes = [(first, last) for first, last in chunks if isinstance(first, int) and isinstance(last, int)]
    if not votes or len(votes) < len(chunks):
        raise BadRow("not a time", f"times holds {record['times']!r:.60}, not numbers of chunks as in [[0, 1], [0, 0]]")
    [((first, last), _)] = Counter(votes).most_common(1)
    return record_entries(
        record.with_fields(options, start=CHUNK_SECONDS * first, end=CHUNK_SECONDS * (last + 1)), options
    )
