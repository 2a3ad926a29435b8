"""From stored samples to tensors."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from reelcap.datasets.order import Place, SampleOrder
from reelcap.datasets.prefetch import prefetch
from reelcap.datasets.reader import ShardFolder
from reelcap.datasets.samples import Streams
from reelcap.datasets.tokenizer import END, PAD, START, UNKNOWN, Tokenizer
from reelcap.eval.rewards import CiderReward
from reelcap.models.interface import Sentences, Visuals, Vocabulary

_CONSENSUS_FLOOR = 0.01  # a caption that shares nothing with the others is still drawn now and then


@dataclass(frozen=True)
class Batch:
    ids: list[str]
    visuals: Visuals
    captioned: Tensor  # [clips], false for a clip with no caption in the run's language
    references: Sentences
    reference_clips: Tensor  # [rows], the clip that each reference describes
    counted: Tensor  # [rows, time], the reference tokens that count in a loss


def vocabulary_of(tokenizer: Tokenizer) -> Vocabulary:
    return Vocabulary(len(tokenizer), START, END, banned=(PAD, UNKNOWN, START))


def stack_visuals(clips: Sequence[Streams], device: torch.device) -> Visuals:
    streams = {
        name: pad_sequence([torch.from_numpy(clip[name]) for clip in clips], batch_first=True).to(device)
        for name in clips[0]
    }
    lengths = torch.tensor([len(next(iter(clip.values()))) for clip in clips])
    return Visuals(streams, (torch.arange(int(lengths.max())) < lengths[:, None]).to(device))


def caption_odds(shards: ShardFolder, lang: str, power: float) -> dict[str, np.ndarray]:
    """By clip, the odds of drawing each training caption. A clip that is not listed has even odds."""
    if not power:
        return {}
    references = {clip: captions for clip, captions in shards.captions("train", lang).items() if captions}
    reward = CiderReward(references, lang)
    return {clip: (reward.consensus(clip, own) + _CONSENSUS_FLOOR) ** power for clip, own in references.items()}


@dataclass(frozen=True)
class BatchStream:
    """One stage's training batches. Which clips and captions a step has depends on the seed alone."""

    shards: ShardFolder
    tokenizer: Tokenizer
    lang: str
    max_tokens: int
    batch_clips: int
    captions: int
    seed: tuple[int, ...]
    odds: Mapping[str, np.ndarray]

    def batches(self, steps: range, rank: int, world: int, device: torch.device) -> Generator[Batch, None, None]:
        order = SampleOrder([shard.count for shard in self.shards.shards("train")], self.batch_clips, self.seed)
        return prefetch(lambda step: self._load(order.batch(step, rank, world), device), steps)

    def _load(self, places: list[Place], device: torch.device) -> Batch:
        shards = self.shards.shards("train")
        samples = [self.shards.read(shards[place.shard], place.sample) for place in places]
        captioned, clips, sentences = [], [], []
        for clip, (place, sample) in enumerate(zip(places, samples, strict=True)):
            captions = sample.captions.get(self.lang, [])
            # The first to finish an exponential race are a weighted draw without replacement.
            times = np.random.default_rng([*self.seed, 3, *place]).exponential(size=len(captions))
            chosen = np.argsort(times / self.odds.get(sample.id, 1.0))[: self.captions]
            # A clip without captions keeps its place with a token that counts for nothing: ranks never branch.
            encoded = [self.tokenizer.encode(captions[at], self.max_tokens) for at in chosen] or [[UNKNOWN]]
            captioned.append(bool(captions))
            clips += [clip] * len(encoded)
            sentences += encoded
        references = Sentences.pad(sentences, device)
        return Batch(
            ids=[sample.id for sample in samples],
            visuals=stack_visuals([sample.streams for sample in samples], device),
            captioned=torch.tensor(captioned, device=device),
            references=references,
            reference_clips=torch.tensor(clips, device=device),
            counted=references.mask() & (references.tokens != UNKNOWN),
        )
