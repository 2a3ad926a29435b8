"""Deciding each clip's split by its source: its file, the video that it was cut from, and all copies of them."""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import PurePosixPath
from sys import intern
from typing import NamedTuple

from reelcap.datasets.clips import SPLITS, Clip, canonical_path
from reelcap.datasets.media.files import without_extension
from reelcap.datasets.shards.manifest import Overlap
from reelcap.datasets.shards.related import related_batches
from reelcap.datasets.spill import SpillDict, SpillList, spill_set

TEST_SHARE = VAL_SHARE = 0.1
# The fewest sources from which any are held out, from which a written training split gives up any, and from which
# validation gets the two clips that CIDEr needs.
FEWEST_TO_HOLD_OUT, FEWEST_TO_TAKE_FROM_TRAINING, FEWEST_TO_VALIDATE = 3, 5, 10

Key = tuple[str, str]  # a kind of name, and the name
ClipKey = tuple[str, float | None, float | None]


@dataclass(frozen=True)
class SplitRecord:
    """Where an earlier build into the same folder put a clip."""

    id: str
    media: str
    start: float | None
    end: float | None
    split: str
    written: str | None  # the split that the annotations gave then
    source: str | None = None
    content: str | None = None  # the hash of its file
    readable: bool = True  # if not, its copies were unknown, and so its split does not bind

    @classmethod
    def of(cls, clip: Clip, *, written: str | None, content: str | None = None, readable: bool = True) -> "SplitRecord":
        return cls(clip.id, clip.media, clip.start, clip.end, str(clip.split), written, clip.source, content, readable)


@dataclass
class _SourceGroup:
    """The clips of one source."""

    clips: list[Clip] = field(default_factory=list)
    fixed: set[str] = field(default_factory=set)  # the splits of those that cannot move
    is_training: bool = False  # some were written for training, and may go to validation

    def splits(self) -> set[str]:
        return self.fixed | {"train"} if self.is_training and self.fixed != {"val"} else self.fixed

    def hash_fraction(self) -> float:
        """Return a number in [0, 1) that depends on the source's name alone."""
        name = min(clip.source or canonical_path(clip.media) for clip in self.clips)
        return int.from_bytes(hashlib.sha256(f"0:{name}".encode()).digest()[:6]) / 2**48


class _Source(NamedTuple):
    """All of a group but its name that decides its split. Most groups share one."""

    size: int  # its readable clips
    written: frozenset[str]
    fixed: str | None
    is_training: bool

    @classmethod
    def of(cls, group: _SourceGroup, unreadable: Container[str]) -> "_Source":
        size, written = sum(clip.id not in unreadable for clip in group.clips), (clip.split for clip in group.clips)
        fixed = min(group.splits(), key=SPLITS.index) if group.fixed else None
        return cls(size, frozenset(filter(None, written)), fixed, group.is_training)


class _SourceGroups:
    """Joins clips that share a file, a source video or a class of copies."""

    def __init__(self, clips: Sequence[Clip], copies: Mapping[str, str]) -> None:
        from scipy.cluster.hierarchy import DisjointSet

        self.keys = _source_keys(clips, copies)
        self._sets = DisjointSet(key for keys in self.keys.values() for key in keys)
        self.groups: dict[Key, _SourceGroup] = {}

    def splits_around(self, clip: Clip) -> set[str]:
        return {split for root in self._roots(clip) for split in self.groups[root].splits()}

    def add(self, clip: Clip) -> _SourceGroup:
        parts = sorted((self.groups.pop(root) for root in self._roots(clip)), key=lambda group: len(group.clips))
        group = parts.pop() if parts else _SourceGroup()
        for part in parts:
            group.clips += part.clips
            group.fixed |= part.fixed
            group.is_training |= part.is_training
        group.clips.append(clip)
        first, *others = self.keys[clip.id]
        for key in others:
            self._sets.merge(first, key)
        self.groups[self._sets[first]] = group
        return group

    def _roots(self, clip: Clip) -> set[Key]:
        return {root for key in self.keys[clip.id] if (root := self._sets[key]) in self.groups}


def assign_splits(
    clips: Sequence[Clip],
    *,
    copies: Mapping[str, str] | None = None,
    history: Sequence[SplitRecord] = (),
    earlier_copies: Mapping[str, str] | None = None,
    unreadable: Container[str] = (),
) -> Sequence[Clip]:
    """Return the clips with their splits, whatever their order.

    Written splits and those in `history` are kept, and other clips of the same source follow them. A new source is
    placed by the hash of its name, in training or in a held-out split that the annotations do not give. A clip that
    would join two splits keeps the split None.

    `copies` gives equal values to the ids of clips that are copies. `earlier_copies` gives the same values to the
    `content` of `history`. The ids in `unreadable` do not count towards filling a split.
    """
    written, copies = {clip.split for clip in clips if clip.split}, copies or {}
    before, unmatched = _match_history(clips, history)
    renamed = _by_key(unmatched, earlier_copies or {})
    # For each clip, its split or the number of the source that it follows.
    outcomes: list[str | int | None] = [None] * len(clips)
    sources, draws, known = list[_Source](), array("d"), dict[_Source, _Source]()
    for places in related_batches(clips, copies):
        batch = [clips[place] for place in places]
        grouped, fixed = _group(batch, copies, before, written)
        _follow_renamed(grouped.groups.values(), grouped.keys, renamed, written)
        followed: dict[str, int] = {}
        for group in grouped.groups.values():
            followed |= dict.fromkeys((clip.id for clip in group.clips), len(sources))
            sources.append(known.setdefault(source := _Source.of(group, unreadable), source))
            draws.append(group.hash_fraction())
        for place, clip in zip(places, batch, strict=True):
            outcomes[place] = intern(fixed[clip.id]) if clip.id in fixed else followed.get(clip.id)
    chosen = _choose_splits(sources, draws, written)
    splits = (chosen[outcome] if isinstance(outcome, int) else outcome for outcome in outcomes)
    return SpillList(replace(clip, split=split) for clip, split in zip(clips, splits, strict=True))


def _group(
    clips: Sequence[Clip], copies: Mapping[str, str], before: Mapping[str, SplitRecord], written: set[str]
) -> tuple[_SourceGroups, dict[str, str]]:
    """Group the clips by source, less those that would join two splits. Also returns the fixed splits, by id."""
    sources, decided, new = _SourceGroups(clips, copies), dict[str, str](), []
    for clip in sorted(clips, key=lambda clip: clip.id):
        if split := _fixed_split(clip, before.get(clip.id), written):
            decided[clip.id] = split
            sources.add(clip).fixed.add(split)
        elif clip.split:
            sources.add(clip).is_training = True
        else:
            new.append(clip)
    # Clips that only continue a source come first, so that of two new ones the one that joins two splits is left out.
    for clip in sorted(new, key=lambda clip: len(sources.splits_around(clip)) != 1):
        if len(sources.splits_around(clip)) < 2:
            sources.add(clip)
    return sources, decided


def group_by_source(clips: Sequence[Clip], copies: Mapping[str, str]) -> list[list[Clip]]:
    """Return the clips of each source. The sources are in a random order that depends on their names alone."""
    sources = _SourceGroups(clips, copies)
    for clip in clips:
        sources.add(clip)
    return [group.clips for group in sorted(sources.groups.values(), key=_SourceGroup.hash_fraction)]


def find_overlaps(clips: Sequence[Clip], copies: Mapping[str, str]) -> list[Overlap]:
    """List the files, source videos and copies that have clips in more than one split."""
    batches = ([clips[place] for place in places] for places in related_batches(clips, copies))
    return sorted((overlap for batch in batches for overlap in _overlaps(batch, copies)), key=str)


def _overlaps(clips: Sequence[Clip], copies: Mapping[str, str]) -> list[Overlap]:
    keys, sharing = _source_keys(clips, copies), defaultdict(list)
    for clip in clips:
        for key in keys[clip.id]:
            sharing[key].append(clip)
    overlaps = []
    for (kind, _), own in sharing.items():
        splits = [split for split in SPLITS if any(clip.split == split for clip in own)]
        if len(splits) > 1 and (kind == "file" or len({keys[clip.id][0] for clip in own}) > 1):
            cause = {"copy": "the same pictures", "source": "parts of the same video"}.get(kind) or (
                "the same file" if _share_time(own) else "other parts of the same file"
            )
            overlaps.append(Overlap(cause, {split: [c.id for c in own if c.split == split] for split in splits}))
    return overlaps


def clip_key(clip: Clip | SplitRecord) -> ClipKey:
    """Return what identifies a clip from one build to the next. Ids do not, as they may be row numbers."""
    return canonical_path(clip.media), clip.start or None, clip.end


def _source_keys(clips: Sequence[Clip], copies: Mapping[str, str]) -> dict[str, list[Key]]:
    """For each id, its file and then whatever else joins it to other clips."""
    names = {clip.id: canonical_path(clip.media) for clip in clips}
    known, keys = set(names.values()), {}
    for clip in clips:
        name, bare = names[clip.id], without_extension(names[clip.id])
        found = {"file": bare if bare in known else name, "source": clip.source, "copy": copies.get(clip.id)}
        keys[clip.id] = [(kind, value) for kind, value in found.items() if value is not None]
    return keys


def _match_history(
    clips: Sequence[Clip], history: Sequence[SplitRecord]
) -> tuple[Mapping[str, SplitRecord], Iterable[SplitRecord]]:
    """Return each old clip's record by id, and the records that bind no clip."""
    if not history:
        return {}, []
    records, before = SpillDict[ClipKey, list[SplitRecord]](), SpillDict[str, SplitRecord]()
    for record in history:
        if record.readable:
            records[clip_key(record)] = [*records.get(clip_key(record), ()), record]
    for clip in clips:
        if own := records.get(clip_key(clip)):
            name = canonical_path(clip.id)
            before[clip.id] = min(own, key=lambda one: (canonical_path(one.id) != name, SPLITS.index(one.split)))
    current = spill_set(map(clip_key, clips))
    return before, (record for record in history if not record.readable or clip_key(record) not in current)


def _fixed_split(clip: Clip, before: SplitRecord | None, written: set[str]) -> str | None:
    """Return the split that the annotations or an earlier build fix for a clip, or None if it may still be chosen."""
    if clip.split is None:
        return before.split if before else None
    if clip.split != "train":
        return clip.split
    if before and before.written == "train" and before.split not in written:
        return before.split  # it was taken from training, and no written split has replaced it since
    return "train" if "val" in written or (before and before.split == "train") else None


def _loose_keys(clip: Clip | SplitRecord) -> list[Key]:
    return [("id", clip.id), ("name", without_extension(PurePosixPath(canonical_path(clip.media)).name))]


def _least_held_out(records: Iterable[SplitRecord | None]) -> SplitRecord | None:
    """What may have been trained on stays in training."""
    return min(filter(None, records), key=lambda record: (SPLITS.index(record.split), record.id), default=None)


def _by_key(records: Iterable[SplitRecord], copies: Mapping[str, str]) -> Mapping[Key, SplitRecord | None]:
    """Return the record that decides for each name under which a clip may come back."""
    deciding = SpillDict[Key, SplitRecord | None]()
    for record in records:
        found = {"file": canonical_path(record.media), "source": record.source}
        found["copy"] = copies.get(record.content or "")
        for key in [*((kind, value) for kind, value in found.items() if value), *_loose_keys(record)]:
            deciding[key] = _least_held_out([deciding.get(key), record])
    return deciding


def _follow_renamed(
    groups: Iterable[_SourceGroup],
    keys: Mapping[str, list[Key]],
    records: Mapping[Key, SplitRecord | None],
    written: set[str],
) -> None:
    """Keep in their old split the sources that the folder knew under another name, or with other times."""
    for group in (group for group in groups if not group.fixed) if records else ():
        exact = (records.get(key) for clip in group.clips for key in keys[clip.id])
        loose = (records.get(key) for clip in group.clips for key in _loose_keys(clip))
        first = _least_held_out(exact) or _least_held_out(loose)
        if first and (split := _fixed_split(max(group.clips, key=lambda clip: bool(clip.split)), first, written)):
            group.fixed, group.is_training = {split}, False


def _choose_splits(sources: Sequence[_Source], draws: Sequence[float], written: set[str]) -> list[str]:
    """Return the split of each source's undecided clips. `draws` has each one's `hash_fraction`."""
    sizes, kinds = [source.size for source in sources], Counter(source.written for source in sources if source.size)
    unwritten, available = kinds[frozenset()], kinds[frozenset()] + kinds[frozenset({"train"})]
    held_out = [split for split in ("val", "test") if split not in written and available >= FEWEST_TO_HOLD_OUT]
    # A written training split gives up sources only where there are too few others to validate on.
    is_needed = available >= FEWEST_TO_TAKE_FROM_TRAINING and unwritten < max(FEWEST_TO_HOLD_OUT, available / 5)
    allowed = {source: _allowed_splits(source, held_out, is_needed) for source in set(sources)}
    choices = [allowed[source] for source in sources]
    drawn = ["test" if draw < TEST_SHARE else "val" if draw < TEST_SHARE + VAL_SHARE else "train" for draw in draws]
    splits = [split if split in own else own[0] for split, own in zip(drawn, choices, strict=True)]
    # Chance may leave a split of a small set empty. It then gets sources that another can spare.
    wanted = {"train": 1, "val": 2 if available >= FEWEST_TO_VALIDATE else 1, "test": 1}
    for split, least in wanted.items():
        movable = [at for at, own in enumerate(choices) if sizes[at] and split in own and len(own) > 1]
        if split == "test" and len(movable) < FEWEST_TO_HOLD_OUT:
            continue
        while sum(size for size, own in zip(sizes, splits, strict=True) if own == split) < least:
            held = Counter(own for size, own in zip(sizes, splits, strict=True) if size)
            if not (spare := [at for at in movable if splits[at] != split and held[splits[at]] > 1]):
                break
            splits[min(spare, key=lambda at: (splits[at] != "train", draws[at]))] = split
    return splits


def _allowed_splits(source: _Source, held_out: list[str], takes_from_training: bool) -> list[str]:
    """The splits that a source may go to, the default first."""
    if source.fixed:
        return [source.fixed]
    if source.is_training:
        return ["train", "val"] if takes_from_training else ["train"]
    return ["train", *held_out]


def _share_time(parts: Sequence[Clip]) -> bool:
    """Whether parts in different splits overlap in time."""
    reached: dict[str | None, float] = {}
    for part in sorted(parts, key=lambda part: part.start or 0):
        if any(end > (part.start or 0) for split, end in reached.items() if split != part.split):
            return True
        reached[part.split] = max(reached.get(part.split, 0), part.end or inf)
    return False
