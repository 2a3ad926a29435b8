"""Streaming a stage's batches from the shards. Which clips, captions and masks a step has depends on the seed alone."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from reelcap.base.task import Example
from reelcap.datasets.examples import examples_of
from reelcap.datasets.media.augment import AugmentConfig, augment
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.sampler import SampleOrder, SamplePosition
from reelcap.datasets.shards.samples import FRAMES, Sample
from reelcap.models.batch import Batch
from reelcap.models.processor import ClipInput, Processor
from reelcap.training.engine.consensus import CaptionWeights

# Each use of random numbers adds its own tag to the seed. The sampler's are 1 and 2.
TEXT_SEED, STEP_SEED, AUGMENT_SEED = 3, 4, 5


def sample_key(shard: int, sample: int) -> int:
    """A number that no other training clip has."""
    return shard << 32 | sample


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
        card, clips, references = self.processor.card, [], dict[str, list[str]]()
        samples = self._read(positions)
        captions = {sample.id: sample.captions.get(card.lang, []) for sample in samples}
        weights = self.weights(captions) if self.weights else {}
        for position, sample in zip(positions, samples, strict=True):
            rng = np.random.default_rng([*self.seed, TEXT_SEED, *position])
            examples = examples_of(sample, card.task) or [Example(sample.id, "", [])]
            references |= {example.id: example.references for example in examples}
            drawn = self._draw_examples(examples, weights.get(sample.id, 1.0), rng)
            streams, key = sample.streams if card.model.uses_media else {}, sample_key(position.shard, position.sample)
            clips.append(ClipInput(streams, drawn, rng, key, captions[sample.id]))
        batch = self.processor(clips, device, self.stage, card.mask_source)
        return replace(batch, all_references=[references[example] for example in batch.ids])

    def _read(self, positions: list[SamplePosition]) -> list[Sample]:
        """Read the samples, and decode and augment their frames, in parallel."""
        shards = self.shards.shards("train")
        samples = self.shards.read_many([(shards[position.shard], position.sample) for position in positions])
        if not (self.augmentation.is_on and self.processor.card.model.uses_media):
            return samples
        placed = zip(samples, positions, strict=True)
        return list(prefetch(lambda one: self._augmented(*one), placed, threads=DECODE_THREADS, ahead=len(samples)))

    def _augmented(self, sample: Sample, position: SamplePosition) -> Sample:
        rng = np.random.default_rng([*self.seed, AUGMENT_SEED, *position])
        frames = augment(sample.streams[FRAMES], self.augmentation, rng)
        return replace(sample, streams=sample.streams | {FRAMES: frames})

    def _draw_examples(
        self, examples: list[Example], weights: np.ndarray | float, rng: np.random.Generator
    ) -> list[Example]:
        """Draw some of a clip's pairs of sentences, or some of its captions."""
        if not examples[0].references:
            return examples
        if self.processor.card.task.translates:
            return [examples[at] for at in rng.permutation(len(examples))[: self.captions]]
        if len(examples) > 1:  # one prompt at a time, as a clip and its prompt are read together
            examples, weights = [examples[rng.integers(len(examples))]], 1.0
        # The first to finish an exponential race are a weighted draw without replacement.
        captions = examples[0].references
        times = rng.exponential(size=len(captions)) / weights
        return [examples[0]._replace(references=[captions[at] for at in np.argsort(times)[: self.captions]])]
