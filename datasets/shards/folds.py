"""Cross-validation: copies of a shard folder that are split anew, so that each source video is tested in one."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import ClassVar

from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document, write_file
from reelcap.base.storage import Location
from reelcap.base.storage.folders import FOLD
from reelcap.datasets.clips import SPLITS, Clip
from reelcap.datasets.shards.build import divide, save_tokenizers
from reelcap.datasets.shards.build_state import BuildConfig, SplitHistory
from reelcap.datasets.shards.inputs import stored_copies
from reelcap.datasets.shards.manifest import Manifest, Shard
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.splits import VAL_SHARE, clip_key, group_by_source
from reelcap.datasets.shards.writer import write_previews, write_shard
from reelcap.datasets.text.vocabularies import train_tokenizers

Source = list[Clip]


class FoldRecord(Document):
    FILE: ClassVar[str] = FOLD.document
    KIND: ClassVar[str] = "fold"

    source_fingerprint: str
    folds: int
    splits: tuple[str, ...]  # of the original, whose clips take part


class Folds:
    """Raises ReelcapError if the shards do not record their clips' sources, or have too few."""

    def __init__(self, shards: ShardFolder, count: int, splits: Collection[str]) -> None:
        held = tuple(split for split in SPLITS if split in splits and split in shards.manifest.splits)
        self._shards, self.count, self.splits = shards, count, held
        self._record = FoldRecord(source_fingerprint=shards.manifest.fingerprint(), folds=count, splits=held)
        clips = [clip for split in held for clip in shards.clips(split)]
        positions = (position for split in held for position in shards.positions(split))
        self._positions = dict(zip((clip.id for clip in clips), positions, strict=True))
        self.sources = _sources(shards, clips)
        if len(self.sources) < 2 * count:
            raise ReelcapError(
                f"{count} folds need {2 * count} source videos, and {shards.path} has {len(self.sources)}: "
                "lower --folds, or add clips"
            )
        self._dealt = list(zip(self.sources, deal(list(map(len, self.sources)), count), strict=True))

    def clips(self, fold: int) -> list[Clip]:
        """Split the clips for one fold. Each fold validates on other sources, and keeps one to train on."""
        tested, others = (
            [source for source, own in self._dealt if (own == fold) == is_own] for is_own in (True, False)
        )
        first = fold * len(others) // self.count
        room = max(2, VAL_SHARE * len(self._positions), min(map(len, others)))
        clips = [replace(clip, split="test") for source in tested for clip in source]
        validated = 0
        for source in others[first:] + others[:first]:
            validates = len(source) <= room and validated < len(others) - 1
            room, validated = room - len(source) * validates, validated + validates
            clips += [replace(clip, split="val" if validates else "train") for clip in source]
        return clips

    def write(self, fold: int, out: Location) -> ShardFolder:
        """Write a fold as a shard folder with tokenizers of its own, unless `out` holds it already."""
        FOLD.check_output(out)
        if FOLD.recognises(out) and FoldRecord.load(out) != self._record:
            raise ReelcapError(f"{out} is from other shards, or another --folds or --split: choose another --out")
        if not (out / Manifest.FILE).is_file():
            out.mkdir(parents=True, exist_ok=True)
            self._record.save(out)
            self._copy(self.clips(fold), out)
        return ShardFolder(out)

    def _copy(self, clips: Sequence[Clip], out: Location) -> None:
        original, written = self._shards, []
        for name, places in divide(clips, max(shard.count for shard, _ in self._positions.values())):
            samples = ((clips[at], original.members(*self._positions[clips[at].id])) for at in places)
            written.append(write_shard(out, name, samples))
            self._copy_previews([self._positions[clips[at].id] for at in places], out, written[-1])
        for name, content in original.weight_files():
            write_file(out / name, content)
        tokenizers = train_tokenizers(clips, BuildConfig.load(original.path).vocab_size)
        save_tokenizers(out, original.manifest.visual, written, tokenizers).save(out)

    def _copy_previews(self, positions: Sequence[tuple[Shard, int]], out: Location, shard: Shard) -> None:
        """They are read in stored order, as each of the original's shards has one file of them."""
        if all(own.previews_sha256 for own, _ in positions):
            order = sorted(range(len(positions)), key=lambda at: positions[at][0].name)
            previews = {at: self._shards.preview(*positions[at]) or b"" for at in order}
            write_previews(out, shard, [previews[at] for at in range(len(positions))])


def deal(sizes: Sequence[int], folds: int) -> list[int]:
    """Return each source's fold. The largest go first, each to the fold that has the fewest clips."""
    totals, dealt = [0] * folds, [0] * len(sizes)
    for source in sorted(range(len(sizes)), key=lambda source: -sizes[source]):
        dealt[source] = totals.index(min(totals))
        totals[dealt[source]] += sizes[source]
    return dealt


def _sources(shards: ShardFolder, clips: Sequence[Clip]) -> list[Source]:
    """Group the clips as the build did: by their file, the video that it was cut from, and its copies."""
    if not (history := SplitHistory.load(shards.path)):
        raise ReelcapError(
            f"{shards.path} does not record which clips share a source video, which --folds needs: "
            "run `reelcap shards build` into it again or, if it is a copy, use the original"
        )
    records, originals = {clip_key(record): record for record in history.clips}, stored_copies(shards.path)
    known = {clip.id: record for clip in clips if (record := records.get(clip_key(clip)))}
    copies = {clip: originals.get(one.content, one.content) for clip, one in known.items() if one.content}
    named = [replace(clip, source=known[clip.id].source) if clip.id in known else clip for clip in clips]
    return group_by_source(named, copies)
