"""Planning one build of a shard folder, and finishing it once its shards are written."""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.base.files import load_if_intact, sha256_of, write_file
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.base.storage.folders import BUILD_STATE, LEFT_OUT, SHARDS
from reelcap.base.text.tokenizer import Tokenizer
from reelcap.datasets.annotations import Annotations, LeftOut
from reelcap.datasets.clips import SPLITS, Clip
from reelcap.datasets.shards.build_state import (
    SHARD_FILES,
    BuildConfig,
    Replacement,
    ShardRecord,
    SplitHistory,
    discard_staging,
    finish_replacement,
    record_file,
    staging_folder,
)
from reelcap.datasets.shards.existing import ExistingShards
from reelcap.datasets.shards.inputs import HashCache
from reelcap.datasets.shards.manifest import Manifest, RowCounts, Shard, Skipped, tar_file, tokenizer_file
from reelcap.datasets.shards.splits import SplitRecord, assign_splits, clip_key, find_overlaps
from reelcap.datasets.shards.writer import inputs_sha256, json_sha256
from reelcap.datasets.spill import IN_ORDER, Selection, SpillDict, SpillList, spill_set
from reelcap.datasets.text.vocabularies import renew_tokenizers

MISSING, UNUSABLE, IN_TWO_SPLITS = "missing media", "unusable media", "its source is in two splits"


def claim_folder(out: Location, config: BuildConfig) -> BuildConfig:
    """Return the config that `out` was last built with, or store this one as its first.

    Raises ReelcapError if building would overwrite a user's file, or if the folder has another encoder or frames.
    """
    SHARDS.check_output(out)
    if not SHARDS.recognises(out):
        config.save(out)
    finish_replacement(out)
    previous = BuildConfig.load(out)
    if previous.visual != config.visual:
        cause = previous.visual.difference_from(config.visual)
        raise ReelcapError(f"{out} was built with {cause}: choose another --out, or delete it")
    return previous


class Build:
    """Decides each clip's split. Call `begin`, write each of `shards` into `target`, then call `finish`."""

    def __init__(self, existing: ExistingShards, annotations: Annotations, hashes: HashCache) -> None:
        """Raises ReelcapError if the annotations are of another data set, or would cost last copies by accident."""
        self.existing, self.annotations, self.out = existing, annotations, existing.folder.path
        clips, history = annotations.clips, existing.split_history()
        self._files = hashes.by_id()
        planned = existing.match(clips, self._files)
        unreadable, contents = SpillDict[str, None](), SpillList[str | None](block=IN_ORDER)
        for item in planned:
            if not (is_readable := item.is_last_copy or ((file := self._files.get(item.clip.id)) and file.readable)):
                unreadable[item.clip.id] = None
            contents.append(item.file_hash if is_readable else None)
        originals = hashes.originals(spill_set(filter(None, chain(contents, (record.content for record in history)))))
        self._copies = SpillDict((clip.id, originals[own]) for clip, own in zip(clips, contents, strict=True) if own)
        self._clips = assign_splits(
            clips, copies=self._copies, history=history, earlier_copies=originals, unreadable=unreadable
        )
        self.planned = SpillList(replace(item, clip=clip) for item, clip in zip(planned, self._clips, strict=True))
        existing.refuse_accidental_loss(self.planned, annotations.left_out)
        records = SpillList[SplitRecord](block=IN_ORDER)
        for given, clip, content in zip(clips, self._clips, contents, strict=True):
            if clip.split:
                is_readable = clip.id not in unreadable
                records.append(SplitRecord.of(clip, written=given.split, content=content, readable=is_readable))
        current = spill_set(clip_key(record) for record in (records if history else ()) if record.readable)
        # A clip that is missing for now will go back to its split.
        records.extend(record for record in history if clip_key(record) not in current and record.readable)
        self._history = SplitHistory(records)

    def begin(self, config: BuildConfig, clips_per_shard: int) -> None:
        """Set `shards`, and `target`: the folder itself if no shard is replaced, and otherwise a staging folder.

        Raises ReelcapError if a new file's name is taken by a user's file.
        """
        previous = self.existing.config
        self.shards = {name: Selection(self.planned, places) for name, places in divide(self._clips, clips_per_shard)}
        # The stored `visual` is equal, but may spell out other defaults, which the fingerprint covers.
        self._config = config.model_copy(update={"visual": previous.visual, "shards": tuple(self.shards)})
        self._old_shards = {*previous.shards, *self.existing.records}
        new_files = [tar_file(name) for name in self.shards if name not in self._old_shards]
        if not previous.roots:  # format version 1 has no such list
            new_files.append(LEFT_OUT)
        for name in new_files:
            if (self.out / name).exists():
                raise ReelcapError(f"{self.out} already holds {name}, which is not from this build: move it away")
        is_resumed = self._old_shards <= self.shards.keys() and not (self.out / Manifest.FILE).exists()
        records = self.existing.records.items()
        if is_resumed and all(record.inputs_sha256 == inputs_sha256(self.shards[name]) for name, record in records):
            self.target = self.out
            self._save_state()
        else:
            self.target = staging_folder(self.out)
            self.target.mkdir(parents=True, exist_ok=True)

    def finish(self, records: Mapping[str, ShardRecord]) -> tuple[Manifest, list[LeftOut]]:
        """Write the tokenizers, the list of rows left out and the manifest, and move everything into place.

        Raises ReelcapError, with the folder as it was, if no clip with a caption could be read.
        """
        skipped = [clip for name in self.shards for clip in records[name].skipped]
        clips = self._clips
        detail = "its other parts or copies are in two splits: write its split"
        skipped += [Skipped(id=clip.id, media=clip.media, split="", reason=detail) for clip in clips if not clip.split]
        details = {clip.id: clip.reason for clip in skipped}
        stored = Selection(clips, array("q", (at for at, clip in enumerate(clips) if clip.id not in details)))
        if not any(clip.captions for clip in stored):
            cause = f"; {skipped[0].media}: {skipped[0].reason}" if skipped else ""
            raise ReelcapError(f"none of the clips in {self.existing.inputs.path} could be read{cause}")
        old, vocab_size = self.existing.manifest, self._config.vocab_size
        reusable = old.tokenizers if old and self.existing.config.vocab_size == vocab_size else {}
        tokenizers = renew_tokenizers(stored, vocab_size, self.out, reusable, self.existing.clips())
        shards = [records[name].shard for name in self.shards]
        manifest = save_tokenizers(self.target, self._config.visual, shards, tokenizers)
        left_out = list(self.annotations.left_out)
        for clip in (clip for clip in (clips if details else ()) if clip.id in details):
            reason = UNUSABLE if clip.id in self._files else MISSING
            reason = reason if clip.split else IN_TWO_SPLITS
            left_out += [LeftOut(row, clip.id, reason, details[clip.id]) for row in self.annotations.rows[clip.id]]
        manifest.skipped, manifest.overlaps = skipped, find_overlaps(stored, self._copies)
        manifest.rows = self._save_left_out(stored, left_out)
        if self.target == self.out:
            manifest.save(self.out)
            discard_staging(self.out)
        else:
            self._save_state()
            manifest.save(self.target)
            self._replace(records, manifest)
        return manifest, left_out

    def _save_left_out(self, stored: Iterable[Clip], left_out: Sequence[LeftOut]) -> RowCounts:
        if left_out:
            rows = ({"place": row.place, "id": row.id, "reason": row.reason, "detail": row.detail} for row in left_out)
            lines = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)
            # A file name that is not UTF-8 holds lone surrogates, for which this writes JSON's own escapes.
            write_file(self.target / LEFT_OUT, lines.encode(errors="backslashreplace"))
        return RowCounts(
            read=self.annotations.rows_read,
            kept=sum(len(self.annotations.rows[clip.id]) for clip in stored),
            left_out=len(left_out),
            reasons=dict(Counter(row.reason for row in left_out).most_common()),
            file=LEFT_OUT if left_out else None,
        )

    def _save_state(self) -> None:
        (self.target / BUILD_STATE).mkdir(parents=True, exist_ok=True)
        self._history.save(self.target)
        self._config.save(self.target)

    def _replace(self, records: Mapping[str, ShardRecord], manifest: Manifest) -> None:
        staged = [BuildConfig.FILE, SplitHistory.FILE, *map(tokenizer_file, manifest.tokenizers)]
        if manifest.rows and manifest.rows.file:
            staged.append(manifest.rows.file)
        wanted = set(staged)
        for name, record in records.items():
            wanted.update(files := [*record.shard.files(), record_file(name)])
            if load_if_intact(ShardRecord, self.target / record_file(name)) == record:
                staged += files
        old = {LEFT_OUT, *(file(name) for name in self._old_shards for file in SHARD_FILES)}
        old.update(map(tokenizer_file, self.existing.manifest.tokenizers if self.existing.manifest else ()))
        Replacement(moved=staged, removed=sorted(old - wanted)).save(self.target)
        finish_replacement(self.out)


def save_tokenizers(
    out: Location, visual: VisualSpec, shards: Sequence[Shard], tokenizers: Mapping[str, Tokenizer]
) -> Manifest:
    """Write the tokenizers, and return the unsaved manifest of them and of the shards that are not empty."""
    splits: dict[str, list[Shard]] = defaultdict(list)
    for shard in shards:
        if shard.count:
            splits[shard.split].append(shard)
    for lang, tokenizer in tokenizers.items():
        tokenizer.save(out / tokenizer_file(lang))
    hashes = {lang: sha256_of(out / tokenizer_file(lang)) for lang in tokenizers}
    return Manifest(visual=visual, splits=splits, tokenizers=hashes, skipped=[])


def divide(clips: Iterable[Clip], clips_per_shard: int) -> Iterator[tuple[str, Sequence[int]]]:
    """Yield each shard's name, and the places of its clips."""
    members, hashes = {split: array("q") for split in SPLITS}, bytearray()
    for place, clip in enumerate(clips):
        if clip.split:
            members[clip.split].append(place)
        if clip.split == "train":  # annotation files are often sorted by topic
            hashes += json_sha256(clip.id).encode()
    members["train"] = array("q", np.take(members["train"], np.frombuffer(hashes, "S64").argsort(kind="stable")))
    for split, places in members.items():
        for number, start in enumerate(range(0, len(places), clips_per_shard)):
            yield f"{split}-{number:05d}", places[start : start + clips_per_shard]
