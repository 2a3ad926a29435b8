"""A file of sentences that are already translated: a TSV or CSV table, or JSON Lines."""

from collections.abc import Iterator
from pathlib import Path

from reelcap.base.csv_rows import csv_cells, loose_cells, tabbed_cells
from reelcap.base.errors import ReelcapError
from reelcap.base.text.tags import canonical_lang, known_language, language_tag
from reelcap.datasets.annotations.cells import join_lines
from reelcap.datasets.annotations.files import TextFile, bare_name, parse_json
from reelcap.datasets.annotations.records import HEADER_WITHIN_ROWS


def read_translations(path: Path, source_lang: str, lang: str) -> dict[str, str]:
    """Map each source sentence to its first translation. Both are trimmed, and blank translations are left out."""
    langs = canonical_lang(source_lang), canonical_lang(lang)
    file = TextFile.read(path)
    read = _json_pairs if bare_name(path).suffix in (".json", ".jsonl", ".ndjson") else _table_pairs
    translations: dict[str, str] = {}
    for source, translation in read(file, langs):
        if source.strip() and translation.strip():
            translations.setdefault(source.strip(), translation.strip())
    if not translations:
        raise ReelcapError(f"{path}: the file holds no translations")
    return translations


def _json_pairs(file: TextFile, langs: tuple[str, str]) -> Iterator[tuple[str, str]]:
    text = "".join(file.lines)
    if text.lstrip().startswith("["):
        items = [(f"item {number}", item) for number, item in enumerate(parse_json(text, file.path), 1)]
    else:
        lines = [(number, line) for number, line in enumerate(file.lines, 1) if line.strip()]
        items = [(f"line {number}", parse_json(line, file.path, number)) for number, line in lines]
    for place, item in items:
        fields = {language_tag(key): value for key, value in item.items()} if isinstance(item, dict) else {}
        source, translation = map(fields.get, langs)
        if not isinstance(source, str) or not isinstance(translation, str):
            raise ReelcapError(f"{file.path}, {place}: expected one object with text in {' and '.join(langs)}")
        yield source, translation


def _table_pairs(file: TextFile, langs: tuple[str, str]) -> Iterator[tuple[str, str]]:
    rows = _rows(file)
    columns, width = [0, 1], 2
    for index, (place, cells) in enumerate(rows[:HEADER_WITHIN_ROWS]):
        names = list(map(language_tag, cells))
        if all(names.count(lang) == 1 for lang in langs):
            rows, columns, width = rows[index + 1 :], list(map(names.index, langs)), len(names)
            break
        # A row such as "Hi.", "Hi." is no header.
        spelled = {name for name, cell in zip(names, cells, strict=True) if name in langs or known_language(cell)}
        if len(spelled) > 1 or (len(names) > 2 and max(map(names.count, langs)) > 1):
            raise ReelcapError(f"{place}: the header must name {' and '.join(langs)} once each, not {', '.join(names)}")
    for place, cells in rows:
        if len(cells) <= max(columns) or any(map(str.strip, cells[width:])):
            raise ReelcapError(
                f"{place}: expected {width} cells, with a sentence and its translation; separate them with a tab, "
                "or name the file .csv and put double quotes around a cell that holds its separator"
            )
        yield cells[columns[0]], cells[columns[1]]


def _rows(file: TextFile) -> list[tuple[str, list[str]]]:
    if bare_name(file.path).suffix != ".csv":
        return list(tabbed_cells(file.path, file.lines))
    head = file.first_rows()
    delimiter = max("\t;,", key=lambda mark: sum(len(loose_cells(line, mark)) > 1 for line in head))
    return [(place, list(map(join_lines, cells))) for place, cells in csv_cells(file.path, file.lines, delimiter)]
