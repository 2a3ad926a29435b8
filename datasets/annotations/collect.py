"""Giving each file and folder of one call to its reader, and joining the files that belong together."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path, PurePath

from reelcap.base.errors import ReelcapError
from reelcap.base.storage.folders import SHARDS, TRANSLATED_SHARDS
from reelcap.datasets.annotations import folders
from reelcap.datasets.annotations.files import TextFile, bare_name
from reelcap.datasets.annotations.formats import parallel, table
from reelcap.datasets.annotations.formats.sidecars import SUBTITLE_EXTENSIONS
from reelcap.datasets.annotations.registry import find_reader
from reelcap.datasets.annotations.rows import (
    NO_CAPTION,
    Entry,
    FileRows,
    LeftOut,
    Names,
    ReadOptions,
    Row,
    edited,
    entries_in,
    rewritten,
)
from reelcap.datasets.annotations.sets import msvd
from reelcap.datasets.annotations.split_lists import apply_split_lists, is_name_list, read_split_list
from reelcap.datasets.annotations.split_names import (
    media_folders,
    named_splits,
    split_in_name,
    split_in_path,
    written_folder,
)
from reelcap.datasets.clips import canonical_path
from reelcap.datasets.media.files import files_under, find_media
from reelcap.datasets.spill import IN_ORDER, SpillList, spill_set

_NOT_READ = (".xls", ".ods", ".numbers", ".zip", ".tgz")


def media_root(paths: Sequence[Path]) -> Path:
    """The deepest folder that holds all of `paths`. The media in folders and tars are named from there."""
    return Path(os.path.commonpath([path.resolve() if path.is_dir() else path.parent.resolve() for path in paths]))


class Collector:
    """Reads all of `paths`. Raises ReelcapError for a file that is missing, unreadable or of no known format."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        self.root, self.options = media_root(paths), options
        self.files: FileRows = {}
        self._store = SpillList[Row](block=IN_ORDER)  # one for all the files, however many
        self.without_rows: list[LeftOut] = []  # clips that are named or found, but have no row
        self.notes: list[str] = []  # on splits
        # Text files that mean something only beside others.
        self._id_maps: list[TextFile] = []
        self._sentence_files: list[TextFile] = []
        self._name_lists: list[TextFile] = []
        self._seen: set[Path] = set()
        # A folder above those that were given, such as `dev/`, counts only beside another split's.
        above = {media_root([path]).relative_to(self.root).parent for path in paths}
        is_meant = len({split_in_path(folder.parts) for folder in above} - {None}) > 1
        self._ignored_parents = [] if is_meant else sorted((folder.parts for folder in above), key=len, reverse=True)
        for path in paths:
            if path.is_dir():
                self.add_folder(path)
            elif path.exists():
                self.add_file(path, self.location(path))
            else:
                raise ReelcapError(f"{path}: file not found")
        self._join()

    def location(self, path: Path) -> Path:
        """A path that was given, relative to the root."""
        return (path.resolve() if path.is_dir() else path.parent.resolve() / path.name).relative_to(self.root)

    def names_at(self, location: PurePath) -> tuple[str, ...]:
        """The names in a path from the root that may give a split."""
        parts = location.parts
        skipped = next((len(above) for above in self._ignored_parents if parts[: len(above)] == above), 0)
        return () if location.is_absolute() else parts[skipped:]

    def add_folder(self, folder: Path) -> None:
        if SHARDS.recognises(folder) or TRANSLATED_SHARDS.recognises(folder):
            raise ReelcapError(f"{folder} already is a shard folder: give it to `reelcap train` as --data")
        files, location = files_under(folder), self.location(folder)
        found = folders.metadata_files(files) or [file for file in files if file.suffix.lower() == ".tar"]
        tables = folders.split_tables(folder, files)
        if not found and (folders.has_media(files) or not tables):
            lists = folders.split_lists(folder, files)
            rows = folders.read_sidecar_folder(folder, [file for file in files if file not in lists], self.options)
            if any(isinstance(row, Entry) or (row.malformed and not tables) for row in rows):
                self._keep_with_media(folder, rows, location)
                for file in lists:
                    self.add_file(file, location / file.name)
                return
        if not (found := found or tables):
            raise ReelcapError(
                f"{folder} has no captions: it needs a metadata.csv or metadata.jsonl, a .txt beside each clip, or "
                "WebDataset tars; or pass the file of captions, and the folder as --media"
            )
        every_table = (file for file in files if bare_name(file).suffix in folders.TABLE_EXTENSIONS)
        if found is tables and (others := sorted(set(every_table) - set(tables))):
            self.notes.append(f"not read, as the name gives no split: {', '.join(map(str, others[:3]))}; pass it too")
        for file in found:
            self.add_file(file, location / file.relative_to(folder))
        read = chain.from_iterable(self.files.get(file, ()) for file in found)
        if self.options.media is None or self.options.media.resolve() == self.root:
            self.without_rows += folders.unlisted_media(files, folder, location, read)

    def add_file(self, path: Path, location: Path) -> None:
        if location in self._seen:
            return
        self._seen.add(location)
        read, name = find_reader("file", path), bare_name(path)
        if not read and (name.suffix in _NOT_READ or find_reader("file", name)):  # the latter is gzipped
            raise ReelcapError(f"{path}: this kind of file is not read; save a table as .xlsx or CSV, or unpack it")
        found = read(path, self.options) if read else self._read_text(TextFile.read(path))
        if found is None:
            return
        rows = found if isinstance(found, Sequence) else SpillList(found, IN_ORDER)
        if name.suffix in SUBTITLE_EXTENSIONS:  # its name is the video's
            self._keep_with_media(path, rows, location.parent)
        elif _holds_media(path, rows) or folders.is_metadata(path) or self._lies_with_media(rows, location.parent):
            self._keep_with_media(path, rows, location.parent, self.names_at(location))
        else:
            self._keep(path, rows, location)

    def _read_text(self, file: TextFile) -> Iterable[Row] | None:
        """Return a file's rows, or None if it waits for others. Raises ReelcapError, with its columns, if unknown."""
        if not file.first_rows():
            return []
        if (rows := table.read_table(file, self.options)) is not None:
            return rows
        if bare_name(file.path).suffix != ".csv":
            if msvd.is_id_map(file):
                self._id_maps.append(file)
                return None
            if read := find_reader("text", file):
                return read(file, self.options)
            if (is_sentences := parallel.is_sentences(file)) or is_name_list(file):
                (self._sentence_files if is_sentences else self._name_lists).append(file)
                return None
        raise table.unknown_format(file)

    def _join(self) -> None:
        """Read the text files that waited, and apply id maps and split lists."""
        groups = parallel.group_by_list(self._sentence_files, self._name_lists)
        for names in (file for file in self._name_lists if file.path in groups):
            self._keep(names.path, list(parallel.read_parallel(names, groups[names.path])), self.location(names.path))
        lists = [file for file in self._name_lists if file.path not in groups]
        splits = {file.path: split_in_path(self.names_at(self.location(file.path))) for file in lists}
        listed = SpillList((line for file in lists for line in read_split_list(file, splits[file.path])), IN_ORDER)
        if not self.files:
            raise ReelcapError(f"{(lists + self._id_maps)[0].path}: it only lists clips; also pass the captions")
        if self._id_maps:
            self._edit(rename := msvd.read_id_maps(self._id_maps))
            listed = SpillList(entries_in(edited(listed, rename)), IN_ORDER)
        by_names, notes = named_splits(entries_in(*self.files.values()), {location.name for location in self._seen})
        self.notes += notes
        if by_names:
            self._edit(lambda entry: setattr(entry, "named_split", by_names[entry.names]))
        if listed:
            self.files, without_effect = apply_split_lists(self.files, listed)
            self.without_rows += without_effect
            self.notes += [f"split {split}: the clips listed in {path.name}" for path, split in splits.items()]
        if described := SpillList((entry for entry in entries_in(*self.files.values()) if not entry.is_row), IN_ORDER):
            captioned = spill_set(entry.key for entry in entries_in(*self.files.values()) if entry.is_row)
            uncaptioned = (entry for entry in described if entry.key not in captioned)
            self.without_rows += [LeftOut(entry.place, entry.key, NO_CAPTION) for entry in uncaptioned]

    def _edit(self, edit: Callable[[Entry], None]) -> None:
        self.files = rewritten(self.files, lambda rows: edited(rows, edit))

    def _lies_with_media(self, rows: Sequence[Row], folder: Path) -> bool:
        """Whether a table in a subfolder, such as `train/captions.csv`, names its media from there."""
        if folder == Path() or self.options.media is None:
            return False
        names = [str(entry.media or entry.key) for entry in entries_in(rows[:50])]
        is_found = (any(find_media(self.options.media / base, name) for name in names) for base in (folder, Path()))
        return next(is_found) and not next(is_found)

    def _keep(self, path: Path, rows: Sequence[Row], location: Path) -> None:
        names: Names = (self.names_at(location),)
        written = {(bool(entry.media), written_folder(entry)) for entry in entries_in(rows)}
        by_media = any(has_media for has_media, _ in written)  # then ids name no folder
        below = media_folders((name for has_media, name in written if has_media == by_media), self.options.media)
        telling = {name: parts for name, parts in below.items() if any(map(split_in_name, parts))}

        def add_names(entry: Entry) -> None:
            entry.names = entry.names + names if entry.names else names
            if telling and bool(entry.media) == by_media and (parts := telling.get(written_folder(entry))):
                entry.names += (parts,)

        self.files[path] = self._store.extend(edited(rows, add_names))

    def _keep_with_media(self, path: Path, rows: Sequence[Row], folder: Path, own: tuple[str, ...] = ()) -> None:
        """Keep rows that name their media from `folder`. `own` are the names in their file's path."""

        def move(entry: Entry) -> None:
            folders.move_to_root(entry, folder)
            parts = self.names_at(PurePath(canonical_path(str(entry.media))).parent)
            entry.names = (tuple(filter(split_in_name, parts)), *entry.names, own)

        self.files[path] = self._store.extend(edited(rows, move))


def _holds_media(path: Path, rows: Iterable[Row]) -> bool:
    suffix, inside = path.suffix.lower(), f"{path.name}/"
    if suffix == ".parquet":
        return any(isinstance(row, Entry) and str(row.media).startswith(inside) for row in rows)
    return suffix == ".tar"
