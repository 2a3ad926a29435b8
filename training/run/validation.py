"""Scoring the validation split across workers."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from math import fsum
from typing import NamedTuple

import torch
from torch import distributed

from reelcap.base.text.tokenizer import UNKNOWN
from reelcap.datasets.examples import StoredItem, references_of, stored_items
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.sampler import share
from reelcap.eval.scores import score_captions
from reelcap.inference.generation import write
from reelcap.inference.model_folder import Model, ModelCard
from reelcap.inference.prediction import stored_inputs
from reelcap.models.captioner.base import Sentences, Visuals
from reelcap.training.tracking.events import Example

EXAMPLES, EXAMPLE_REFERENCES = 16, 5
_TOKENS_IN_PASS = 2048  # each has a logit for every word of the vocabulary


class _Loss(NamedTuple):
    """The negative log-likelihood of one item's references."""

    total: float
    tokens: int


class Validator:
    def __init__(self, shards: ShardFolder, card: ModelCard) -> None:
        self.shards, self.card = shards, card
        has_split = "val" in shards.manifest.splits
        self.items = stored_items(shards, "val", card.lang, card.source_lang) if has_split else []
        self.references = references_of(self.items)

    @property
    def usable(self) -> bool:
        """CIDEr is zero on one clip, whatever the caption."""
        return len(self.items) > 1

    def __call__(self, model: Model) -> tuple[dict[str, float], list[Example]]:
        """Every worker must call this. The first scores all the predictions at once; the others get nothing."""
        if not self.usable:
            return {}, []
        rank, world = distributed.get_rank(), distributed.get_world_size()
        own = [self.items[at] for at in share(len(self.items), rank, world)]
        parts: list[list[tuple[str, _Loss]]] = [[] for _ in range(world)]
        distributed.all_gather_object(parts, list(self._captions_and_losses(model, own)))
        if rank:
            return {}, []
        captions, losses = zip(*chain.from_iterable(parts), strict=True)
        predictions = dict(zip(self.references, captions, strict=True))
        scores = score_captions(
            predictions, self.references, lang=self.card.lang, meteor=False, sacrebleu=bool(self.card.source_lang)
        ).as_dict()
        numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
        numbers["loss"] = fsum(loss.total for loss in losses) / max(1, sum(loss.tokens for loss in losses))
        shown = islice(predictions.items(), EXAMPLES)
        return numbers, [Example(clip, caption, self.references[clip][:EXAMPLE_REFERENCES]) for clip, caption in shown]

    def _captions_and_losses(self, model: Model, items: Sequence[StoredItem]) -> Iterator[tuple[str, _Loss]]:
        references = (item.references for item, _ in items)
        for visuals in stored_inputs(model, self.shards, items, model.card.mask_source):
            captions = write(model, visuals)
            yield from zip(captions, _losses(model, visuals, list(islice(references, len(captions)))), strict=True)


@torch.no_grad()
def _losses(model: Model, visuals: Visuals, references: Sequence[Sequence[str]]) -> list[_Loss]:
    """Score every reference of each item without dropout, so no random number is drawn. Unknown words do not count."""
    captioner, memory, device = model.network.eval().captioner, model.network.encode(visuals), model.network.device
    sentences = [model.tokenizer.encode(text, model.card.max_tokens) for own in references for text in own]
    owners = torch.tensor([item for item, own in enumerate(references) for _ in own])
    sums = torch.zeros(len(references), 2, dtype=torch.float64)
    rows = max(1, _TOKENS_IN_PASS // max(map(len, sentences)))
    for first in range(0, len(sentences), rows):
        some, items = Sentences.pad(sentences[first : first + rows], device), owners[first : first + rows]
        log_probs = captioner.score(memory, captioner.start(memory, items.to(device)), some)
        counted = some.mask() & (some.tokens != UNKNOWN)
        sums.index_add_(0, items, torch.stack([-log_probs.where(counted, 0).sum(1), counted.sum(1)], 1).cpu().double())
    return [_Loss(total, int(tokens)) for total, tokens in sums.tolist()]
