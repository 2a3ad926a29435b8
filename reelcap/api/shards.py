"""Building and checking shard folders."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import get_args

from reelcap.api.paths import as_paths
from reelcap.datasets.annotations import read_annotations
from reelcap.datasets.build import check_media_folder, claim_folder, train_tokenizers, write_shards
from reelcap.datasets.clips import Clip, assign_splits, canonical_lang
from reelcap.datasets.manifest import Manifest
from reelcap.datasets.reader import ShardFolder
from reelcap.datasets.writer import ShardWriter
from reelcap.errors import ReelcapError
from reelcap.eval.tokenize import is_mostly_cjk
from reelcap.files import exclusive, staged_file
from reelcap.models.encoders import TINY, pretrained_encoder
from reelcap.models.precision import best_device
from reelcap.settings import ENCODER_WEIGHTS, Store, VisualSpec
from reelcap.terminal import ProgressBar, make_console

MAX_FRAMES, MAX_VOCABULARY = 512, 1_000_000


@dataclass(frozen=True)
class ShardSummary:
    clips: dict[str, int]  # by split
    skipped: dict[str, str]  # the reason for each clip id that was left out
    languages: list[str]  # those with training captions
    fingerprint: str


def build_shards(
    annotations: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    media: str | PathLike[str],
    out: str | PathLike[str],
    encoder: str = "resnet50",
    frames: int = 8,
    store: Store | None = None,
    grid: int = 0,
    lang: str = "en",
    vocab_size: int | None = None,
    clips_per_shard: int = 128,
    quiet: bool = False,
) -> ShardSummary:
    """Decode annotated media into WebDataset shards. Calling it again resumes, or repairs the folder.

    `store` defaults to features for a pretrained encoder, and to frames for `tiny`. `lang` is the language of captions
    that name none.
    """
    media, out = Path(media), Path(out)
    store = store or ("frames" if encoder == TINY.name else "features")
    _check_options(encoder, frames, store, clips_per_shard, vocab_size)
    clips = assign_splits(read_annotations(as_paths(annotations), lang=canonical_lang(lang)))
    _check_language(clips)
    check_media_folder(media, clips)
    tokenizers = train_tokenizers(clips, vocab_size)
    network, spec, weights = (None, TINY, None) if encoder == TINY.name else pretrained_encoder(encoder, grid)
    visual = VisualSpec(encoder=spec, frames=frames, store=store)
    device = best_device()
    extract = network.for_extraction(device).extract if network and store == "features" else None
    writer = ShardWriter(media, out, visual, extract, batch_frames=256 if device.type == "cuda" else 8)
    with exclusive(out):
        claim_folder(out, clips, visual, clips_per_shard, vocab_size)
        if weights:
            with staged_file(out / ENCODER_WEIGHTS) as scratch:
                scratch.write_bytes(weights)
        with ProgressBar(make_console(quiet), "clips", len(clips)) as bar:
            return _summarise(write_shards(clips, writer, tokenizers, clips_per_shard, bar.advance))


def verify_shards(folder: str | PathLike[str]) -> ShardSummary:
    """Hash every file of a shard folder against its manifest, and raise ReelcapError naming those that differ."""
    shards = ShardFolder(Path(folder))
    shards.verify()
    return _summarise(shards.manifest)


def _check_options(encoder: str, frames: int, store: str, clips_per_shard: int, vocab_size: int | None) -> None:
    if store not in get_args(Store):
        raise ReelcapError(f"--store is features or frames, not {store}")
    if encoder == TINY.name and store == "features":
        raise ReelcapError(f"encoder {encoder} has no pretrained weights and trains with the model: use --store frames")
    if not 1 <= frames <= MAX_FRAMES:
        raise ReelcapError(f"--frames is between 1 and {MAX_FRAMES}, not {frames}")
    if vocab_size is not None and not 1 <= vocab_size <= MAX_VOCABULARY:
        raise ReelcapError(f"--vocab-size is between 1 and {MAX_VOCABULARY}, not {vocab_size}")
    if clips_per_shard < 1:
        raise ReelcapError(f"--clips-per-shard is at least 1, not {clips_per_shard}")


def _check_language(clips: Sequence[Clip]) -> None:
    """Split at spaces, Chinese would score a CIDEr of 0 in validation and in the reward."""
    if is_mostly_cjk(" ".join(caption for clip in clips for caption in clip.captions.get("en", ())[:1])):
        raise ReelcapError("the captions that count as English look Chinese or Japanese: pass --lang zh or --lang ja")


def _summarise(manifest: Manifest) -> ShardSummary:
    skipped = {clip.id: clip.reason for clip in manifest.skipped}
    return ShardSummary(manifest.counts(), skipped, list(manifest.tokenizers), manifest.fingerprint())
