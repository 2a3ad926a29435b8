"""Text files, which their first lines tell apart. Some mean something only beside others."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.columns import columns_hint
from reelcap.datasets.annotations.files import TextFile, bare_name
from reelcap.datasets.annotations.formats import parallel, table
from reelcap.datasets.annotations.registry import find_reader
from reelcap.datasets.annotations.rows import Entry, ReadOptions, Row
from reelcap.datasets.annotations.sets import msvd
from reelcap.datasets.annotations.split_lists import is_name_list


class TextFiles:
    """The text files of one call."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.id_maps: list[TextFile] = []
        self._sentence_files: list[TextFile] = []
        self._name_lists: list[TextFile] = []

    def read(self, path: Path) -> Iterable[Row] | None:
        """Return a file's rows, or None if it waits for others. Raises ReelcapError, with its columns, if unknown."""
        file = TextFile.read(path)
        if not file.first_rows():
            return []
        if (rows := table.read_table(file, self.options)) is not None:
            return rows
        if bare_name(path).suffix != ".csv":
            if msvd.is_id_map(file):
                self.id_maps.append(file)
                return None
            if read := find_reader("text", file):
                return read(file, self.options)
            if (is_sentences := parallel.is_sentences(file)) or is_name_list(file):
                (self._sentence_files if is_sentences else self._name_lists).append(file)
                return None
        if len(found := table.columns_found(file)) > 1:
            raise ReelcapError(
                f"{path}: no header row with the columns media and caption: {columns_hint(found)}, or add a header"
            )
        raise ReelcapError(
            f"{path}: expected a table with a header row, lines of an id, a tab and a caption, or a split list with "
            "one name a line; JSON needs a name that ends in .json or .jsonl"
        )

    def join(self) -> tuple[dict[Path, Iterator[Entry]], list[TextFile]]:
        """Return the rows of line-parallel files under their list's path, and the other lists, which give splits."""
        groups = parallel.group_by_list(self._sentence_files, self._name_lists)
        captioned = [names for names in self._name_lists if names.path in groups]
        rows = {names.path: parallel.read_parallel(names, groups[names.path]) for names in captioned}
        return rows, [names for names in self._name_lists if names.path not in groups]
