"""Batches for inference, and captions for the examples of a shard folder."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from reelcap.base.task import Example
from reelcap.datasets.examples import StoredExample, clips_of
from reelcap.datasets.shards.prefetch import prefetch
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import Streams
from reelcap.inference.generation import generate_captions
from reelcap.inference.model_folder import Model
from reelcap.models.batch import Batch
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.processor import ClipInput


def inference_batch(
    model: Model,
    clips: Sequence[Streams],
    examples: Sequence[Example] = (),
    mask: float = 0.0,
    stage: str | None = None,
) -> Batch:
    """Make a batch with one example for each clip. A prompt seeds its own mask, so all models get the same text."""
    inputs = [
        ClipInput(streams, [example], np.random.default_rng(zlib.crc32(example.prompt.encode())))
        for streams, example in zip(clips, examples or [Example("", "", [])] * len(clips), strict=True)
    ]
    return model.processor(inputs, model.policy.device, stage, mask)


def stored_batches(
    model: Model,
    shards: ShardFolder,
    stored: Sequence[StoredExample],
    mask: float | None = None,
    stage: str | None = None,
) -> Iterator[Batch]:
    """Read ahead in threads. `mask` defaults to the share of the prompts that was hidden in training."""
    size = model.processor.batch_size

    def load(start: int) -> Batch:
        own = stored[start : start + size]
        clips, examples = clips_of(shards, own, model.card.model.uses_media), [one.example for one in own]
        return inference_batch(model, clips, examples, model.card.mask_source if mask is None else mask, stage)

    return prefetch(load, range(0, len(stored), size))


def with_references(stored: StoredExample, references: list[str]) -> StoredExample:
    return stored._replace(example=stored.example._replace(references=references))


def predict(
    model: Model,
    shards: ShardFolder,
    stored: Sequence[StoredExample],
    decode: DecodeConfig | None = None,
    mask: float | None = None,
) -> Iterator[str]:
    """Caption or translate each example. `decode` and `mask` default to those that the model was trained with."""
    for batch in stored_batches(model, shards, [with_references(one, []) for one in stored], mask):
        yield from generate_captions(model, batch, decode)


def with_shuffled_clips(stored: Sequence[StoredExample]) -> list[StoredExample]:
    """Give each clip's examples the pictures of one other clip, by a seeded cycle through all clips."""
    addresses = {(shard.name, sample): (shard, sample) for _, (shard, sample) in stored}
    keys = list(addresses)
    cycle = [keys[at] for at in np.random.default_rng(0).permutation(len(keys))]
    other = {key: addresses[cycle[at - 1]] for at, key in enumerate(cycle)}
    return [StoredExample(example, other[shard.name, sample]) for example, (shard, sample) in stored]
