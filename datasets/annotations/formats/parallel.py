"""Line-parallel text, as in Multi30k: line N of `train.en` and `train.de` describes the Nth image of `train.txt`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.files import TextFile, bare_name
from reelcap.datasets.annotations.rows import Entry

_LANGUAGE_SUFFIX = re.compile(r"\.(?!(?:txt|csv|tsv|tab|dat|lst|ids?)$)[a-z]{2,3}(?:[_-][a-z]{2,4})?")
_NUMBERED = re.compile(r"\.\d\.[^.]+$")  # `train.1.de` in Multi30k's task 2: written from the image, not translated
_ROW_TAG = re.compile(r"[&#]\d+$")  # `ID&0` in VATEX, `IMAGE.jpg#123` in Multi30k's MSCOCO test set


def is_sentences(file: TextFile) -> bool:
    """Whether the name ends in a language, and the lines are not `id<TAB>caption`."""
    rows = file.first_rows()
    is_tabbed = 2 * sum("\t" in row for row in rows) >= len(rows)
    return bool(_LANGUAGE_SUFFIX.fullmatch(bare_name(file.path).suffix)) and not is_tabbed


def group_by_list(sentence_files: Sequence[TextFile], name_lists: Sequence[TextFile]) -> dict[Path, list[TextFile]]:
    """Return the sentence files of each list that has any."""
    groups: dict[Path, list[TextFile]] = {}
    for file in sentence_files:
        stem = _stem(file.path)
        lists = [names.path for names in name_lists if _stem(names.path) == stem]
        lists = [path for path in lists if path.parent == file.path.parent] or lists
        if len(lists) > 1:
            raise ReelcapError(f"{file.path}: both {lists[0]} and {lists[1]} could name its clips; pass one")
        if not lists:
            raise ReelcapError(
                f"{file.path}: its lines name no clips; also pass the list with one image or id a line, "
                f"named {stem}.txt, {stem}.images.txt or {stem}.id"
            )
        groups.setdefault(lists[0], []).append(file)
    return groups


def read_parallel(name_list: TextFile, sentence_files: Sequence[TextFile]) -> Iterator[Entry]:
    names = _lines(name_list)
    columns: list[tuple[str, list[str]]] = []
    translations: dict[str, list[str]] = {}
    for file in sentence_files:
        name, sentences = bare_name(file.path), _lines(file, len(names))
        lang = name.suffix[1:]
        if len(sentences) != len(names):
            raise ReelcapError(
                f"{file.path} has {len(sentences):,} lines, but {name_list.path} has {len(names):,}; "
                "they must match line by line, empty lines included"
            )
        columns.append((lang, sentences))
        if not _NUMBERED.search(name.name) and translations.setdefault(lang, sentences) is not sentences:
            raise ReelcapError(f"{file.path}: a second file in {lang} for {name_list.path}; pass one")
    where = " and ".join([str(name_list.path), *(file.path.name for file in sentence_files)])
    for row, clip in enumerate(names):
        captions = [(lang, sentences[row]) for lang, sentences in columns if sentences[row]]
        if clip or captions:
            pair = {lang: sentences[row] for lang, sentences in translations.items()}
            yield Entry(f"{where}, line {row + 1}", _ROW_TAG.sub("", clip), captions=captions, pairs=[pair])


def _stem(path: Path) -> str:
    return path.name.lower().partition(".")[0].removesuffix("_images")


def _lines(file: TextFile, wanted: int = 0) -> list[str]:
    """An empty line holds its place, except at the end, past the `wanted` lines."""
    lines = [line.strip() for line in file.lines]
    while len(lines) > wanted and not lines[-1]:
        lines.pop()
    return lines
