"""Captioning stored samples, for validation and for `evaluate`."""

from collections.abc import Iterator, Sequence

from reelcap.datasets.manifest import Shard
from reelcap.datasets.prefetch import prefetch
from reelcap.datasets.reader import ShardFolder
from reelcap.models.beam import DecodeConfig
from reelcap.models.interface import Visuals
from reelcap.training.batches import stack_visuals
from reelcap.training.model_folder import Model

# Frames take far more memory than features do on their way through the network.
_FRAMES_IN_BATCH = {"features": 1024, "frames": 64}


def batch_size(model: Model) -> int:
    """How many clips are captioned at once."""
    return max(1, min(128, _FRAMES_IN_BATCH[model.card.visual.store] // model.card.visual.frames))


def stored_visuals(model: Model, shards: ShardFolder, places: Sequence[tuple[Shard, int]]) -> Iterator[Visuals]:
    size = batch_size(model)

    def load(start: int) -> Visuals:
        clips = [shards.read(*place).streams for place in places[start : start + size]]
        return stack_visuals(clips, model.network.device)

    return prefetch(load, range(0, len(places), size))


def predict(
    model: Model, shards: ShardFolder, places: Sequence[tuple[Shard, int]], decode: DecodeConfig | None = None
) -> Iterator[str]:
    for visuals in stored_visuals(model, shards, places):
        yield from model.write(visuals, decode)


def captioned_split(shards: ShardFolder, split: str, lang: str) -> tuple[dict[str, list[str]], list[tuple[Shard, int]]]:
    """The references and the places of the clips that have captions in `lang`, in the same order."""
    captions = shards.captions(split, lang)
    places = [place for place, found in zip(shards.places(split), captions.values(), strict=True) if found]
    return {clip: found for clip, found in captions.items() if found}, places
