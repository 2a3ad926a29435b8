"""Read annotation files of any supported format into clips.

A format is a module whose reader yields `Entry` objects, and one branch in `_read_file` or `_read_json`.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from reelcap.datasets.annotations import msrvtt, native, tabbed, table
from reelcap.datasets.annotations.entries import Entry, merge_entries
from reelcap.datasets.annotations.files import parse_json, read_document, read_lines
from reelcap.datasets.clips import Clip, canonical_lang
from reelcap.errors import ReelcapError

__all__ = ["read_annotations"]


def read_annotations(paths: Sequence[Path], *, lang: str = "en") -> list[Clip]:
    """Return the clips of all the files, merged by id, in order of first appearance.

    `lang` is the language of captions that name none. Clips without a split are left without one.
    """
    lang = canonical_lang(lang)
    entries: list[Entry] = []
    for path in dict.fromkeys(map(Path, paths)):
        before = len(entries)
        entries.extend(_read_file(path, lang))
        if len(entries) == before:
            raise ReelcapError(f"{path}: the file lists no clips")
    return merge_entries(entries)


def _read_file(path: Path, lang: str) -> Iterator[Entry]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".jsonl", ".ndjson") and not any(line.startswith("[") for line in islice(read_lines(path), 1)):
        return native.read_json_lines(path, read_lines(path), lang)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _read_json(path, lang)
    lines = read_lines(path)
    head = list(islice(lines, table.HEADER_WITHIN_LINES))
    if header := table.find_header(path, head):
        return table.read_table(path, header, chain(head[header.line :], lines), lang)
    if suffix == ".csv" and any(map(str.strip, head)):
        raise ReelcapError(f"{path}: no header row with the columns media and caption; add one above the data")
    return tabbed.read_tabbed(path, chain(head, lines), lang)


def _read_json(path: Path, lang: str) -> Iterator[Entry]:
    text = read_document(path)
    if not text.strip() or native.is_json_lines(text):
        return native.read_json_lines(path, read_lines(path), lang)
    document = parse_json(text, path)
    if msrvtt.is_msrvtt(document):
        return msrvtt.read_msrvtt(path, document, lang)
    return native.read_json_array(path, document if isinstance(document, list) else [document], lang)
