"""The samples that a shard folder holds from earlier builds, and which of them the next build reuses.

A sample whose file has gone may be the last copy of its clip, so it is kept unless the user clearly removed it.
"""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath

from reelcap.base.errors import ReelcapError
from reelcap.base.files import DamagedDocument, load_if_intact
from reelcap.base.storage import Location, locate
from reelcap.base.storage.folders import BUILD_STATE
from reelcap.base.storage.s3 import CONNECTIONS
from reelcap.datasets.annotations import LeftOut
from reelcap.datasets.clips import Clip, canonical_path
from reelcap.datasets.media.loading import DECODER_VERSION
from reelcap.datasets.shards import format_1
from reelcap.datasets.shards.build_state import BuildConfig, ShardRecord, SplitHistory
from reelcap.datasets.shards.inputs import BuildInput, FileHash, ImportedFeatures, MediaFolder
from reelcap.datasets.shards.manifest import Manifest, Shard
from reelcap.datasets.shards.prefetch import prefetch
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.splits import ClipKey, SplitRecord, clip_key
from reelcap.datasets.spill import IN_ORDER, SpillDict, SpillList, spill_set

COMPARED_CLIPS = 15  # to tell whether a new --media holds the old files
RECORD_WEIGHT = 100  # a shard's record has a hash for each of its samples
_RECORD = re.compile(r"(train|val|test)-\d+\.json")


@dataclass(frozen=True)
class StoredSample:
    shard: Shard
    index: int
    file_hash: str | None  # of the file that it was made from, if that was recorded


@dataclass(frozen=True)
class PlannedClip:
    """A clip that the build will store."""

    clip: Clip
    file_hash: str | None  # None if it has no file
    stored: StoredSample | None = None  # a sample whose frames or features it may reuse
    is_last_copy: bool = False  # its file has gone, or can no longer be read


class ExistingShards:
    """The shards and samples in a folder, finished or not. Damaged ones are ignored."""

    def __init__(self, out: Location, config: BuildConfig, inputs: BuildInput) -> None:
        """`config` is that of the folder's last build, and `inputs` are those of the next."""
        self.config, self.inputs = config, inputs
        self.folder, self.manifest = ShardFolder.unfinished(out, config.visual), None
        with suppress(DamagedDocument):
            self.manifest = Manifest.load(out)
        listed = [shard for shards in self.manifest.splits.values() for shard in shards] if self.manifest else []
        self.records = SpillDict(((shard.name, ShardRecord(shard=shard)) for shard in listed), RECORD_WEIGHT)
        files = sorted(file for file in (out / BUILD_STATE).glob("*.json") if _RECORD.fullmatch(file.name))
        stored = prefetch(partial(load_if_intact, ShardRecord), files, threads=CONNECTIONS, ahead=CONNECTIONS)
        for record in filter(None, stored):
            self.records[record.shard.name] = record
        records = self.records.values()
        self.samples = SpillList((sample for record in records for sample in self._read_samples(record)), IN_ORDER)
        self.skipped = [clip for record in records for clip in record.skipped]

    def clips(self) -> Iterator[Clip]:
        return (clip for clip, _ in self.samples)

    def split_history(self) -> Sequence[SplitRecord]:
        if history := SplitHistory.load(self.folder.path):
            return history.clips
        # Format version 1 did not record which splits were written, and also held out clips of a lone `train` file.
        records = (SplitRecord.of(clip, written="train", content=stored.file_hash) for clip, stored in self.samples)
        skipped = (Clip(clip.id, clip.media, clip.split) for clip in self.skipped)
        unread = (SplitRecord.of(clip, written="train", readable=False) for clip in skipped)
        return SpillList(chain(records, unread), IN_ORDER)

    def match(self, clips: Sequence[Clip], files: Mapping[str, FileHash | None]) -> Sequence[PlannedClip]:
        """Pair each clip with the stored sample that shows it, if any. `files` has each id that has a file.

        Raises ReelcapError if the clips are of another data set, or last copies could only be kept by mixing two sets.
        """
        by_key = SpillDict((self.inputs.key(clip), stored) for clip, stored in self.samples)
        by_hash = SpillDict(((stored.file_hash, clip.start, clip.end), stored) for clip, stored in self.samples)
        known = ((clip, stored) for clip in clips if (stored := by_key.get(self.inputs.key(clip))))
        last_copies, planned = self._last_copies(known if by_key else (), files), SpillList[PlannedClip](block=IN_ORDER)
        for clip in clips:
            stored, file = by_key.get(self.inputs.key(clip)), files.get(clip.id)
            if stored and clip.id in last_copies:
                planned.append(PlannedClip(clip, stored.file_hash, stored, is_last_copy=True))
            elif file:
                unhashed = stored if stored and not stored.file_hash else None
                reusable = by_hash.get((file.sha256, clip.start, clip.end), unhashed)
                planned.append(PlannedClip(clip, file.sha256, reusable))
            else:
                planned.append(PlannedClip(clip, None))
        if self.samples and not any(item.stored for item in planned) and not self._shares_a_name(clips):
            raise ReelcapError(
                f"{self.folder.path} was built with other annotations, and these name none of its clips: to add clips, "
                "pass the old annotations too; otherwise choose another --out"
            )
        return planned

    def dropped(self, planned: Sequence[PlannedClip]) -> Sequence[Clip]:
        """List the stored clips that no row names."""
        if not self.samples:
            return []
        named = spill_set(self.inputs.key(item.clip) for item in planned)
        if not (unnamed := SpillList(sample for sample in self.samples if self.inputs.key(sample[0]) not in named)):
            return []
        reused = spill_set((item.stored.shard.name, item.stored.index) for item in planned if item.stored)
        return SpillList(clip for clip, stored in unnamed if (stored.shard.name, stored.index) not in reused)

    def moved(self, planned: Sequence[PlannedClip]) -> Sequence[Clip]:
        """List the clips that are stored in another split. Only splits that the annotations give can cause that."""
        splits = SpillDict[ClipKey, set[str | None]]()
        for clip in self.clips():
            splits[clip_key(clip)] = {*splits.get(clip_key(clip), ()), clip.split}
        clips = (item.clip for item in (planned if splits else ()))
        return SpillList(clip for clip in clips if clip.split not in splits.get(clip_key(clip), [clip.split]))

    def refuse_accidental_loss(self, planned: Sequence[PlannedClip], left_out: Sequence[LeftOut]) -> None:
        """Raise ReelcapError if last copies would be removed, unless their rows seem to be removed on purpose."""
        gone = SpillList(clip for clip in self.dropped(planned) if not self.inputs.file_state(clip))
        if not (lost := self._not_at_old_roots(gone)):
            return
        refusal = (
            f"{self.folder.path} may hold the last copy of {len(lost)} clips that this build would remove, such as"
        )
        unusable = {canonical_path(row.id) for row in left_out if row.malformed}
        unusable |= {canonical_path(item.clip.media) for item in planned if not (item.file_hash or item.stored)}
        for clip in lost:
            if unusable & {canonical_path(clip.id), canonical_path(clip.media)}:
                raise ReelcapError(
                    f"{refusal} {clip.id}, whose file has gone and whose row is malformed or has other times: "
                    "correct or remove the row, or bring the file back"
                )
            if isinstance(self.inputs, MediaFolder) and (folder := self.inputs.unmounted_folder(clip)):
                raise ReelcapError(
                    f"{refusal} {clip.id}, as {folder} is empty or a broken link: mount its drive or, if its files "
                    "have gone for good, delete it"
                )
        if 2 * len(lost) > len(self.samples):
            raise ReelcapError(
                f"{refusal} {lost[0].id}: to keep them, pass their annotations too, or use another --out"
            )

    def _shares_a_name(self, clips: Iterable[Clip]) -> bool:
        names = spill_set(map(_file_stem, self.clips()))
        return any(_file_stem(clip) in names for clip in clips)

    def _last_copies(
        self, known: Iterable[tuple[Clip, StoredSample]], files: Mapping[str, FileHash | None]
    ) -> Container[str]:
        """Return the ids of stored clips whose files have gone, unless the build has moved on to other files."""
        is_media = isinstance(self.inputs, MediaFolder)
        absent, present = SpillList[Clip](), SpillList[tuple[Clip, StoredSample, FileHash]](block=IN_ORDER)
        for clip, stored in known:
            file = files.get(clip.id)
            if file and (file.readable or file.sha256 == stored.file_hash):
                present.append((clip, stored, file))
            elif is_media or clip.id not in files:  # unreadable features are no reason to keep the old ones
                absent.append(clip)
        gone = self._not_at_old_roots(absent)
        if not gone or (is_media and self.config.roots == self.inputs.roots):
            return spill_set(clip.id for clip in gone)
        compared = present[:: max(1, len(present) // COMPARED_CLIPS)]
        if 2 * sum(self._has_changed(*each) for each in compared) <= len(compared):
            return spill_set(clip.id for clip in gone)
        if is_media or len(gone) > len(present):
            raise ReelcapError(
                f"{self.inputs.path} holds other files than {self.folder.path} was built from, and lacks {len(gone)} "
                f"clips, such as {gone[0].id}, whose last copy may be in the shards: choose another --out, or drop "
                "their rows"
            )
        return set()  # features of the old kind are of no use beside the new

    def _not_at_old_roots(self, clips: Sequence[Clip]) -> Sequence[Clip]:
        """Leave out the clips whose files are still where the last build read them, if this one reads elsewhere."""
        if clips and self.config.roots and self.config.roots != self.inputs.roots:
            with suppress(ReelcapError):  # the old features have gone altogether
                roots, is_media = self.config.roots, isinstance(self.inputs, MediaFolder)
                old = MediaFolder(locate(roots[0])) if is_media else ImportedFeatures(list(map(Path, roots)))
                return SpillList(clip for clip in clips if not old.file_state(clip))
        return clips

    def _has_changed(self, clip: Clip, stored: StoredSample, file: FileHash) -> bool:
        if stored.file_hash:
            return stored.file_hash != file.sha256
        with suppress(ReelcapError):
            pixels = self.inputs.load(clip, self.config.visual)
            return format_1.appearance_changed(self.folder, stored.shard, stored.index, pixels)
        return False

    def _read_samples(self, record: ShardRecord) -> Iterator[tuple[Clip, StoredSample]]:
        shard, clips = record.shard, dict[int, Clip]()
        try:
            clips |= enumerate(self.folder.clips_in(shard))
        except ReelcapError:  # the copy of the captions is damaged, but the tar may not be
            for index in range(shard.count):
                with suppress(ReelcapError):
                    clips[index] = self.folder.clip(shard, index)
        hashes = record.contents if record.decoder == DECODER_VERSION else None
        for index, clip in clips.items():
            yield clip, StoredSample(shard, index, hashes[index] if hashes else None)


def _file_stem(clip: Clip) -> str:
    return PurePosixPath(canonical_path(clip.media)).stem
