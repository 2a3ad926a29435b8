"""Building a shard folder, shard by shard, so that an interrupted build goes on where it stopped."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, ValidationError

from reelcap.datasets.clips import SPLITS, Clip
from reelcap.datasets.manifest import FOLDER_CONTENTS, Manifest, Shard, Skipped, tokenizer_file
from reelcap.datasets.tokenizer import Tokenizer
from reelcap.datasets.writer import ShardWriter
from reelcap.errors import ReelcapError
from reelcap.files import Document, has_sha256, sha256_of, write_file
from reelcap.settings import VisualSpec
from reelcap.storage import Location


class BuildPlan(Document):
    """What a folder is being built from. Only the same plan may write to it again."""

    FILE: ClassVar[str] = "build.json"
    KIND: ClassVar[str] = "shard folder"

    visual: VisualSpec
    annotations_sha256: str
    clips_per_shard: int
    vocab_size: int | None


class Receipt(BaseModel):
    """A finished shard, and the state of the media files that it was made from."""

    media_sha256: str
    shard: Shard
    skipped: list[Skipped]


def train_tokenizers(clips: Sequence[Clip], vocab_size: int | None) -> dict[str, Tokenizer]:
    """One tokenizer for each language, from the training split alone."""
    captions: dict[str, list[str]] = defaultdict(list)
    for clip in clips:
        if clip.split == "train":
            for lang, sentences in clip.captions.items():
                captions[lang] += sentences
    return {lang: Tokenizer.train(captions[lang], size=vocab_size) for lang in sorted(captions) if captions[lang]}


def claim_folder(
    out: Location, clips: Sequence[Clip], visual: VisualSpec, clips_per_shard: int, vocab_size: int | None
) -> VisualSpec:
    """Record the plan in `out`, or refuse if building would overwrite something else.

    It returns `visual` as the folder first wrote it, so that building again keeps the fingerprint.
    """
    plan = BuildPlan(
        visual=visual,
        annotations_sha256=_digest([clip.record() for clip in clips]),
        clips_per_shard=clips_per_shard,
        vocab_size=vocab_size,
    )
    if (out / BuildPlan.FILE).exists():
        before = BuildPlan.load(out)
        causes = {
            "visual": before.visual.difference_from(visual),
            "annotations_sha256": "other annotations",
            "clips_per_shard": f"--clips-per-shard {before.clips_per_shard}",
            "vocab_size": "another --vocab-size",
        }
        if changed := [cause for field, cause in causes.items() if getattr(before, field) != getattr(plan, field)]:
            raise ReelcapError(f"{out} was built with {' and '.join(changed)}: choose another --out, or delete it")
        return before.visual
    for pattern in (*FOLDER_CONTENTS, *visual.weight_files(), "receipts"):
        for clash in out.glob(pattern):
            raise ReelcapError(f"{out} already holds {clash.name}, which is not from this build: choose another --out")
    plan.save(out)
    return visual


def finish_folder(
    out: Location, media: Path, visual: VisualSpec, receipts: Mapping[str, Receipt], tokenizers: dict[str, Tokenizer]
) -> Manifest:
    """Write the tokenizers, and the manifest last. `receipts` are by shard name, in order."""
    splits: dict[str, list[Shard]] = defaultdict(list)
    skipped: list[Skipped] = []
    for name, receipt in receipts.items():
        skipped += receipt.skipped
        if receipt.shard.count:
            splits[name.partition("-")[0]].append(receipt.shard)
    if not splits:
        first = skipped[0]
        raise ReelcapError(f"none of the clips in {media} could be read; {first.media}: {first.reason}")
    for lang, tokenizer in tokenizers.items():
        tokenizer.save(out / tokenizer_file(lang))
    hashes = {lang: sha256_of(out / tokenizer_file(lang)) for lang in tokenizers}
    manifest = Manifest(visual=visual, splits=splits, tokenizers=hashes, skipped=skipped)
    manifest.save(out)
    return manifest


def divide(clips: Sequence[Clip], clips_per_shard: int) -> Iterator[tuple[str, list[Clip]]]:
    """Each shard's name and clips."""
    for split in SPLITS:
        members = [clip for clip in clips if clip.split == split]
        if split == "train":  # annotation files are often sorted by topic
            members.sort(key=lambda clip: _digest(clip.id))
        for number, start in enumerate(range(0, len(members), clips_per_shard)):
            yield f"{split}-{number:05d}", members[start : start + clips_per_shard]


def ensure_shard(writer: ShardWriter, name: str, clips: list[Clip], advance: Callable[[int], None]) -> Receipt:
    """Write a shard if it is missing or stale."""
    path = writer.out / "receipts" / f"{name}.json"
    states = {clip.id: writer.source.state(clip) for clip in clips}
    media_sha256 = _digest(list(states.values()))
    try:
        receipt = Receipt.model_validate_json(path.read_bytes())
        intact = all(has_sha256(writer.out / file, digest) for file, digest in receipt.shard.files().items())
        held = states.keys() - {clip.id for clip in receipt.skipped}
        # A shard may be the last copy of a clip whose file has gone.
        if intact and (receipt.media_sha256 == media_sha256 or not all(states[clip] for clip in held)):
            advance(len(clips))
            return receipt
    except (FileNotFoundError, ValidationError):
        pass  # not finished before
    (writer.out / Manifest.FILE).unlink(missing_ok=True)
    shard, skipped = writer.write(name, clips, advance)
    receipt = Receipt(media_sha256=media_sha256, shard=shard, skipped=skipped)
    write_file(path, receipt.model_dump_json().encode())
    return receipt


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
