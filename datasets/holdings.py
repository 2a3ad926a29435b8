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

from reelcap.datasets.clips import Clip
from reelcap.datasets.copies import are_copies
from reelcap.datasets.manifest import Manifest, Shard, Skipped
from reelcap.datasets.media import DECODER_VERSION
from reelcap.datasets.prefetch import prefetch
from reelcap.datasets.previews import make_preview, sign_preview
from reelcap.datasets.reader import ShardFolder
from reelcap.datasets.samples import APPEARANCE, FRAMES
from reelcap.datasets.sources import ImportedFeatures, MediaFolder, Source
from reelcap.errors import ReelcapError
from reelcap.files import DamagedDocument
from reelcap.languages import language_tag
from reelcap.settings import VisualSpec
from reelcap.storage import Location
from reelcap.storage.s3 import CONNECTIONS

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
    is_last_copy: bool = False  # its file has gone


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

    def as_stored(self, clips: list[Clip]) -> list[Clip]:
        """Return the clips, with their languages spelled as the folder spells them if its text is otherwise the same.

        Format version 1 may hold `english` for `en`. Respelling it would change the fingerprint, and stop its runs.
        """
        stored = {clip.id: replace(clip, split=None) for clip, _ in self.samples}
        spellings = {language_tag(lang): lang for lang in {lang for clip in stored.values() for lang in clip.captions}}
        if all(tag == lang for tag, lang in spellings.items()):
            return clips

        def respell(texts: dict[str, Any]) -> dict[str, Any]:
            return dict(sorted((spellings.get(tag, tag), text) for tag, text in texts.items()))

        respelled = [replace(c, captions=respell(c.captions), pairs=list(map(respell, c.pairs))) for c in clips]
        skipped = {clip.id for receipt in self.receipts.values() for clip in receipt.skipped}
        given = {clip.id: replace(clip, split=None, source=None) for clip in respelled if clip.id not in skipped}
        return respelled if given == stored else clips

    def items(
        self, clips: Sequence[Clip], present: Mapping[str, str | None], source: Source, roots: list[str] | None
    ) -> list[Item]:
        """Pair each clip with the stored sample that shows it, if there is one.

        `present` has the hash of the file of each id that has a file. `roots` are those of the folder's last build.
        Raises ReelcapError where last copies could only be kept by mixing two sets of files.
        """
        by_key = {source.key(clip): held for clip, held in self.samples}
        by_content = {(held.content, clip.start, clip.end): held for clip, held in self.samples}
        before = [(clip, held) for clip in clips if (held := by_key.get(source.key(clip)))]
        last_copies = self._last_copies(before, present, source, roots)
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
        gone = [clip for clip, _ in before if clip.id not in present]
        if gone and roots and roots != source.roots:
            with suppress(ReelcapError):  # the old features have gone altogether
                paths = list(map(Path, roots))
                old = MediaFolder(paths[0]) if isinstance(source, MediaFolder) else ImportedFeatures(paths)
                gone = [clip for clip in gone if not old.state(clip)]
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
