"""From stored samples to tensors."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from reelcap.base.text.content_words import content_words
from reelcap.base.text.tokenizer import UNKNOWN
from reelcap.datasets.examples import Item, items_of
from reelcap.datasets.media.augment import AugmentConfig, augment
from reelcap.datasets.shards.prefetch import prefetch
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.sampler import Place, SampleOrder
from reelcap.datasets.shards.samples import FRAMES, Sample, Streams
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import stack_visuals, with_source
from reelcap.models.captioner.base import Sentences, Visuals
from reelcap.training.engine.consensus import Odds


@dataclass(frozen=True)
class Batch:
    """It has an item for each clip or, in translation, for each pair that was drawn."""

    ids: list[str]
    visuals: Visuals
    captioned: Tensor  # [items], false for a clip with no text in the run's languages
    references: Sentences
    reference_clips: Tensor  # [rows], the item that each reference belongs to
    counted: Tensor  # [rows, time], the reference tokens that count in a loss
    tags: Tensor | None = None  # [items, tags], for the detector's stage


@dataclass(frozen=True)
class BatchStream:
    """One stage's training batches. Which clips, captions and masks a step has depends on the seed alone."""

    shards: ShardFolder
    model: Model
    batch_clips: int
    captions: int
    seed: tuple[int, ...]
    odds: Odds | None = None
    tagged: bool = False
    augmentation: AugmentConfig | None = None

    def batches(
        self, steps: range, rank: int, world: int, device: torch.device, passes: int = 1
    ) -> Generator[Batch, None, None]:
        """`passes` batches for each step, which together are this worker's share."""
        counts = [shard.count for shard in self.shards.shards("train")]
        order = SampleOrder(counts, self.batch_clips, self.seed, self.batch_clips // world + 1)
        places = (order.batch(step, rank * passes + part, world * passes) for step in steps for part in range(passes))
        return prefetch(lambda own: self._load(own, device), places, ahead=2 * passes)

    def _load(self, places: list[Place], device: torch.device) -> Batch:
        shards, card = self.shards.shards("train"), self.model.card
        samples = self.shards.read_many([(shards[place.shard], place.sample) for place in places])
        items, rows, sentences = list[Item](), list[int](), list[list[int]]()
        sources, clips, identities = [], [], []
        for clip, (place, sample) in enumerate(zip(places, samples, strict=True)):
            rng = np.random.default_rng([*self.seed, 3, *place])
            odds = self.odds(shards[place.shard].name)[place.sample] if self.odds else 1.0
            # A clip without text keeps its place with a token that counts for nothing: ranks never branch.
            for item in self._draw(sample, odds, rng) or [Item(sample.id, "", [])]:
                encoded = [self.model.tokenizer.encode(text, card.max_tokens) for text in item.references]
                sentences += encoded or [[UNKNOWN]]
                rows += [len(items)] * max(1, len(encoded))
                items.append(item)
                if card.source_lang:
                    sources.append(self.model.encode_source(item.source, card.mask_source, rng))
                    clips.append(clip)
                    identities.append(place.shard << 32 | place.sample if encoded else -1)
        visuals = stack_visuals(list(map(self._streams, samples, places)), device)
        references = Sentences.pad(sentences, device)
        return Batch(
            ids=[item.id for item in items],
            visuals=with_source(visuals, sources, clips, identities) if sources else visuals,
            captioned=torch.tensor([bool(item.references) for item in items], device=device),
            references=references,
            reference_clips=torch.tensor(rows, device=device),
            counted=references.mask() & (references.tokens != UNKNOWN),
            tags=torch.from_numpy(np.stack([self._tags(sample) for sample in samples])).to(device)
            if self.tagged
            else None,
        )

    def _streams(self, sample: Sample, place: Place) -> Streams:
        if not self.model.card.model.looks:
            return {}
        if not (self.augmentation and self.augmentation.is_on):
            return sample.streams
        return {
            FRAMES: augment(sample.streams[FRAMES], self.augmentation, np.random.default_rng([*self.seed, 5, *place]))
        }

    def _draw(self, sample: Sample, odds: np.ndarray | float, rng: np.random.Generator) -> list[Item]:
        card = self.model.card
        items = items_of(sample, card.lang, card.source_lang)
        if card.source_lang or not items:
            return [items[at] for at in rng.permutation(len(items))[: self.captions]]
        # The first to finish an exponential race are a weighted draw without replacement.
        captions = items[0].references
        times = rng.exponential(size=len(captions)) / odds
        return [items[0]._replace(references=[captions[at] for at in np.argsort(times)[: self.captions]])]

    def _tags(self, sample: Sample) -> np.ndarray:
        """Which tags any of the clip's captions holds."""
        card = self.model.card
        words = content_words([" ".join(sample.captions.get(card.lang, []))], card.tokenize_as)
        present = np.zeros(card.model.tag_count, np.float32)
        present[[self._tag_numbers[word] for word in words if word in self._tag_numbers]] = 1
        return present

    @cached_property
    def _tag_numbers(self) -> dict[str, int]:
        return {tag: number for number, tag in enumerate(self.model.card.tags)}
