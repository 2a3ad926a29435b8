"""What a shard folder holds from earlier builds, and which of it the next build may reuse."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from reelcap.base.errors import ReelcapError
from reelcap.base.files import DamagedDocument
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.base.storage.s3 import CONNECTIONS
from reelcap.base.text import language_tag
from reelcap.datasets.annotations import Annotations
from reelcap.datasets.clips import Clip, canonical_path
from reelcap.datasets.media.duplicates import are_copies
from reelcap.datasets.media.loading import DECODER_VERSION
from reelcap.datasets.shards.manifest import Manifest, Shard, Skipped
from reelcap.datasets.shards.prefetch import prefetch
from reelcap.datasets.shards.previews import make_preview, sign_preview
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import APPEARANCE, FRAMES
from reelcap.datasets.shards.sources import Content, ImportedFeatures, MediaFolder, Source

COMPARED_CLIPS = 15
_RECEIPT = re.compile(r"(train|val|test)-\d+\.json")


class Receipt(BaseModel):
    """A finished shard. Those of format version 1 do not say what they were made from."""

    shard: Shard
    skipped: list[Skipped] = []
    inputs_sha256: str | None = None  # of its clips' text and files
    contents: list[str | None] | None = None  # the hash of each sample's file
    decoder: int = 1  # another version may give other frames for the same file


@dataclass(frozen=True, slots=True)
class Held:
    """A stored sample."""

    shard: Shard
    sample: int
    content: str | None  # the hash of the file that it was made from, if that was recorded


@dataclass(frozen=True, slots=True)
class Item:
    """A clip to store."""

    clip: Clip
    content: str | None  # the hash of its file; None if there is none
    held: Held | None = None  # a sample whose visuals it may take
    is_last_copy: bool = False  # its file has gone, or can no longer be read


def receipt_file(shard: str) -> str:
    return f"receipts/{shard}.json"


def load_receipt(file: Location) -> Receipt | None:
    try:
        return Receipt.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def unfinished_folder(path: Location, visual: VisualSpec) -> ShardFolder:
    """A reader of single shards, which needs no manifest."""
    return ShardFolder(path, Manifest(visual=visual, splits={}, tokenizers={}, skipped=[]))


def not_at_old_roots(clips: list[Clip], source: Source, roots: list[str] | None) -> list[Clip]:
    """Leave out the clips whose files are still in `roots`, if the build has moved on from there."""
    if clips and roots and roots != source.roots:
        with suppress(ReelcapError):  # the old features have gone altogether
            paths = list(map(Path, roots))
            old = MediaFolder(paths[0]) if isinstance(source, MediaFolder) else ImportedFeatures(paths)
            return [clip for clip in clips if not old.state(clip)]
    return clips


class Holdings:
    """The shards and samples in a folder, finished or not. What is damaged is passed over."""

    def __init__(self, out: Location, visual: VisualSpec) -> None:
        self.folder, self.manifest = unfinished_folder(out, visual), None
        with suppress(DamagedDocument):
            self.manifest = Manifest.load(out)
        listed = [shard for shards in self.manifest.splits.values() for shard in shards] if self.manifest else []
        files = sorted(file for file in (out / "receipts").glob("*.json") if _RECEIPT.fullmatch(file.name))
        found = filter(None, prefetch(load_receipt, files, threads=CONNECTIONS, ahead=CONNECTIONS))
        self.receipts = {shard.name: Receipt(shard=shard) for shard in listed} | {one.shard.name: one for one in found}
        self.samples = [sample for receipt in self.receipts.values() for sample in self._samples(receipt)]

    def as_stored(self, annotations: Annotations) -> Annotations:
        """Return the annotations in the folder's spelling of ids, paths and languages, if they are otherwise the same.

        Format version 1 may hold `./1.png` or `english`. Respelling it would change the fingerprint, and stop its runs.
        """
        stored = [replace(clip, split=None) for clip, _ in self.samples]
        skipped = [Clip(clip.id, clip.media) for receipt in self.receipts.values() for clip in receipt.skipped]
        if all(_plain(clip) == clip for clip in (*stored, *skipped)):
            return annotations
        spelled = {canonical_path(clip.id): clip for clip in (*skipped, *stored)}
        clips = []
        for clip in annotations.clips:
            old, plain = spelled.pop(canonical_path(clip.id), None), _plain(clip)
            if old is None or _plain(old) not in (plain, Clip(plain.id, plain.media)):
                return annotations
            named = replace(clip, id=old.id, media=old.media)
            clips.append(replace(named, captions=old.captions, pairs=old.pairs) if old.captions else named)
        if spelled or len(clips) != len(stored) + len(skipped):
            return annotations
        rows = {clip.id: annotations.rows[given.id] for clip, given in zip(clips, annotations.clips, strict=True)}
        return replace(annotations, clips=clips, rows=rows)

    def items(
        self, clips: Sequence[Clip], contents: Mapping[str, Content | None], source: Source, roots: list[str] | None
    ) -> list[Item]:
        """Pair each clip with the stored sample that shows it, if there is one.

        `contents` has each id that has a file. `roots` are those of the folder's last build.
        Raises ReelcapError where last copies could only be kept by mixing two sets of files.
        """
        present = {clip: content.sha256 if content else None for clip, content in contents.items()}
        by_key = {source.key(clip): held for clip, held in self.samples}
        by_content = {(held.content, clip.start, clip.end): held for clip, held in self.samples}
        before = [(clip, held) for clip in clips if (held := by_key.get(source.key(clip)))]
        spoiled = {
            clip.id
            for clip, held in (before if isinstance(source, MediaFolder) else ())
            if not (found := contents.get(clip.id)) or (not found.readable and found.sha256 != held.content)
        }
        intact = {clip: sha256 for clip, sha256 in present.items() if clip not in spoiled}
        last_copies = self._last_copies(before, intact, source, roots)
        items = []
        for clip in clips:
            held, content = by_key.get(source.key(clip)), present.get(clip.id)
            if held and clip.id in last_copies:
                items.append(Item(clip, held.content, held, is_last_copy=True))
            else:
                unchecked = held if held and not held.content else None
                same = by_content.get((content, clip.start, clip.end), unchecked) if content else None
                items.append(Item(clip, content, same))
        return items

    def _last_copies(
        self,
        before: Sequence[tuple[Clip, Held]],
        present: Mapping[str, str | None],
        source: Source,
        roots: list[str] | None,
    ) -> set[str]:
        """The ids of stored clips whose files have gone, unless the build has moved on to another set of files."""
        gone = not_at_old_roots([clip for clip, _ in before if clip.id not in present], source, roots)
        is_media = isinstance(source, MediaFolder)
        if not gone or (is_media and roots == source.roots):
            return {clip.id for clip in gone}
        common = [(clip, held) for clip, held in before if present.get(clip.id)]
        compared = common[:: max(1, len(common) // COMPARED_CLIPS)]
        if 2 * sum(map(partial(self._has_changed, source, present), compared)) <= len(compared):
            return {clip.id for clip in gone}
        if is_media or len(gone) > len(common):
            raise ReelcapError(
                f"{source.path} holds other files than {self.folder.path} was built from, and lacks {len(gone)} clips, "
                f"such as {gone[0].id}, whose last copy may be in the shards: choose another --out, or drop their rows"
            )
        return set()  # features of the old kind are of no use beside the new

    def _has_changed(self, source: Source, present: Mapping[str, str | None], pair: tuple[Clip, Held]) -> bool:
        clip, held = pair
        if held.content:
            return held.content != present[clip.id]
        with suppress(ReelcapError):
            pixels = source.load(clip, self.folder.manifest.visual)
            if APPEARANCE in pixels:
                stored = self.folder.read(held.shard, held.sample).streams[APPEARANCE]
                return not np.array_equal(pixels[APPEARANCE], stored)
            if preview := self.folder.preview(held.shard, held.sample):
                return not are_copies(sign_preview(preview), sign_preview(make_preview(pixels[FRAMES])))
        return False

    def _samples(self, receipt: Receipt) -> Iterator[tuple[Clip, Held]]:
        shard, clips = receipt.shard, dict[int, Clip]()
        try:
            clips |= enumerate(self.folder.clips_in(shard))
        except ReelcapError:
            for sample in range(shard.count):
                with suppress(ReelcapError):
                    clips[sample] = self.folder.clip(shard, sample)
        contents = receipt.contents if receipt.decoder == DECODER_VERSION else None
        for sample, clip in clips.items():
            yield clip, Held(shard, sample, contents[sample] if contents else None)


def _plain(clip: Clip) -> Clip:
    """What shards store of a clip, in the spelling that annotations are read in."""

    def by_tag(texts: dict[str, Any]) -> dict[str, Any]:
        return {language_tag(lang): text for lang, text in texts.items()}

    names = canonical_path(clip.id), canonical_path(clip.media)
    return Clip(*names, None, by_tag(clip.captions), list(map(by_tag, clip.pairs)), clip.start, clip.end, clip.prompts)
