"""A table with a vector for the picture of each training and validation example. Each clip is embedded once."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import IO

import numpy as np
import torch
from pydantic import BaseModel
from rich.console import Console
from torch import Tensor

from reelcap.base.errors import ReelcapError
from reelcap.base.files import has_sha256, load_if_intact, sha256_of, staged_file, write_file
from reelcap.base.storage import Location
from reelcap.base.storage.mapping import map_checked
from reelcap.base.task import Task
from reelcap.base.terminal import ProgressBar
from reelcap.datasets.examples import StoredExamples
from reelcap.datasets.media.frames import span_centres
from reelcap.datasets.shards.manifest import Shard
from reelcap.datasets.shards.previews import preview_frames
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import APPEARANCE
from reelcap.datasets.shards.samples import FRAMES as STORED_FRAMES
from reelcap.eval.metrics.clip_score import mean_direction
from reelcap.models.judges import FRAMES
from reelcap.models.judges.matching import Matcher, stores_own_features
from reelcap.models.towers import tower_runner

_TABLE, _RECORD = "pictures.bin", "pictures.json"  # the table is each example's hashed id, and then the vectors
_SPLITS = ("train", "val")
Position = tuple[Shard, int]


class _Record(BaseModel):
    source: list[str]  # what it was made from
    examples: dict[str, int]  # by split, in the order of the rows
    sha256: str


class PictureTable:
    """Raises ReelcapError if `folder` lacks what `ensure_pictures` wrote."""

    def __init__(self, folder: Location) -> None:
        if not (record := load_if_intact(_Record, folder / _RECORD)):
            raise ReelcapError(f"{folder / _RECORD} is not there: every node must see the output under one path")
        table, count = map_checked(folder / _TABLE, record.sha256), sum(record.examples.values())
        self._keys = np.frombuffer(table, "<u8", count)
        self._order, self._training = self._keys.argsort(), record.examples["train"]
        self._vectors = np.frombuffer(table, "<f4", offset=self._keys.nbytes).reshape(count, -1)

    def __getitem__(self, ids: Sequence[str]) -> np.ndarray:
        keys = np.array(list(map(_key, ids)), "<u8")
        return self._vectors[self._order[self._keys.searchsorted(keys, sorter=self._order)]]

    def of_split(self, split: str) -> np.ndarray:
        return self._vectors[: self._training] if split == "train" else self._vectors[self._training :]


def check_pictures(shards: ShardFolder) -> None:
    has_previews = all(shard.previews_sha256 for split in _SPLITS for shard in shards.manifest.splits.get(split, []))
    if shards.manifest.visual.store != "frames" and not has_previews:
        raise ReelcapError(
            f"{shards.path} holds no pictures to compare captions with: build it from media, or leave clip_score, "
            "ref_clip_score and self_retrieval out of the recipe"
        )


def ensure_pictures(shards: ShardFolder, task: Task, model: str, folder: Location, console: Console) -> None:
    """Write the table into `folder`, unless it is there and whole."""
    source, record = [model, shards.manifest.fingerprint(), repr(task)], load_if_intact(_Record, folder / _RECORD)
    if record and record.source == source and has_sha256(folder / _TABLE, record.sha256):
        return
    splits = {split: StoredExamples(shards, shards.manifest.splits.get(split, []), task) for split in _SPLITS}
    clips: list[Position] = []
    starts = [0]  # of each clip's rows
    folder.mkdir(parents=True, exist_ok=True)
    with staged_file(folder / _TABLE) as scratch:
        with scratch.open("wb") as table:
            for address, own in groupby((one for split in splits.values() for one in split), lambda one: one.address):
                keys = np.array([_key(one.example.id) for one in own], "<u8")
                table.write(keys.tobytes())
                clips.append(address)
                starts.append(starts[-1] + len(keys))
            with ProgressBar(console, "pictures", len(clips)) as bar:
                embed_pictures(shards, clips, model, partial(_write_rows, table, starts, bar))
        digest = sha256_of(scratch)
    record = _Record(source=source, examples={split: len(own) for split, own in splits.items()}, sha256=digest)
    write_file(folder / _RECORD, record.model_dump_json().encode())


def _write_rows(table: IO[bytes], starts: Sequence[int], bar: ProgressBar, clip: int, vector: np.ndarray) -> None:
    row = vector.astype("<f4").tobytes()
    table.seek(8 * starts[-1] + starts[clip] * len(row))
    table.write(row * (starts[clip + 1] - starts[clip]))
    bar.advance(1)


def embed_pictures(
    shards: ShardFolder, clips: Sequence[Position], model: str, finished: Callable[[int, np.ndarray], None]
) -> None:
    """Call `finished` with each clip's number and vector. Features that the model's own tower made are reused."""
    if not stores_own_features(model, shards.manifest.visual):
        tower_runner.get()(partial(_embedder, model), _Frames(shards, clips), lambda at, one: finished(at, one.numpy()))
        return
    for number, address in enumerate(clips):
        frames = shards.read(*address).streams[APPEARANCE].astype(np.float32)
        finished(number, mean_direction(frames / np.linalg.norm(frames, axis=1, keepdims=True)))


class _Frames(Mapping[int, Tensor]):
    """Each clip's stored frames or else its previews, read when they are asked for."""

    def __init__(self, shards: ShardFolder, clips: Sequence[Position]) -> None:
        self._shards, self._clips = shards, clips

    def __len__(self) -> int:
        return len(self._clips)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self._clips)))

    def __getitem__(self, number: int) -> Tensor:
        if self._shards.manifest.visual.store == "frames":
            frames = self._shards.read(*self._clips[number]).streams[STORED_FRAMES]
            return torch.from_numpy(frames[span_centres(0, len(frames), min(FRAMES, len(frames)))])
        previews = preview_frames(self._shards.preview(*self._clips[number]) or b"", FRAMES)
        return torch.from_numpy(np.stack([np.asarray(frame) for frame in previews]))


def _embedder(model: str, use_gpu: bool) -> Callable[[Tensor], Tensor]:
    matcher = Matcher(model, None if use_gpu else torch.device("cpu"))
    return lambda frames: torch.from_numpy(matcher.embed_clips([frames.numpy()])[0])


def _key(example_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(example_id.encode(errors="surrogatepass"), digest_size=8).digest())
