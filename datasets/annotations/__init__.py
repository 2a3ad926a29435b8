"""Read annotation files of any supported format into clips.

A format is a module whose reader yields `Entry` objects, and one branch in `_Sources.add` or `_read_json`.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from reelcap.datasets.annotations import (
    coco,
    flickr8k,
    folders,
    karpathy,
    msrvtt,
    msvd,
    native,
    parallel,
    splits,
    tabbed,
    table,
    tars,
    vatex,
)
from reelcap.datasets.annotations.columns import parse_columns
from reelcap.datasets.annotations.entries import Entry, merge_entries
from reelcap.datasets.annotations.files import TextFile, parse_json, plain_name, read_document, read_lines
from reelcap.datasets.annotations.rows import Annotations, LeftOut
from reelcap.datasets.clips import Clip
from reelcap.datasets.media_files import files_under
from reelcap.errors import ReelcapError
from reelcap.languages import canonical_lang

__all__ = ["Annotations", "LeftOut", "media_root", "parse_columns", "read_annotations", "read_references"]


def read_annotations(
    paths: Sequence[Path], *, lang: str = "en", columns: Mapping[str, str] | None = None, media: Path | None = None
) -> Annotations:
    """Return the clips of all the files and folders, merged by id, in order of first appearance.

    `lang` is the language of captions that name none. Clips without a split are left without one, or dropped if
    split lists are among the files.
    """
    paths = list(dict.fromkeys(map(Path, paths)))
    if not paths:
        raise ReelcapError("name at least one file or folder of captions")
    left_out: list[LeftOut] = []
    sources = _Sources(
        canonical_lang(lang), lambda text: left_out.append(LeftOut(str(paths[0]), "", "no caption", text))
    )
    root, groups = media_root(paths), []
    for path in paths:
        if _holds_media(path):
            # The name of the folder that was given counts, and those above it do not.
            above = media_root([path]).relative_to(root).parent
            groups.append((above, sources.add_with_media(path, root)))
        else:
            sources.add(path)
    folders.split_by_folder(groups)
    entries = list(sources.join())
    clips, rows = merge_entries(entries)
    return Annotations(clips, len(entries) + len(left_out), rows, left_out)


def read_references(paths: Sequence[Path], *, lang: str = "en", columns: Mapping[str, str] | None = None) -> list[Clip]:
    """Return the clips to score against. Raises ReelcapError for a malformed row, which would change the score."""
    annotations = read_annotations(paths, lang=lang, columns=columns)
    if malformed := [row for row in annotations.left_out if row.malformed]:
        others = f" ({len(malformed) - 1:,} more rows cannot be read)" if len(malformed) > 1 else ""
        raise ReelcapError(f"{malformed[0]}{others}")
    return annotations.clips


def media_root(paths: Sequence[Path]) -> Path:
    """The deepest folder that holds all of `paths`. The media in folders and tars are named from there."""
    return Path(os.path.commonpath([path.resolve() if path.is_dir() else path.parent.resolve() for path in paths]))


def _holds_media(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and (path.suffix.lower() == ".tar" or folders.is_metadata(path)))


class _Sources:
    """The files of one call. Some mean something only beside others, so they wait for `join`."""

    def __init__(self, lang: str, warn: Callable[[str], None]) -> None:
        self.lang, self.warn = lang, warn
        self.entries: dict[Path, list[Entry]] = {}
        self.flickr8k = flickr8k.CaptionReader()
        self.sentence_files: list[TextFile] = []
        self.name_lists: list[TextFile] = []
        self.id_maps: list[TextFile] = []

    def add_with_media(self, path: Path, root: Path) -> list[Entry]:
        """A tar or a metadata file, or a folder of those or of text files."""
        files = files_under(path) if path.is_dir() else [path]
        if path / "manifest.json" in files and path / "captions" in {file.parent for file in files}:
            raise ReelcapError(f"{path} already is a shard folder: give it to `reelcap train` as --data")
        if found := folders.metadata_files(files):
            for file in found:
                self.add(file)
                if file not in self.entries:
                    raise ReelcapError(f"{file}: no header row with the columns file_name and caption")
                self._keep(file, folders.rooted(self.entries[file], _within(path, file), root))
        elif found := [file for file in files if file.suffix.lower() == ".tar"]:
            read = (folders.rooted(tars.read_tar(tar, self.lang, self.warn), _within(path, tar), root) for tar in found)
            self._keep(path, chain.from_iterable(read))
        else:
            sidecars = folders.read_sidecars(path, files, self.lang, self.warn)
            self._keep(path, folders.rooted(sidecars, path.resolve(), root))
        entries = self.entries.get(path) or [entry for file in found for entry in self.entries[file]]
        if path.is_dir() and (unlisted := folders.unlisted_media(files, path, root, entries)):
            self.warn(f"{len(unlisted)} media files have no caption and are left out, such as {unlisted[0]}")
        return entries

    def add(self, path: Path) -> None:
        suffix = plain_name(path).suffix
        if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".zip", ".tgz") or path.name.lower().endswith(".tar.gz"):
            raise ReelcapError(f"{path}: this kind of file is not read; save a table as CSV, and unpack an archive")
        if suffix in (".json", ".jsonl", ".ndjson"):
            self._keep(path, _read_json(path, self.lang))
            return
        file = TextFile(path, list(read_lines(path)))
        head = file.lines[: table.HEADER_WITHIN_LINES]
        if header := table.find_header(path, head):
            if msvd.is_corpus(header, head[header.line :]):
                self._keep(path, msvd.read_corpus(file, header, self.lang))
            elif msvd.is_chinese(header, head[header.line :]):
                self._keep(path, msvd.read_chinese(file, header))
            else:
                self._keep(path, table.read_table(path, header, file.lines[header.line :], self.lang))
        elif suffix == ".csv" and any(map(str.strip, head)):
            raise ReelcapError(f"{path}: no header row with the columns media and caption; add one above the data")
        elif flickr8k.is_flickr8k(file):
            self._keep(path, self.flickr8k.read(file))
        elif msvd.is_id_map(file):
            self.id_maps.append(file)
        elif msvd.is_descriptions(file):
            self._keep(path, msvd.read_descriptions(file))
        elif parallel.is_sentences(file):
            self.sentence_files.append(file)
        elif splits.is_name_list(file):
            self.name_lists.append(file)
        else:
            self._keep(path, tabbed.read_tabbed(path, file.lines, self.lang))

    def join(self) -> Iterable[Entry]:
        groups = parallel.group_by_list(self.sentence_files, self.name_lists)
        listed: list[Entry] = []
        for names in self.name_lists:
            if names.path in groups:
                self._keep(names.path, parallel.read_parallel(names, groups[names.path]))
            else:
                listed += splits.read_split_list(names)
        if not self.entries and (lists := self.name_lists + self.id_maps):
            raise ReelcapError(f"{lists[0].path}: it only lists clips; also pass the files with captions")
        if self.id_maps:
            msvd.apply_id_maps(self.id_maps, chain(listed, *self.entries.values()))
        return splits.keep_listed(self.entries, listed) if listed else chain.from_iterable(self.entries.values())

    def _keep(self, path: Path, entries: Iterable[Entry]) -> None:
        self.entries[path] = list(entries)
        if not self.entries[path]:
            raise ReelcapError(f"{path}: the file lists no clips")


def _within(given: Path, file: Path) -> Path:
    """The folder of a file that was found in, or as, `given`."""
    return given.parent.resolve() if file == given else given.resolve() / file.parent.relative_to(given)


def _read_json(path: Path, lang: str) -> Iterator[Entry]:
    if plain_name(path).suffix != ".json" and not any(line.startswith("[") for line in islice(read_lines(path), 1)):
        return native.read_json_lines(path, read_lines(path), lang)
    text = read_document(path)
    if not text.strip() or native.is_json_lines(text):
        return native.read_json_lines(path, read_lines(path), lang)
    document = parse_json(text, path)
    if msrvtt.is_msrvtt(document):
        return msrvtt.read_msrvtt(path, document, lang)
    if karpathy.is_karpathy(document):
        return karpathy.read_karpathy(path, document, lang)
    if coco.is_coco(document):
        return coco.read_coco(path, document, lang)
    if vatex.is_vatex(document):
        return vatex.read_vatex(path, document)
    return native.read_json_array(path, document if isinstance(document, list) else [document], lang)
