"""The splits that names of files, folders and sheets give, in the words that Hugging Face's loaders accept.

Those are everyday words too, as in `test tubes/` or `train/` beside `bus/`, so a folder is judged by those around it.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.rows import Entry, Names
from reelcap.datasets.clips import canonical_path, split_spelled

NAMES_SHOWN = 3

_WORD = re.compile(r"([^\W\d_]+?)(?:images|list|set)?(?![^\W\d_])")  # `devImages` is Flickr8k's
_EXTENSION = re.compile(r"\.(?!(?:train|val|dev|test|eval)$)[a-z][a-z\d]{1,6}(?:\.gz)?$")
_COMMON_WORDS = {"train", "training", "dev", "valid"}  # as likely a class of pictures as a split
_MAY_HOLD_SPLITS = re.compile(r"train(?:ing)?[ _-]?(?:data\w*|images|videos|clips|set)", re.IGNORECASE)
# Words that say nothing about what the clips show.
_NEUTRAL = re.compile(
    r"(?:annotation|caption|clip|data|dataset|file|frame|id|image|img|label|list|metadata|part|ref|reference|sentence"
    r"|sent|set|shard|split|text|video)s?|of|v|k|m|lc|nopunc|public|english|results|videodatainfo"
    r"|activitynet|charades|coco|didemo|flickr|karpathy|mscoco|msr|msrvtt|msvd|panda|vatex|vtt|webvid|youcook"
)


@lru_cache(maxsize=4096)
def split_in_name(name: str) -> str | None:
    """The split in `train-00000-of-00002.parquet` or `val2014`. None if the name has no such word, or two splits."""
    named = set(filter(None, map(split_spelled, _WORD.findall(name.lower()))))
    return named.pop() if len(named) == 1 else None


def split_in_path(parts: Sequence[str]) -> str | None:
    return split_in_name(_deciding_name(parts))


def written_folder(entry: Entry) -> str:
    return str(entry.media or entry.key).replace("\\", "/").rpartition("/")[0]


def media_folders(written: Iterable[str], media: Path | None) -> dict[str, tuple[str, ...]]:
    """The names in each `written_folder`, less those above all the media, and the folder `media` and its parents."""
    roots = [media.absolute(), media.resolve()] if media else []
    groups: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for name in written:
        folder = PurePosixPath(canonical_path(name))
        if folder.is_absolute():
            folder = next((folder.relative_to(root) for root in roots if folder.is_relative_to(root)), folder)
        # Relative paths share no folder with absolute ones, nor with those of another drive or of a web address.
        anchor = folder.parts[0] if folder.is_absolute() or ":" in "".join(folder.parts[:1]) else ""
        groups[anchor][name] = folder.parts
    below: dict[str, tuple[str, ...]] = {}
    for group in groups.values():
        shared = len(posixpath.commonprefix(list(group.values())))
        below |= {name: parts[shared:] for name, parts in group.items()}
    return below


def named_splits(entries: Iterable[Entry], files: Collection[str]) -> tuple[dict[Names, str | None], list[str]]:
    """Return the split that each entry's `names` give, if any do, and what the user should be told.

    `files` are the annotations' names. Raises ReelcapError for a name that may or may not hold out its file.
    """
    kinds = Counter((entry.names, entry.is_row, bool(entry.split)) for entry in entries)
    paths = {own for own, _, _ in kinds}
    if not (names := {name for own in paths for path in own for name in path if split_in_name(name)}):
        return {}, []
    meant = _real_split_names(names, paths, files)
    deciding = {own: _first_name([name for name in path if name in meant] for path in own) for own in paths}
    splits = {own: split_in_name(name) for own, name in deciding.items()}
    described = {own for own, is_row, has_split in kinds if has_split and not is_row}  # as in MSR-VTT
    counts = {own: count for (own, is_row, has_split), count in kinds.items() if is_row and not has_split}
    by_split: dict[str | None, Counter[str]] = defaultdict(Counter)
    for own, count in counts.items():
        if own not in described and (name := deciding[own] or _first_name(own)):
            by_split[splits[own]][name] += count
    if (given := set(splits.values()) - {None}) in ({"val"}, {"test"}):
        _refuse_ambiguous(by_split.get(given.pop(), ()), files)
    return splits, [_note(split, rows) for split, rows in by_split.items()]


def differ_only_by_split(names: Iterable[str]) -> bool:
    """Whether all name splits, not all the same one, and have no other words or the same, as `a_train` and `a_test`."""
    splits, words = set(), set()
    for name in names:
        splits.add(split_in_name(name))
        words.add(_other_words(name))
        if None in splits or len(words) > 1:
            return False
    return len(splits) > 1


def _real_split_names(names: Collection[str], paths: Collection[Names], files: Collection[str]) -> set[str]:
    """Those of `names` that stand for splits."""
    plain = {name for name in names if not _other_words(name)}
    by_words = defaultdict(set)
    for name in names:
        by_words[_other_words(name)].add(split_in_name(name))
    meant = {name for name in names if len(by_words[_other_words(name)]) > 1}
    loose = {split_in_name(_first_name(own)) for own in paths}  # were every name meant
    sure = {split_in_name(name) for name in (*plain, *meant, *(name for name in names if name in files))}
    for name in names:
        split = split_in_name(name)
        has_other, is_common_word = bool(sure - {split}), not _COMMON_WORDS.isdisjoint(_WORD.findall(name.lower()))
        if name in files:  # training on a test file is the worse mistake
            is_meant = True
        elif name in plain:
            is_meant = not is_common_word or has_other or loose == {"train"} or (len(loose) > 1 and None not in loose)
        else:
            is_meant = has_other and None not in loose
        if is_meant:
            meant.add(name)
    return meant


def _refuse_ambiguous(names: Iterable[str], files: Collection[str]) -> None:
    """`dogs_test.csv` is held out from `dogs.csv`, but `crash_test.csv` may be more of the same."""
    others = {_other_words(file) for file in files if not split_in_name(file)}
    for name in names:
        if name in files and _other_words(name) and others and others.isdisjoint([(), _other_words(name)]):
            split = split_in_name(name)
            raise ReelcapError(
                f"{name}: its name may or may not make it the {split} split; if so, call it {split}{Path(name).suffix} "
                "or add a split column, and if not, take that word out of its name"
            )


@lru_cache(maxsize=4096)
def _other_words(name: str) -> tuple[str, ...]:
    """What a name says beside its split: `crash` in `crash_test_captions.csv`, and nothing in `captions_val2014`."""
    words = _WORD.findall(_EXTENSION.sub("", name.lower()))
    return tuple(word for word in words if not split_spelled(word) and not _NEUTRAL.fullmatch(word))


def _deciding_name(parts: Sequence[str]) -> str:
    """The outermost part that says only its split, and else the innermost that holds one, or else "".

    So `test/train/` is a class of the test split, and `training_data/cats_test.csv` is a test file.
    """
    named = list(filter(split_in_name, parts))
    surest = (name for name in named if not _other_words(name) and not _MAY_HOLD_SPLITS.fullmatch(name))
    return next(surest, named[-1] if named else "")


def _first_name(paths: Iterable[Sequence[str]]) -> str:
    return next(filter(None, map(_deciding_name, paths)), "")


def _note(split: str | None, rows: Counter[str]) -> str:
    names = ", ".join(sorted(rows)[:NAMES_SHOWN]) + (", ..." if len(rows) > NAMES_SHOWN else "")
    if split:
        count = "1 row" if rows.total() == 1 else f"{rows.total():,} rows"
        return f"split {split}: {count}, from the name {names}"
    return f"no split is taken from the name {names}; if one is meant, rename it or add a split column"
