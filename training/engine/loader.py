"""Streaming a stage's batches from the shards. Which clips, captions and masks a step has depends on the seed alone."""

from collections.abc import Generator
from dataclasses import dataclass, field

import numpy as np
import torch

from reelcap.base.task import Example
from reelcap.datasets.examples import examples_of
from reelcap.datasets.media.augment import AugmentConfig, augment
from reelcap.datasets.shards.prefetch import prefetch
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.sampler import SampleOrder, SamplePosition
from reelcap.datasets.shards.samples import FRAMES, Sample, Streams
from reelcap.models.batch import Batch
from reelcap.models.processor import ClipInput, Processor
from reelcap.training.engine.consensus import CaptionWeights

# Each use of random numbers adds its own tag to the seed. The sampler's are 1 and 2.
TEXT_SEED, STEP_SEED, AUGMENT_SEED = 3, 4, 5


@dataclass(frozen=True, kw_only=True)
class BatchLoader:
    shards: ShardFolder
    processor: Processor
    stage: str
    batch_clips: int
    captions: int  # drawn for each clip
    seed: tuple[int, ...]
    weights: CaptionWeights | None = None
    augmentation: AugmentConfig = field(default_factory=AugmentConfig)

    def batches(
        self, steps: range, rank: int, world: int, device: torch.device, passes: int = 1
    ) -> Generator[Batch, None, None]:
        """Yield `passes` batches for each step, which together are this worker's share."""
        counts = [shard.count for shard in self.shards.shards("train")]
        order = SampleOrder(counts, self.batch_clips, self.seed, self.batch_clips // world + 1)
        positions = (
            order.batch(step, rank * passes + part, world * passes) for step in steps for part in range(passes)
        )
        return prefetch(lambda own: self._load(own, device), positions, ahead=2 * passes)

    def _load(self, positions: list[SamplePosition], device: torch.device) -> Batch:
        shards, card, clips = self.shards.shards("train"), self.processor.card, []
        samples = self.shards.read_many([(shards[position.shard], position.sample) for position in positions])
        for position, sample in zip(positions, samples, strict=True):
            rng = np.random.default_rng([*self.seed, TEXT_SEED, *position])
            weights = self.weights(shards[position.shard].name)[position.sample] if self.weights else 1.0
            examples, key = self._draw_examples(sample, weights, rng), position.shard << 32 | position.sample
            clips.append(
                ClipInput(self._streams(sample, position), examples, rng, key, sample.captions.get(card.lang, []))
            )
        return self.processor(clips, device, self.stage, card.mask_source)

    def _streams(self, sample: Sample, position: SamplePosition) -> Streams:
        if not self.processor.card.model.uses_media:
            return {}
        if not self.augmentation.is_on:
            return sample.streams
        rng = np.random.default_rng([*self.seed, AUGMENT_SEED, *position])
        return sample.streams | {FRAMES: augment(sample.streams[FRAMES], self.augmentation, rng)}

    def _draw_examples(self, sample: Sample, weights: np.ndarray | float, rng: np.random.Generator) -> list[Example]:
        """Draw some of a clip's pairs of sentences, or some of its captions."""
        task = self.processor.card.task
        if not (examples := examples_of(sample, task)):
            return [Example(sample.id, "", [])]
        if task.translates:
            return [examples[at] for at in rng.permutation(len(examples))[: self.captions]]
        if len(examples) > 1:  # one prompt at a time, as a clip and its prompt are read together
            examples, weights = [examples[rng.integers(len(examples))]], 1.0
        # The first to finish an exponential race are a weighted draw without replacement.
        captions = examples[0].references
        times = rng.exponential(size=len(captions)) / weights
        return [examples[0]._replace(references=[captions[at] for at in np.argsort(times)[: self.captions]])]
