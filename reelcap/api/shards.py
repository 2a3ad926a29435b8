"""Building, checking and translating shard folders."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from reelcap.base.errors import ReelcapError, check_range
from reelcap.base.files import exclusive
from reelcap.base.paths import Paths, as_paths
from reelcap.base.settings import ENCODER_WEIGHTS, MOTION_WEIGHTS, Store, VisualSpec
from reelcap.base.storage import Address, Location, locate
from reelcap.base.terminal import make_console
from reelcap.datasets.annotations import media_root, parse_columns, read_annotations
from reelcap.datasets.media.features import FeatureAxes
from reelcap.datasets.shards.build_state import BuildConfig
from reelcap.datasets.shards.inputs import ImportedFeatures, MediaFolder
from reelcap.datasets.shards.pipeline import BuildWorker, FanOut, ShardSummary, build_folder, check_inputs, summarise
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import CLIP, Extractors
from reelcap.eval.text.tokenize import is_mostly_cjk
from reelcap.inference.media_reader import Encoders, as_extractors, load_extractors
from reelcap.inference.pivot.shards import plan_translation, translate_folder
from reelcap.models.encoders import TINY, pretrained_encoder, pretrained_motion
from reelcap.models.hub.chat import ChatFormat
from reelcap.models.hub.source import Source, names_chat_model
from reelcap.models.hub.visual_tokens import VisualTokenEncoder
from reelcap.models.precision import best_device
from reelcap.training.run.statistics import store_statistics

DEFAULT_ENCODER, DEFAULT_FRAMES = "resnet50", 8
MAX_FRAMES, MAX_GRID, MAX_VOCABULARY = 512, 64, 1_000_000
GPU_BATCH_FRAMES, CPU_BATCH_FRAMES = 256, 8
CLIPS_FOR_SCRIPT = 10_000


def build_shards(
    annotations: Paths,
    *,
    media: Address | None = None,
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
    check_range("--frames", frames, 1, MAX_FRAMES)
    check_range("--grid", grid, 0, MAX_GRID)
    check_range("--vocab-size", vocab_size, 1, MAX_VOCABULARY)
    check_range("--clips-per-shard", clips_per_shard, 1)
    check_range("--workers", workers, 1)
    if store not in get_args(Store):
        raise ReelcapError(f"--store is features or frames, not {store}")
    if not is_pretrained and store == "features":
        raise ReelcapError("encoder tiny has no pretrained weights and trains with the model: use --store frames")
    if not is_pretrained and (grid or encoder_file or motion is not None):
        raise ReelcapError("--grid, --motion and --encoder-weights need a pretrained --encoder, such as resnet50")
    if motion is not None and store == "frames":
        raise ReelcapError("--motion reads frames that --store frames does not keep: use --store features")
    if motion_file and motion is None:
        raise ReelcapError(f"--motion-weights needs --motion, to name the model that {motion_file} is for")

    media_folder = locate(media or media_root(paths))
    columns = parse_columns(columns) if isinstance(columns, str) else columns
    searched = media_folder if isinstance(media_folder, Path) and not features else None
    read = read_annotations(paths, lang=lang, columns=columns, media=searched)
    spread = read.clips[:: len(read.clips) // CLIPS_FOR_SCRIPT + 1]
    if is_mostly_cjk(" ".join(caption for clip in spread for caption in clip.captions.get("en", ())[:1])):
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
    elif is_pretrained and names_chat_model(encoder):
        if grid or encoder_file or motion is not None:
            raise ReelcapError(f"{encoder} prepares its own pictures: leave out --grid, --motion and --encoder-weights")
        source = Source.find(encoder)
        visual = visual.model_copy(update={"encoder": source.encoder_spec()})
        ChatFormat.of(source)  # raises if its processor cannot take a clip
        if store == "features":
            encoders[CLIP] = VisualTokenEncoder(source)
    elif is_pretrained:
        encoders[ENCODER_WEIGHTS], spec, weights[ENCODER_WEIGHTS] = pretrained_encoder(
            encoder, grid, encoder_file, previous.visual.encoder if previous else None
        )
        visual = visual.model_copy(update={"encoder": spec})
    if motion is not None:
        encoders[MOTION_WEIGHTS], motion_spec, weights[MOTION_WEIGHTS] = pretrained_motion(motion, motion_file)
        visual = visual.model_copy(update={"motion": motion_spec})

    config = BuildConfig(visual=visual, vocab_size=vocab_size, roots=inputs.roots)
    with exclusive(out), _ray_fan_out(workers, use_gpus=store == "features" and bool(encoders)) as fan_out:
        loaded = encoders if store == "features" and not fan_out else {}  # actors load their own
        worker = BuildWorker(inputs, out, probe, partial(_node_extractors, loaded))
        summary = build_folder(
            worker, read, config, weights=weights, clips_per_shard=clips_per_shard, fan_out=fan_out, console=console
        )
        store_statistics(ShardFolder(out))
    return summary


def verify_shards(folder: Address) -> ShardSummary:
    """Hash every file of a shard folder against its manifest, and raise ReelcapError naming those that differ."""
    shards = ShardFolder(locate(folder))
    shards.verify()
    return summarise(shards.manifest)


def _node_extractors(loaded: Encoders, visual: VisualSpec, folder: Location) -> tuple[Extractors, int]:
    """Return this node's extractors and their batch size. Unless `loaded`, they are read from `folder`."""
    device = best_device()
    extractors = as_extractors(loaded, device) if loaded else load_extractors(visual, folder, device)
    return extractors, GPU_BATCH_FRAMES if device.type == "cuda" else CPU_BATCH_FRAMES


@contextmanager
def _ray_fan_out(workers: int | None, use_gpus: bool) -> Iterator[FanOut | None]:
    """Yield a way to run jobs on Ray actors if `workers` is given, or in a submitted job. Ray starts on first use."""
    with ExitStack() as cluster:

        def run(load: Callable[[], Any], jobs: Mapping[Any, Any], finished: Callable[[Any, Any], None]) -> None:
            from reelcap.cluster.fanout import fan_out, fan_out_session

            cluster.enter_context(fan_out_session(workers))  # so that later calls share it
            fan_out(load, jobs, workers, finished, use_gpus)

        yield run if workers or os.environ.get("RAY_ADDRESS", "local") not in ("", "local") else None


def translate_shards(
    shards: Address,
    *,
    translator: Address,
    lang: str | None,
    out: Address,
    source_lang: str = "en",
    workers: int | None = None,
    quiet: bool = False,
) -> ShardSummary:
    """Copy shards to `out`, giving the train and val clips translated captions in `lang`. Calling it again resumes.

    Captions that those clips had in `lang` are replaced in the copy. Test clips are copied as they are. `lang` may be
    None for a reelcap model, which knows its language.
    """
    check_range("--workers", workers, 1)

    def on_actors(load: Any, chunks: Any, finished: Any) -> None:
        from reelcap.cluster.fanout import fan_out  # Ray is slow to import, and is not always needed

        fan_out(load, chunks, workers, finished)

    source, out = ShardFolder(locate(shards)), locate(out)
    plan = plan_translation(source, out, translator, source_lang, lang)
    manifest = translate_folder(source, out, plan, on_actors, quiet=quiet)
    with exclusive(out):
        store_statistics(ShardFolder(out, manifest))
    return summarise(manifest)
