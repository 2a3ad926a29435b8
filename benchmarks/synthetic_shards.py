"""Shards of random features and captions, for timing alone. They need no media and no download."""

from itertools import islice, product
from string import ascii_lowercase

import numpy as np

from reelcap.base.settings import VisualSpec
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards.build import divide, save_tokenizers
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import FRAMES, visual_members
from reelcap.datasets.shards.writer import write_shard
from reelcap.datasets.text.vocabularies import train_tokenizers
from reelcap.models.encoders import TINY
from reelcap.training.run.statistics import store_statistics

CAPTIONS, HELD_OUT = 20, 64


def synthetic_words(count):
    return ["".join(letters) for letters in islice(product(ascii_lowercase, repeat=4), count)]


def synthetic_captions(rng, vocabulary):
    """One clip's. As in MSR-VTT, a caption has about nine words, which follow Zipf's law."""
    lengths, odds = 4 + rng.poisson(5, CAPTIONS), 1 / np.arange(1, len(vocabulary) + 1)
    drawn = np.split(rng.choice(vocabulary, lengths.sum(), p=odds / odds.sum()), lengths.cumsum()[:-1])
    return list(map(" ".join, drawn))


def write_synthetic_shards(out, train_clips, frames, streams, words, validation_clips=HELD_OUT):
    """`streams` gives each one's width."""
    out.mkdir(parents=True)
    rng, vocabulary = np.random.default_rng(0), np.array(synthetic_words(words))

    def clip(number, split):
        return Clip(f"clip{number}", f"clip{number}", split, {"en": synthetic_captions(rng, vocabulary)}, [])

    def features(_):
        return {name: rng.random((frames, width), np.float32) for name, width in streams.items()}

    def stored(members):
        return ((each, *visual_members([{FRAMES: np.empty(frames)}], {FRAMES: features})) for each in members)

    splits = ["train"] * train_clips + ["val", "test"] * HELD_OUT + ["val"] * (validation_clips - HELD_OUT)
    clips = [clip(number, split) for number, split in enumerate(splits)]
    shards = [write_shard(out, name, stored(clips[at] for at in places)) for name, places in divide(clips, 128)]
    encoder = TINY.model_copy(update={"name": "synthetic", "streams": streams})
    visual = VisualSpec(encoder=encoder, frames=frames, store="features")
    save_tokenizers(out, visual, shards, train_tokenizers(clips[:HELD_OUT], None)).save(out)
    store_statistics(ShardFolder(out))
    return out
