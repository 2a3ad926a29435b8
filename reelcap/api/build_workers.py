"""Who hashes the files and writes the shards of a build: this process, or Ray actors."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from rich.console import Console

from reelcap.base.errors import ReelcapError
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.base.terminal import ProgressBar
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards.build import Build, BuildPlan, ensure_shard
from reelcap.datasets.shards.holdings import Item, Receipt, unfinished_folder
from reelcap.datasets.shards.samples import Extractors
from reelcap.datasets.shards.sources import Source
from reelcap.datasets.shards.survey import Hashes, Job, Survey, examine_files
from reelcap.datasets.shards.writer import ShardWriter
from reelcap.inference.media_reader import Encoders, as_extractors, load_extractors
from reelcap.models.precision import best_device


@dataclass(frozen=True)
class _Places:
    """What a worker reads and writes."""

    source: Source
    out: Location
    present: Clip | None  # a clip whose file the driver sees

    def visual(self) -> VisualSpec:
        """Raises on a node that does not see both, where every clip would pass for a missing one."""
        try:
            if self.present:
                self.source.first_present([self.present])
            return BuildPlan.load(self.out).visual
        except ReelcapError:
            raise ReelcapError(
                f"{self.source.path} or {self.out} is not there: every node must see both under one path"
            ) from None

    def writer(self, target: Location, extractors: Extractors) -> ShardWriter:
        folder, batch_frames = unfinished_folder(self.out, self.visual()), 256 if best_device().type == "cuda" else 8
        return ShardWriter(self.source, folder, target, extractors, batch_frames)

    def load_examiner(self) -> Callable[[Job], Hashes]:
        self.visual()
        return partial(examine_files, self.source)

    def load_writer(self, target: Location) -> Callable[[tuple[str, list[Item]]], Receipt]:
        writer = self.writer(target, load_extractors(self.visual(), self.out, best_device()))
        return lambda shard: ensure_shard(writer, *shard, advance=lambda _: None)


class BuildWorkers:
    def __init__(self, places: _Places, workers: int | None, console: Console, held: ExitStack) -> None:
        self._places, self._workers, self._console, self._held = places, workers, console, held
        self._uses_ray = bool(workers) or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")

    def examine(self, survey: Survey) -> None:
        """Hash the files that the survey does not know yet."""
        if not (jobs := dict(enumerate(survey.jobs()))):
            return
        with ProgressBar(self._console, "files hashed", sum(map(len, jobs.values()))) as bar:

            def finished(number: int, hashes: Hashes) -> None:
                survey.record(hashes)
                bar.advance(len(jobs[number]))

            if self._uses_ray and len(jobs) > 1:
                from reelcap.cluster.fanout import fan_out, fan_out_session

                self._held.enter_context(fan_out_session(self._workers))  # the shards are written on it too
                fan_out(self._places.load_examiner, jobs, self._workers, finished)
            else:
                for number, job in jobs.items():
                    finished(number, examine_files(self._places.source, job))

    def write(self, build: Build, encoders: Encoders) -> dict[str, Receipt]:
        """Write the shards that are missing or stale. Actors load their own encoders, from the folder."""
        shards, target, receipts = build.shards, build.target.absolute(), dict[str, Receipt]()
        with ProgressBar(self._console, "clips", sum(map(len, shards.values()))) as bar:

            def finished(name: str, receipt: Receipt) -> None:
                receipts[name] = receipt
                bar.advance(len(shards[name]))

            if self._uses_ray:
                from reelcap.cluster.fanout import fan_out

                jobs = {name: (name, items) for name, items in shards.items()}
                fan_out(partial(self._places.load_writer, target), jobs, self._workers, finished)
            else:
                writer = self._places.writer(target, as_extractors(encoders, best_device()))
                receipts |= {name: ensure_shard(writer, name, items, bar.advance) for name, items in shards.items()}
        return receipts


@contextmanager
def build_workers(
    source: Source, out: Location, present: Clip | None, workers: int | None, console: Console
) -> Iterator[BuildWorkers]:
    """With `workers`, or in a submitted job, they are Ray actors. The cluster starts on first use."""
    with ExitStack() as held:
        yield BuildWorkers(_Places(source, out.absolute(), present), workers, console, held)
