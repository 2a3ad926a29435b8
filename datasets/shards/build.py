"""Building a shard folder, or bringing one up to date. An interrupted build goes on after its last finished shard."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import ClassVar

from reelcap.base.errors import ReelcapError
from reelcap.base.files import DamagedDocument, Document, has_sha256, sha256_of, write_file
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.base.storage.folders import SHARDS
from reelcap.base.text.tokenizer import Tokenizer
from reelcap.datasets.annotations import Annotations, LeftOut
from reelcap.datasets.clips import SPLITS, Clip, canonical_path
from reelcap.datasets.media.loading import DECODER_VERSION
from reelcap.datasets.shards.holdings import Holdings, Item, Receipt, load_receipt, not_at_old_roots, receipt_file
from reelcap.datasets.shards.manifest import (
    LEFT_OUT_FILE,
    Manifest,
    Shard,
    Skipped,
    captions_file,
    index_file,
    previews_file,
    tar_file,
    tokenizer_file,
)
from reelcap.datasets.shards.sources import MediaFolder, Source
from reelcap.datasets.shards.splits import Placed, assign_splits, find_overlaps, place_of
from reelcap.datasets.shards.staging import discard_staging, finish_replacement, replace_files, staging_folder
from reelcap.datasets.shards.survey import Survey
from reelcap.datasets.shards.tally import BRIDGE, MISSING, UNUSABLE, count_rows, list_rows, rows_left_out
from reelcap.datasets.shards.writer import ShardWriter
from reelcap.datasets.text.vocabularies import renew_tokenizers


class BuildPlan(Document):
    """What a folder is built with. Its encoder and frames never change."""

    FILE: ClassVar[str] = SHARDS.document
    KIND: ClassVar[str] = "shard folder"
    VERSION: ClassVar[int] = 2

    visual: VisualSpec
    vocab_size: int | None
    # Version 1 has neither.
    roots: list[str] | None = None  # of the media or features
    shards: tuple[str, ...] = ()


class SplitHistory(Document):
    """The split of every clip that was ever built into the folder."""

    FILE: ClassVar[str] = "receipts/splits.json"
    KIND: ClassVar[str] = "shard folder"

    clips: list[Placed]


def claim_folder(out: Location, visual: VisualSpec, vocab_size: int | None, source: Source) -> BuildPlan:
    """Return the plan that `out` was last built with, or record a first one.

    Raises ReelcapError if building would overwrite a user's file, or if the folder has other visuals.
    """
    SHARDS.check_output(out)
    if not SHARDS.recognises(out):
        BuildPlan(visual=visual, vocab_size=vocab_size, roots=source.roots).save(out)
    finish_replacement(out)
    plan = BuildPlan.load(out)
    if plan.visual != visual:
        cause = plan.visual.difference_from(visual)
        raise ReelcapError(f"{out} was built with {cause}: choose another --out, or delete it")
    return plan


class Build:
    """One build into `out`: decide the splits and shards, have `ensure_shard` called for each, then `finish`."""

    def __init__(
        self, holdings: Holdings, before: BuildPlan, source: Source, annotations: Annotations, survey: Survey
    ) -> None:
        """Raises ReelcapError if the annotations are of another data set, or would cost last copies by accident."""
        self.before, self.source, self.annotations, self.survey = before, source, annotations, survey
        self.holdings, self.out, clips = holdings, holdings.folder.path, annotations.clips
        contents = {clip.id: survey.content(clip) for clip in clips if survey.is_present(clip)}
        items = holdings.items(clips, contents, source, before.roots)
        self._check_is_same_set(items)
        readable = {item.clip.id for item in items if item.is_last_copy}
        readable |= {clip for clip, content in contents.items() if content and content.readable}
        history = self._history()
        hashes = {item.clip.id: item.content for item in items if item.content and item.clip.id in readable}
        classes = survey.copies({*hashes.values(), *(record.content for record in history if record.content)})
        self.copies = {clip: classes[content] for clip, content in hashes.items()}
        unreadable = {clip.id for clip in clips} - readable
        assigned = assign_splits(
            clips, copies=self.copies, history=history, earlier_copies=classes, unreadable=unreadable
        )
        self.items = [replace(item, clip=clip) for item, clip in zip(items, assigned, strict=True)]
        self._check_last_copies()
        placed = [
            Placed(*_named(clip), clip.split, given.split, clip.source, hashes.get(clip.id), clip.id in readable)
            for given, clip in zip(clips, assigned, strict=True)
            if clip.split
        ]
        places = {place_of(record) for record in placed if record.readable}
        # A clip that is missing for now goes back to its split.
        earlier = [record for record in history if place_of(record) not in places and record.readable]
        self.history = SplitHistory(clips=[*placed, *earlier])

    def begin(self, clips_per_shard: int, vocab_size: int | None) -> None:
        """Settle `shards` and the `target` that they are written to: the folder itself if that replaces nothing."""
        by_id = {item.clip.id: item for item in self.items}
        divided = divide([item.clip for item in self.items], clips_per_shard)
        self.shards = {name: [by_id[clip.id] for clip in clips] for name, clips in divided}
        self.plan = self.before.model_copy(
            update={"vocab_size": vocab_size, "roots": self.source.roots, "shards": tuple(self.shards)}
        )
        own = {*self.before.shards, *self.holdings.receipts}
        claimed = [tar_file(name) for name in self.shards if name not in own]
        for name in claimed if self.before.roots else [*claimed, LEFT_OUT_FILE]:
            if (self.out / name).exists():
                raise ReelcapError(f"{self.out} already holds {name}, which is not from this build: move it away")
        inputs = {name: _inputs_sha256(items) for name, items in self.shards.items()}
        is_resumed = own <= inputs.keys() and not (self.out / Manifest.FILE).exists()
        if is_resumed and all(one.inputs_sha256 == inputs[name] for name, one in self.holdings.receipts.items()):
            self.target = self.out
            self._save_plan()
        else:
            self.target = staging_folder(self.out)
            self.target.mkdir(parents=True, exist_ok=True)

    def finish(self, receipts: Mapping[str, Receipt]) -> tuple[Manifest, list[LeftOut]]:
        """Write the tokenizers, the list of rows left out and the manifest, and put everything in place.

        Raises ReelcapError, with the folder as it was, if no clip with a caption could be read.
        """
        skipped = [clip for name in self.shards for clip in receipts[name].skipped]
        why = self._reasons(skipped)
        stored = [item.clip for item in self.items if item.clip.id not in why]
        skipped += [
            Skipped(id=clip.id, media=clip.media, split="", reason=why[clip.id][1])
            for clip in (item.clip for item in self.items if item.clip.split is None)
        ]
        if not any(clip.captions for clip in stored):
            cause = f"; {skipped[0].media}: {skipped[0].reason}" if skipped else ""
            raise ReelcapError(f"none of the clips in {self.source.path} could be read{cause}")
        left_out, old = rows_left_out(self.annotations, why), self.holdings.manifest
        if left_out:
            write_file(self.target / LEFT_OUT_FILE, list_rows(left_out))
        kept = old.tokenizers if old and self.before.vocab_size == self.plan.vocab_size else {}
        tokenizers = renew_tokenizers(
            stored, self.plan.vocab_size, self.out, kept, (clip for clip, _ in self.holdings.samples)
        )
        manifest = save_tokenizers(self.target, self.plan.visual, [receipts[n].shard for n in self.shards], tokenizers)
        manifest.skipped, manifest.overlaps = skipped, find_overlaps(stored, self.copies)
        manifest.rows = count_rows(self.annotations, [clip.id for clip in stored], left_out)
        if self.target == self.out:
            manifest.save(self.out)
            discard_staging(self.out)
        else:
            self._save_plan()
            manifest.save(self.target)
            self._replace(receipts, manifest)
        return manifest, left_out

    def moved(self) -> list[Clip]:
        """The clips that the folder held in another split. Only splits that the annotations give can cause that."""
        splits = defaultdict(set)
        for clip, _ in self.holdings.samples:
            splits[place_of(clip)].add(clip.split)
        clips = (item.clip for item in self.items)
        return [clip for clip in clips if clip.split not in splits.get(place_of(clip), {clip.split})]

    def dropped(self) -> list[Clip]:
        """The clips that the folder held, and that no row names."""
        named = {self.source.key(item.clip) for item in self.items}
        reused = {(item.held.shard.name, item.held.sample) for item in self.items if item.held}
        return [
            clip
            for clip, held in self.holdings.samples
            if self.source.key(clip) not in named and (held.shard.name, held.sample) not in reused
        ]

    def _history(self) -> list[Placed]:
        with suppress(DamagedDocument):
            return SplitHistory.load(self.out).clips
        # Format version 1 did not record which splits were written, and also held out clips of a lone `train` file.
        skipped = (clip for receipt in self.holdings.receipts.values() for clip in receipt.skipped)
        return [
            *(
                Placed(*_named(clip), str(clip.split), "train", None, held.content)
                for clip, held in self.holdings.samples
            ),
            *(Placed(clip.id, clip.media, None, None, clip.split, "train", readable=False) for clip in skipped),
        ]

    def _check_is_same_set(self, items: Sequence[Item]) -> None:
        def file_name(clip: Clip) -> str:
            return PurePosixPath(canonical_path(clip.media)).stem

        names = {file_name(clip) for clip, _ in self.holdings.samples}
        if names and not any(item.held or file_name(item.clip) in names for item in items):
            raise ReelcapError(
                f"{self.out} was built with other annotations, and these name none of its clips: to add clips, pass "
                "the old annotations too; otherwise choose another --out"
            )

    def _check_last_copies(self) -> None:
        """A stored clip whose file has gone is removed only where its row seems to have been removed on purpose."""
        gone = [clip for clip in self.dropped() if not self.source.state(clip)]
        if not (lost := not_at_old_roots(gone, self.source, self.before.roots)):
            return
        refusal = f"{self.out} may hold the last copy of {len(lost)} clips that this build would remove, such as"
        unusable = {canonical_path(row.id) for row in self.annotations.left_out if row.malformed}
        unusable |= {canonical_path(item.clip.media) for item in self.items if not (item.content or item.held)}
        for clip in lost:
            if unusable & {canonical_path(clip.id), canonical_path(clip.media)}:
                raise ReelcapError(
                    f"{refusal} {clip.id}, whose file has gone and whose row is malformed or has other times: "
                    "correct or remove the row, or bring the file back"
                )
            if isinstance(self.source, MediaFolder) and (folder := self.source.unmounted_folder(clip)):
                raise ReelcapError(
                    f"{refusal} {clip.id}, as {folder} is empty or a broken link: mount its drive or, if its files "
                    "have gone for good, delete it"
                )
        if 2 * len(lost) > len(self.holdings.samples):
            raise ReelcapError(
                f"{refusal} {lost[0].id}: to keep them, pass their annotations too, or use another --out"
            )

    def _reasons(self, skipped: Sequence[Skipped]) -> dict[str, tuple[str, str]]:
        """For each id that is not stored, the kind of reason and its detail."""
        details, reasons = {clip.id: clip.reason for clip in skipped}, {}
        for clip in (item.clip for item in self.items):
            if clip.split is None:
                reasons[clip.id] = BRIDGE, "its other parts or copies are in two splits: write its split"
            elif clip.id in details:
                reasons[clip.id] = UNUSABLE if self.survey.is_present(clip) else MISSING, details[clip.id]
        return reasons

    def _save_plan(self) -> None:
        (self.target / "receipts").mkdir(parents=True, exist_ok=True)
        self.history.save(self.target)
        self.plan.save(self.target)

    def _replace(self, receipts: Mapping[str, Receipt], manifest: Manifest) -> None:
        moved = [BuildPlan.FILE, SplitHistory.FILE, *map(tokenizer_file, manifest.tokenizers)]
        if manifest.rows and manifest.rows.file:
            moved.append(manifest.rows.file)
        wanted = set(moved)
        for name, receipt in receipts.items():
            wanted.update(files := [*receipt.shard.files(), receipt_file(name)])
            if load_receipt(self.target / receipt_file(name)) == receipt:
                moved += files
        old_languages = self.holdings.manifest.tokenizers if self.holdings.manifest else {}
        kinds = tar_file, index_file, captions_file, previews_file, receipt_file
        old = {kind(name) for name in (*self.before.shards, *self.holdings.receipts) for kind in kinds}
        replace_files(self.out, moved, sorted({*old, *map(tokenizer_file, old_languages), LEFT_OUT_FILE} - wanted))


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


def divide(clips: Sequence[Clip], clips_per_shard: int) -> Iterator[tuple[str, list[Clip]]]:
    """Each shard's name and clips."""
    for split in SPLITS:
        members = [clip for clip in clips if clip.split == split]
        if split == "train":  # annotation files are often sorted by topic
            members.sort(key=lambda clip: _digest(clip.id))
        for number, start in enumerate(range(0, len(members), clips_per_shard)):
            yield f"{split}-{number:05d}", members[start : start + clips_per_shard]


def ensure_shard(writer: ShardWriter, name: str, items: Sequence[Item], advance: Callable[[int], None]) -> Receipt:
    """Write a shard, unless the writer's target or its folder holds it intact and made from the same inputs."""
    inputs_sha256 = _inputs_sha256(items)
    for folder in dict.fromkeys((writer.target, writer.folder.path)):
        receipt = load_receipt(folder / receipt_file(name))
        if (
            receipt
            and receipt.inputs_sha256 == inputs_sha256
            and all(has_sha256(folder / f, digest) for f, digest in receipt.shard.files().items())
        ):
            advance(len(items))
            return receipt
        if folder != writer.folder.path:  # it was staged for other inputs
            (folder / receipt_file(name)).unlink(missing_ok=True)
    shard, skipped = writer.write(name, items, advance)
    absent = {clip.id for clip in skipped}
    contents = [item.content for item in items if item.clip.id not in absent]
    receipt = Receipt(
        shard=shard, skipped=skipped, inputs_sha256=inputs_sha256, contents=contents, decoder=DECODER_VERSION
    )
    write_file(writer.target / receipt_file(name), receipt.model_dump_json().encode())
    return receipt


def _named(clip: Clip) -> tuple[str, str, float | None, float | None]:
    return clip.id, clip.media, clip.start, clip.end


def _inputs_sha256(items: Sequence[Item]) -> str:
    return _digest([DECODER_VERSION, *((item.clip.record(), item.content or item.is_last_copy) for item in items)])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
