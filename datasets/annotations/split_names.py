"""The splits that names of files and folders give, in the words that Hugging Face's loaders accept."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

from reelcap.datasets.annotations.rows import Entry
from reelcap.datasets.clips import canonical_path, split_spelled

_WORD = re.compile(r"([^\W\d_]+?)(?:images|list|set)?(?![^\W\d_])")  # `devImages` is Flickr8k's


def split_in_name(name: str) -> str | None:
    """The split in `train-00000-of-00002.parquet` or `val2014`. None if the name has no such word, or two splits."""
    named = set(filter(None, map(split_spelled, _WORD.findall(name.lower()))))
    return named.pop() if len(named) == 1 else None


@lru_cache
def split_in_path(parts: tuple[str, ...]) -> str | None:
    """The outermost part that is a split's plain name wins, and else the innermost that holds one.

    So `test/train/` is a class of the test split, and `training_data/captions_test.csv` is a test file.
    """
    plain = (split_spelled(part.partition(".")[0]) for part in parts)
    return next(filter(None, [*plain, *map(split_in_name, reversed(parts))]), None)


def split_by_media_folder(entries: Sequence[Entry], media: Path | None) -> None:
    """Give the rows of one file the split that their media's folder names.

    Folders above all of the media do not count, nor do the folder `media` and those above it.
    """
    roots = [media.absolute(), media.resolve()] if media else []
    groups: dict[str, list[tuple[Entry, tuple[str, ...]]]] = defaultdict(list)
    for entry in entries:
        folder = PurePosixPath(posixpath.dirname(canonical_path(str(entry.media or entry.key))))
        if folder.is_absolute():
            folder = next((folder.relative_to(root) for root in roots if folder.is_relative_to(root)), folder)
        # Relative paths share no folder with absolute ones, nor with those of another drive or of a web address.
        anchor = folder.parts[0] if folder.is_absolute() or ":" in "".join(folder.parts[:1]) else ""
        groups[anchor].append((entry, folder.parts))
    for group in groups.values():
        shared = len(posixpath.commonprefix([parts for _, parts in group]))
        for entry, parts in group:
            entry.named_split = entry.named_split or split_in_path(parts[shared:])
