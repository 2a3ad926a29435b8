"""Building and checking shard folders."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import get_args

from reelcap.api.build_workers import build_workers
from reelcap.base.errors import ReelcapError
from reelcap.base.files import exclusive, write_file
from reelcap.base.paths import Paths, as_paths
from reelcap.base.settings import ENCODER_WEIGHTS, MOTION_WEIGHTS, Store, VisualSpec
from reelcap.base.storage import Address, locate
from reelcap.base.storage.folders import SHARDS
from reelcap.base.terminal import make_console
from reelcap.base.text import canonical_lang
from reelcap.datasets.annotations import media_root, parse_columns, read_annotations
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.features import FeatureAxes
from reelcap.datasets.media.parquet import UNPACKED
from reelcap.datasets.shards.build import Build, BuildPlan, claim_folder
from reelcap.datasets.shards.holdings import Holdings
from reelcap.datasets.shards.manifest import Manifest, Overlap, RowCounts
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.sources import ImportedFeatures, MediaFolder, Source
from reelcap.datasets.shards.survey import Survey
from reelcap.datasets.shards.warnings import build_warnings
from reelcap.eval.text.tokenize import is_mostly_cjk
from reelcap.inference.media_reader import Encoders
from reelcap.models.encoders import TINY, pretrained_encoder, pretrained_motion

DEFAULT_ENCODER, DEFAULT_FRAMES = "resnet50", 8
MAX_FRAMES, MAX_GRID, MAX_VOCABULARY = 512, 64, 1_000_000


@dataclass(frozen=True)
class ShardSummary:
    clips: dict[str, int]  # by split
    skipped: dict[str, str]  # the reason for each clip id that was left out
    languages: list[str]  # those with training captions
    fingerprint: str
    rows: RowCounts | None  # None for translated shards, and those of format version 1
    overlaps: list[Overlap]  # sources in two splits


def build_shards(
    annotations: Paths,
    *,
    media: str | PathLike[str] | None = None,
    out: Address,
    features: Paths | None = None,
    feature_axes: FeatureAxes | None = None,
    columns: Mapping[str, str] | str | None = None,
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
    """Decode annotated media into WebDataset shards. Calling it again resumes, repairs or updates the folder.

    `media` defaults to the annotations' folder. `features` are imported in place of it, with all their rows by default.
    `feature_axes` gives the order of their axes. `columns` names a table's columns, as in `{"media": "videoid"}`.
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
    if workers is not None and workers < 1:
        raise ReelcapError(f"--workers is at least 1, not {workers}")
    if feature_axes not in (None, *get_args(FeatureAxes)) or (feature_axes and not features):
        raise ReelcapError("--feature-axes is frames,width or width,frames, and goes with --features")

    media_folder = Path(media or media_root(paths))
    columns = parse_columns(columns) if isinstance(columns, str) else columns
    read = read_annotations(paths, lang=canonical_lang(lang), columns=columns, media=None if features else media_folder)
    _check_language(read.clips)
    for note in read.notes:
        console.print(note)
    SHARDS.check_output(out)
    source = ImportedFeatures(as_paths(features)) if features else MediaFolder(media_folder)
    earlier = BuildPlan.load(out) if SHARDS.recognises(out) else None
    present = _first_present(source, read.clips, earlier)
    visual = VisualSpec(encoder=TINY, frames=frames, store=store)
    encoders: Encoders = {}
    weights: dict[str, bytes] = {}
    if isinstance(source, ImportedFeatures):
        visual = VisualSpec.imported(source.measure(read.clips, feature_axes), frames)
    elif encoder != TINY.name:
        encoders[ENCODER_WEIGHTS], spec, weights[ENCODER_WEIGHTS] = pretrained_encoder(
            encoder, grid, encoder_file, earlier.visual.encoder if earlier else None
        )
        visual = visual.model_copy(update={"encoder": spec})
    if motion is not None:
        encoders[MOTION_WEIGHTS], motion_spec, weights[MOTION_WEIGHTS] = pretrained_motion(motion, motion_file)
        visual = visual.model_copy(update={"motion": motion_spec})
    with exclusive(out), closing(UNPACKED), build_workers(source, out, present, workers, console) as pool:
        before = claim_folder(out, visual, vocab_size, source)
        for file, content in weights.items():
            write_file(out / file, content)
        holdings = Holdings(out, visual)
        read = holdings.as_stored(read)
        survey = Survey(source, read.clips, out)
        pool.examine(survey)
        build = Build(holdings, before, source, read, survey)
        build.begin(clips_per_shard, vocab_size)
        manifest, left_out = build.finish(pool.write(build, encoders if store == "features" else {}))
    for warning in build_warnings(build, manifest, left_out):
        console.print(f"warning: {warning}")
    return summarise(manifest)


def _first_present(source: Source, clips: Sequence[Clip], earlier: BuildPlan | None) -> Clip | None:
    """None if all the files have gone since the folder was built from them, which leaves captions to correct."""
    try:
        return source.first_present(clips)
    except ReelcapError:
        if earlier and earlier.roots in (None, source.roots):
            return None
        raise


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
    """Refuse to store Chinese or Japanese captions as English."""
    if is_mostly_cjk(" ".join(caption for clip in clips for caption in clip.captions.get("en", ())[:1])):
        raise ReelcapError("the captions that count as English look Chinese or Japanese: pass --lang zh or --lang ja")


def summarise(manifest: Manifest) -> ShardSummary:
    skipped = {clip.id: clip.reason for clip in manifest.skipped}
    languages, overlaps = list(manifest.tokenizers), manifest.overlaps or []
    return ShardSummary(manifest.counts(), skipped, languages, manifest.fingerprint(), manifest.rows, overlaps)
