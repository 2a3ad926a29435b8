"""Writing for stored samples, in validation and in `evaluate`."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from reelcap.datasets.examples import StoredItem
from reelcap.datasets.shards.prefetch import prefetch
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import Streams
from reelcap.inference.generation import write
from reelcap.inference.model_folder import Model
from reelcap.models.captioner.base import Sentences, Source, Visuals
from reelcap.models.cuda_tuning import upload
from reelcap.models.decoding.beam import DecodeConfig

# Frames take far more memory than features do on their way through the network.
_FRAMES_IN_BATCH = {"features": 1024, "frames": 64}
_MOST_IN_BATCH, _USUAL_IMPORTED_ROWS = 128, 32


def stack_visuals(clips: Sequence[Streams], device: torch.device) -> Visuals:
    """Clips may be without streams, for a model that does not look at them."""
    streams = {
        name: upload(pad_sequence([torch.from_numpy(clip[name]) for clip in clips], batch_first=True), device)
        for name in clips[0]
    }
    lengths = torch.tensor([max(map(len, clip.values()), default=1) for clip in clips])
    return Visuals(streams, upload(torch.arange(int(lengths.max())) < lengths[:, None], device))


def with_source(visuals: Visuals, sentences: list[list[int]], clips: list[int], identities: list[int]) -> Visuals:
    device = visuals.mask.device
    source = Source(Sentences.pad(sentences, device), *torch.tensor([clips, identities], device=device))
    return replace(visuals, source=source)


def batch_size(model: Model) -> int:
    """How many sentences are written at once."""
    visual = model.card.visual
    usual = min(visual.frames, _USUAL_IMPORTED_ROWS) if visual.is_imported else visual.frames
    frames = _FRAMES_IN_BATCH[visual.store] // usual if model.card.model.looks else _MOST_IN_BATCH
    return max(1, min(_MOST_IN_BATCH, frames))


def model_input(model: Model, clips: Sequence[Streams], sources: Sequence[str] = (), mask: float = 0.0) -> Visuals:
    """A source sentence seeds its own mask, so every model is tested on the same masked text."""
    visuals = stack_visuals(clips, model.network.device)
    if not model.card.source_lang:
        return visuals
    encoded = [model.encode_source(text, mask, np.random.default_rng(zlib.crc32(text.encode()))) for text in sources]
    return with_source(visuals, encoded, *[list(range(len(clips)))] * 2)


def stored_inputs(
    model: Model, shards: ShardFolder, items: Sequence[StoredItem], mask: float = 0.0
) -> Iterator[Visuals]:
    size = batch_size(model)

    def load(start: int) -> Visuals:
        batch = items[start : start + size]
        samples = shards.read_many([place for _, place in batch] if model.card.model.looks else [])
        clips = [sample.streams for sample in samples] or [{} for _ in batch]
        return model_input(model, clips, [item.source for item, _ in batch], mask)

    return prefetch(load, range(0, len(items), size))


def predict(
    model: Model,
    shards: ShardFolder,
    items: Sequence[StoredItem],
    decode: DecodeConfig | None = None,
    mask: float | None = None,
) -> Iterator[str]:
    """`decode` and `mask` default to those that the model was trained with."""
    for visuals in stored_inputs(model, shards, items, model.card.mask_source if mask is None else mask):
        yield from write(model, visuals, decode)


def with_other_pictures(items: Sequence[StoredItem]) -> list[StoredItem]:
    """Each clip's items get the pictures of one other clip, by a seeded cycle through all clips."""
    places = {(shard.name, sample): (shard, sample) for _, (shard, sample) in items}
    keys = list(places)
    cycle = [keys[at] for at in np.random.default_rng(0).permutation(len(keys))]
    other = {key: places[cycle[at - 1]] for at, key in enumerate(cycle)}
    return [StoredItem(item, other[shard.name, sample]) for item, (shard, sample) in items]
