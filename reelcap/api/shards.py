"""Building and checking shard folders."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import get_args

from reelcap.api.build_workers import node_extractors, ray_fan_out
from reelcap.base.errors import ReelcapError
from reelcap.base.files import exclusive
from reelcap.base.paths import Paths, as_paths
from reelcap.base.settings import ENCODER_WEIGHTS, MOTION_WEIGHTS, Store, VisualSpec
from reelcap.base.storage import Address, locate
from reelcap.base.terminal import make_console
from reelcap.datasets.annotations import media_root, parse_columns, read_annotations
from reelcap.datasets.media.features import FeatureAxes
from reelcap.datasets.shards.build_state import BuildConfig
from reelcap.datasets.shards.inputs import ImportedFeatures, MediaFolder
from reelcap.datasets.shards.options import MAX_FRAMES, check_sizes, check_streams
from reelcap.datasets.shards.pipeline import BuildWorker, build_folder, check_inputs
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.summary import ShardSummary, summarise
from reelcap.eval.text.tokenize import is_mostly_cjk
from reelcap.inference.media_reader import Encoders
from reelcap.models.encoders import TINY, pretrained_encoder, pretrained_motion

DEFAULT_ENCODER, DEFAULT_FRAMES = "resnet50", 8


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
    if feature_axes not in (None, *get_args(FeatureAxes)) or (feature_axes and not features):
        raise ReelcapError("--feature-axes is frames,width or width,frames, and goes with --features")
    encoder = DEFAULT_ENCODER if encoder is None else encoder
    if frames is None:
        frames = MAX_FRAMES if features else DEFAULT_FRAMES
    is_pretrained = encoder != TINY.name
    store = store or ("features" if is_pretrained else "frames")
    encoder_file, motion_file = (None if file is None else Path(file) for file in (encoder_weights, motion_weights))
    check_sizes(frames=frames, grid=grid, vocab_size=vocab_size, clips_per_shard=clips_per_shard, workers=workers)
    check_streams(
        is_pretrained=is_pretrained,
        store=store,
        grid=grid,
        motion=motion,
        encoder_weights=encoder_file,
        motion_weights=motion_file,
    )

    media_folder = Path(media or media_root(paths))
    columns = parse_columns(columns) if isinstance(columns, str) else columns
    read = read_annotations(paths, lang=lang, columns=columns, media=None if features else media_folder)
    if is_mostly_cjk(" ".join(caption for clip in read.clips for caption in clip.captions.get("en", ())[:1])):
        raise ReelcapError("the captions that count as English look Chinese or Japanese: pass --lang zh or --lang ja")
    for note in read.notes:
        console.print(note)
    inputs = ImportedFeatures(as_paths(features)) if features else MediaFolder(media_folder)
    probe, previous = check_inputs(inputs, read.clips, out)

    visual = VisualSpec(encoder=TINY, frames=frames, store=store)
    encoders: Encoders = {}
    weights: dict[str, bytes] = {}
    if isinstance(inputs, ImportedFeatures):
        visual = VisualSpec.imported(inputs.measure(read.clips, feature_axes), frames)
    elif is_pretrained:
        encoders[ENCODER_WEIGHTS], spec, weights[ENCODER_WEIGHTS] = pretrained_encoder(
            encoder, grid, encoder_file, previous.visual.encoder if previous else None
        )
        visual = visual.model_copy(update={"encoder": spec})
    if motion is not None:
        encoders[MOTION_WEIGHTS], motion_spec, weights[MOTION_WEIGHTS] = pretrained_motion(motion, motion_file)
        visual = visual.model_copy(update={"motion": motion_spec})

    config = BuildConfig(visual=visual, vocab_size=vocab_size, roots=inputs.roots)
    with exclusive(out), ray_fan_out(workers) as fan_out:
        loaded = encoders if store == "features" and not fan_out else {}  # actors load their own
        worker = BuildWorker(inputs, out, probe, partial(node_extractors, loaded))
        return build_folder(
            worker, read, config, weights=weights, clips_per_shard=clips_per_shard, fan_out=fan_out, console=console
        )


def verify_shards(folder: Address) -> ShardSummary:
    """Hash every file of a shard folder against its manifest, and raise ReelcapError naming those that differ."""
    shards = ShardFolder(locate(folder))
    shards.verify()
    return summarise(shards.manifest)
