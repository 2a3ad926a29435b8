"""What the readers of one call share."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reelcap.datasets.media.files import MediaError, locate_media


@dataclass
class ReadOptions:
    lang: str  # of captions that name none
    columns: Mapping[str, str]  # from meaning to column, as --columns gives them
    media: Path | None  # the media folder, if the media will be read
    seen_columns: dict[str, None] = field(default_factory=dict)  # of all the files, in order
    state: dict[str, Any] = field(default_factory=dict)  # what a format keeps between files, under its module's name
    _folders: dict[str, bool] = field(default_factory=dict)

    def in_subfolder(self, folder: object, name: object) -> object:
        """Put a data set's own `folder` before `name`, unless the media folder has no such subfolder."""
        if not folder or not isinstance(name, str):
            return name
        folder = str(folder).strip()
        if folder not in self._folders:  # Path.is_dir raises on long names
            self._folders[folder] = self.media is None or os.path.isdir(self.media / folder)  # noqa: PTH112
        return f"{folder}/{name.strip()}" if self._folders[folder] else name


def find_media(folder: Path, name: str) -> Path | None:
    try:
        return locate_media(folder, name)
    except MediaError:
        return None
