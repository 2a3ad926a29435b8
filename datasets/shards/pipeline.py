"""Building a shard folder, or bringing one up to date. An interrupted build goes on after its last finished shard."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rich.console import Console

from reelcap.base.errors import ReelcapError
from reelcap.base.files import write_file
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.base.storage.folders import SHARDS
from reelcap.base.terminal import ProgressBar
from reelcap.datasets.annotations import Annotations, LeftOut
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.parquet import UNPACKED
from reelcap.datasets.shards import format_1
from reelcap.datasets.shards.build import Build, claim_folder
from reelcap.datasets.shards.build_state import BuildConfig, ShardRecord
from reelcap.datasets.shards.existing import RECORD_WEIGHT, ExistingShards, PlannedClip
from reelcap.datasets.shards.inputs import BuildInput, FileHashes, HashCache, HashJob, hash_files
from reelcap.datasets.shards.manifest import Manifest, Overlap, RowCounts
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import Extractors
from reelcap.datasets.shards.splits import clip_key
from reelcap.datasets.shards.writer import ShardWriter
from reelcap.datasets.spill import Computed, SpillDict, SpillList, spill_set

# Runs jobs on a cluster. Its arguments make the function that does a job, give the jobs by key, and take each result.
FanOut = Callable[[Callable[[], Callable[[Any], Any]], Mapping[Any, Any], Callable[[Any, Any], None]], None]
# Loads the encoders that a folder is built with, and says how many frames they take at a time on this node.
LoadExtractors = Callable[[VisualSpec, Location], tuple[Extractors, int]]
OVERLAPS_SHOWN = 5


@dataclass(frozen=True)
class ShardSummary:
    clips: dict[str, int]  # by split
    skipped: dict[str, str]  # the reason for each clip id that was left out
    languages: list[str]  # those with training captions
    fingerprint: str
    rows: RowCounts | None  # None for translated shards, and those of format version 1
    overlaps: list[Overlap]  # sources in two splits


@dataclass(frozen=True)
class BuildWorker:
    """Hashes files and writes shards, in this process or on another node."""

    inputs: BuildInput
    out: Location
    probe: Clip | None  # a clip whose file the driver sees
    load_extractors: LoadExtractors

    def for_other_nodes(self) -> "BuildWorker":
        return replace(self, out=self.out.absolute())

    def hasher(self) -> Callable[[HashJob], FileHashes]:
        self._visual()
        return partial(hash_files, self.inputs)

    def writer(self, target: Location, **options: Any) -> Callable[[tuple[str, list[PlannedClip]]], ShardRecord]:
        visual = self._visual()
        folder = ShardFolder.unfinished(self.out, visual)
        writer = ShardWriter(self.inputs, folder, target, *self.load_extractors(visual, self.out))
        return lambda shard: writer.ensure(*shard, **options)

    def _visual(self) -> VisualSpec:
        """Raises ReelcapError on a node that lacks the inputs or the folder, where every clip would seem missing."""
        try:
            if self.probe:
                self.inputs.first_present([self.probe])
            return BuildConfig.load(self.out).visual
        except ReelcapError:
            raise ReelcapError(
                f"{self.inputs.path} or {self.out} is not there: every node must see both under one path"
            ) from None


def check_inputs(inputs: BuildInput, clips: Sequence[Clip], out: Location) -> tuple[Clip | None, BuildConfig | None]:
    """Return a clip that has a file, and the config of the folder's last build, before anything is written.

    Raises ReelcapError if no clip has a file, unless they went after that build, which leaves captions to correct.
    """
    SHARDS.check_output(out)
    previous = BuildConfig.load(out) if SHARDS.recognises(out) else None
    try:
        return inputs.first_present(clips), previous
    except ReelcapError:
        if previous and previous.roots in (None, inputs.roots):
            return None, previous
        raise


def build_folder(
    worker: BuildWorker,
    annotations: Annotations,
    config: BuildConfig,
    *,
    weights: Mapping[str, bytes],
    clips_per_shard: int,
    fan_out: FanOut | None,
    console: Console,
) -> ShardSummary:
    """Hash the new files, assign the splits, and write the shards that are missing or stale. The caller holds the lock.

    `weights` are the encoders' files, by name. Without `fan_out`, this process does all the work.
    """
    previous = claim_folder(worker.out, config)
    for name, content in weights.items():
        write_file(worker.out / name, content)
    existing = ExistingShards(worker.out, previous, worker.inputs)
    annotations = format_1.respell(annotations, existing.clips(), existing.skipped)
    hashes = HashCache(worker.inputs, annotations.clips, worker.out)
    with closing(UNPACKED):
        _hash_new_files(worker, hashes, fan_out, console)
        build = Build(existing, annotations, hashes)
        build.begin(config, clips_per_shard)
        manifest, left_out = build.finish(_write_shards(worker, build, fan_out, console))
    for warning in _warnings(build, manifest, left_out):
        console.print(f"warning: {warning}")
    return summarise(manifest)


def _hash_new_files(worker: BuildWorker, hashes: HashCache, fan_out: FanOut | None, console: Console) -> None:
    jobs, count = hashes.jobs()
    if not jobs:
        return
    with ProgressBar(console, "files hashed", count) as bar:

        def finished(number: int, result: FileHashes) -> None:
            hashes.add(result)
            bar.advance(len(jobs[number]))

        if fan_out and len(jobs) > 1:
            fan_out(worker.for_other_nodes().hasher, jobs, finished)
        else:
            for number, job in jobs.items():
                finished(number, hash_files(worker.inputs, job))


def _write_shards(
    worker: BuildWorker, build: Build, fan_out: FanOut | None, console: Console
) -> Mapping[str, ShardRecord]:
    jobs = Computed(lambda name, items: (name, list(items)), build.shards)
    records = SpillDict[str, ShardRecord](weight=RECORD_WEIGHT)
    with ProgressBar(console, "clips", sum(map(len, build.shards.values()))) as bar:
        if not fan_out:
            write = worker.writer(build.target, advance=bar.advance)
            return SpillDict(((name, write(job)) for name, job in jobs.items()), RECORD_WEIGHT)

        def finished(name: str, record: ShardRecord) -> None:
            records[name] = record
            bar.advance(len(build.shards[name]))

        fan_out(partial(worker.for_other_nodes().writer, build.target.absolute()), jobs, finished)
    return records


def summarise(manifest: Manifest) -> ShardSummary:
    skipped = {clip.id: clip.reason for clip in manifest.skipped}
    languages, overlaps = list(manifest.tokenizers), manifest.overlaps or []
    return ShardSummary(manifest.counts(), skipped, languages, manifest.fingerprint(), manifest.rows, overlaps)


def _warnings(build: Build, manifest: Manifest, left_out: Sequence[LeftOut]) -> Iterator[str]:
    examples: dict[str, LeftOut] = {}
    for row in left_out:
        examples.setdefault(row.reason, row)
    yield from (f"left out: {row}" for row in examples.values())
    clips = build.annotations.clips
    if repeats := len(clips) - len(spill_set(map(clip_key, clips))):
        yield f"{repeats} clips repeat another's file under a new id; without ids, a file's captions make one clip"
    if gone := SpillList(item.clip for item in build.planned if item.is_last_copy):
        yield f"{len(gone)} clips whose files are gone or damaged are kept from the shards, such as {gone[0].media}"
    if dropped := build.existing.dropped(build.planned):
        yield f"{len(dropped)} clips are removed from the shards, as no row names them, such as {dropped[0].id}"
    if moved := build.existing.moved(build.planned):
        yield (
            f"{len(moved)} clips move to the split that the annotations give, such as {moved[0].id} to "
            f"{moved[0].split}: do not score a model of the earlier shards on these"
        )
    if overlaps := manifest.overlaps:
        listed = "".join(f"\n  {overlap}" for overlap in overlaps[:OVERLAPS_SHOWN])
        yield (
            f"the splits overlap in {len(overlaps)} places, so held-out scores will be too good. Splits that the "
            f"annotations or an earlier build gave are kept; `reelcap shards inspect` lists the overlaps{listed}"
        )
    if "train" in manifest.splits and "val" not in manifest.splits:
        yield (
            "there is no validation split, so training will keep its last model and not its best. Parts and copies of "
            "one video share a split, and built clips keep theirs: add videos, or write `val` on some rows"
        )
