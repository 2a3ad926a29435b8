"""Building and checking shard folders."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import get_args

from reelcap.api.media_reader import Encoders, as_extractors, load_extractors
from reelcap.api.paths import Paths, as_paths
from reelcap.datasets.annotations import media_root, read_annotations
from reelcap.datasets.build import (
    BuildPlan,
    Receipt,
    claim_folder,
    divide,
    ensure_shard,
    finish_folder,
    train_tokenizers,
)
from reelcap.datasets.clips import Clip
from reelcap.datasets.manifest import Manifest
from reelcap.datasets.reader import ShardFolder
from reelcap.datasets.samples import Extractors
from reelcap.datasets.sources import ImportedFeatures, MediaFolder, Source
from reelcap.datasets.splits import assign_splits
from reelcap.datasets.writer import ShardWriter
from reelcap.errors import ReelcapError
from reelcap.eval.tokenize import is_mostly_cjk
from reelcap.files import exclusive, write_file
from reelcap.languages import canonical_lang
from reelcap.models.encoders import TINY, pretrained_encoder, pretrained_motion
from reelcap.models.precision import best_device
from reelcap.settings import ENCODER_WEIGHTS, MOTION_WEIGHTS, Store, VisualSpec
from reelcap.storage import Address, Location, locate
from reelcap.terminal import ProgressBar, make_console

DEFAULT_ENCODER, DEFAULT_FRAMES = "resnet50", 8
MAX_FRAMES, MAX_GRID, MAX_VOCABULARY = 512, 64, 1_000_000


@dataclass(frozen=True)
class ShardSummary:
    clips: dict[str, int]  # by split
    skipped: dict[str, str]  # the reason for each clip id that was left out
    languages: list[str]  # those with training captions
    fingerprint: str


def build_shards(
    annotations: Paths,
    *,
    media: str | PathLike[str] | None = None,
    out: Address,
    features: Paths | None = None,
    encoder: str | None = None,
    frames: int | None = None,
    store: Store | None = None,
    grid: int = 0,
    motion: str | None = None,
    encoder_weights: str | PathLike[str] | None = None,
    motion_weights: str | PathLike[str] | None = None,
    lang: str = "en",
    vocab_size: int | None = None,
    clips_per_shard: int = 128,
    workers: int | None = None,
    quiet: bool = False,
) -> ShardSummary:
    """Decode annotated media into WebDataset shards. Calling it again resumes, or repairs the folder.

    `media` defaults to the annotations' folder. `features` are imported in place of it, with all their rows by default.
    `encoder` is `tiny`, a timm model, or a transformers model's hub name or folder. `grid` adds the stream `regions`,
    and `motion`, a torchvision video model, the stream `motion`. The two files of weights replace the published ones.
    `store` defaults to features for a pretrained encoder, and to frames for `tiny`. `lang` is the language of captions
    that name none. With `workers`, or in a submitted job, Ray actors write the shards.
    """
    paths, out, console = as_paths(annotations), locate(out), make_console(quiet)
    if features and (media or encoder or store == "frames" or grid or motion or encoder_weights or motion_weights):
        raise ReelcapError("--features are stored as they are: leave out --media, --store and the encoders' options")
    encoder = DEFAULT_ENCODER if encoder is None else encoder
    frames = frames if frames is not None else MAX_FRAMES if features else DEFAULT_FRAMES
    store = store or ("frames" if encoder == TINY.name else "features")
    _check_options(encoder, frames, store, clips_per_shard, vocab_size)
    encoder_file, motion_file = (None if file is None else Path(file) for file in (encoder_weights, motion_weights))
    _check_streams(encoder, store, grid, motion, encoder_file, motion_file)

    def warn(text: str) -> None:
        console.print(f"warning: {text}")

    read = read_annotations(
        paths, lang=canonical_lang(lang), media=None if features else Path(media or media_root(paths))
    )
    for row in read.left_out[:5]:
        warn(str(row))
    clips = assign_splits(read.clips)
    _check_language(clips)
    if bare := [clip.id for clip in clips if not clip.captions]:
        warn(f"{len(bare)} of {len(clips)} clips have no caption, such as {bare[0]}")
    if (repeats := len(clips) - len({(clip.media, clip.start, clip.end) for clip in clips})) > 0:
        warn(f"{repeats} clips repeat another's file under a new id; without ids, a file's captions make one clip")
    if workers is not None and workers < 1:
        raise ReelcapError(f"--workers is at least 1, not {workers}")
    source = ImportedFeatures(as_paths(features)) if features else MediaFolder(Path(media or media_root(paths)))
    present = source.first_present(clips)
    tokenizers = train_tokenizers(clips, vocab_size)
    visual = VisualSpec(encoder=TINY, frames=frames, store=store)
    encoders: Encoders = {}
    weights: dict[str, bytes] = {}
    if isinstance(source, ImportedFeatures):
        visual = VisualSpec.imported(source.width(clips), frames)
    elif encoder != TINY.name:
        encoders[ENCODER_WEIGHTS], spec, weights[ENCODER_WEIGHTS] = pretrained_encoder(encoder, grid, encoder_file)
        visual = visual.model_copy(update={"encoder": spec})
    if motion is not None:
        encoders[MOTION_WEIGHTS], motion_spec, weights[MOTION_WEIGHTS] = pretrained_motion(motion, motion_file)
        visual = visual.model_copy(update={"motion": motion_spec})
    with exclusive(out):
        visual = claim_folder(out, clips, visual, clips_per_shard, vocab_size)
        for file, content in weights.items():
            write_file(out / file, content)
        shards, receipts = dict(divide(clips, clips_per_shard)), dict[str, Receipt]()
        with ProgressBar(console, "clips", len(clips)) as bar:

            def finished(name: str, receipt: Receipt) -> None:
                receipts[name] = receipt
                bar.advance(len(shards[name]))

            if workers or os.environ.get("RAY_ADDRESS", "local") not in ("", "local"):
                from reelcap.cluster.fanout import fan_out

                load = partial(_shard_builder, source, out.absolute(), present)
                fan_out(load, {name: (name, members) for name, members in shards.items()}, workers, finished)
            else:
                writer = _writer(
                    source, out, visual, as_extractors(encoders, best_device()) if store == "features" else {}
                )
                receipts |= {name: ensure_shard(writer, name, members, bar.advance) for name, members in shards.items()}
        return summarise(finish_folder(out, source.path, visual, {name: receipts[name] for name in shards}, tokenizers))


def _writer(source: Source, out: Location, visual: VisualSpec, extractors: Extractors) -> ShardWriter:
    return ShardWriter(source, out, visual, extractors, batch_frames=256 if best_device().type == "cuda" else 8)


def _shard_builder(source: Source, out: Location, present: Clip) -> Callable[[tuple[str, list[Clip]]], Receipt]:
    """On a node that does not see the media, every clip would pass for a missing one."""
    try:
        source.first_present([present])
        visual = BuildPlan.load(out).visual
    except ReelcapError:
        raise ReelcapError(f"{source.path} or {out} is not there: every node must see both under one path") from None
    writer = _writer(source, out, visual, load_extractors(visual, out, best_device()))
    return lambda shard: ensure_shard(writer, *shard, advance=lambda _: None)


def verify_shards(folder: Address) -> ShardSummary:
    """Hash every file of a shard folder against its manifest, and raise ReelcapError naming those that differ."""
    shards = ShardFolder(locate(folder))
    shards.verify()
    return summarise(shards.manifest)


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


def _check_streams(
    encoder: str, store: str, grid: int, motion: str | None, encoder_file: Path | None, motion_file: Path | None
) -> None:
    if not 0 <= grid <= MAX_GRID:
        raise ReelcapError(f"--grid is between 1 and {MAX_GRID}, or 0 for no regions, not {grid}")
    if encoder == TINY.name and (grid or encoder_file or motion is not None):
        raise ReelcapError("--grid, --motion and --encoder-weights need a pretrained --encoder, such as resnet50")
    if motion is not None and store == "frames":
        raise ReelcapError("--motion reads frames that --store frames does not keep: use --store features")
    if motion_file and motion is None:
        raise ReelcapError(f"--motion-weights needs --motion, to name the model that {motion_file} is for")


def _check_language(clips: Sequence[Clip]) -> None:
    """Split at spaces, Chinese would score a CIDEr of 0 in validation and in the reward."""
    if is_mostly_cjk(" ".join(caption for clip in clips for caption in clip.captions.get("en", ())[:1])):
        raise ReelcapError("the captions that count as English look Chinese or Japanese: pass --lang zh or --lang ja")


def summarise(manifest: Manifest) -> ShardSummary:
    skipped = {clip.id: clip.reason for clip in manifest.skipped}
    return ShardSummary(manifest.counts(), skipped, list(manifest.tokenizers), manifest.fingerprint())
