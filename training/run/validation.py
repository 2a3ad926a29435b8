"""Scoring the validation split across workers."""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import fsum
from typing import NamedTuple

import torch
from torch import distributed

from reelcap.base.task import Task
from reelcap.datasets.examples import StoredExample, validation_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.sampler import share
from reelcap.eval.scores import score_in_blocks
from reelcap.inference.generation import generate_captions
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import stored_batches
from reelcap.models.batch import Batch, Completions, Sentences
from reelcap.models.policy import Encoded, Policy
from reelcap.models.precision import autocast
from reelcap.training.engine.sharding import wait_for_others
from reelcap.training.tracking.events import ShownCaption

SHOWN_CAPTIONS, SHOWN_REFERENCES = 16, 5
_TOKENS_IN_PASS = 2048  # each has a logit for every word of the vocabulary


class Validation(NamedTuple):
    scores: dict[str, float]
    parts: tuple[float, ...]
    shown: list[ShownCaption]


NOT_VALIDATED = Validation({}, (), [])


class _Loss(NamedTuple):
    """The negative log-likelihood of one example's references."""

    total: float
    tokens: int


class Validator:
    def __init__(self, shards: ShardFolder, task: Task) -> None:
        self.shards, self.task, self.examples = shards, task, validation_examples(shards, task)

    def __call__(self, model: Model) -> Validation:
        """Every worker must call this. The first scores all the predictions at once; the others get nothing."""
        if len(self.examples) < 2:  # CIDEr is zero on one clip, whatever the caption
            return NOT_VALIDATED
        rank, world = distributed.get_rank(), distributed.get_world_size()
        places = share(len(self.examples), rank, world)
        own = self.examples[places.start : places.stop]
        parts: list[list[tuple[str, _Loss]]] = [[] for _ in range(world)]
        found = list(self._captions_and_losses(model, own))
        wait_for_others()
        distributed.all_gather_object(parts, found)
        if rank:
            return NOT_VALIDATED
        captions, losses = zip(*chain.from_iterable(parts), strict=True)
        scores, of_parts = score_in_blocks(captions, self.examples.references, self.task.lang, self.task.translates)
        numbers = {name: value for name, value in scores.as_dict().items() if isinstance(value, float)}
        numbers["loss"] = fsum(loss.total for loss in losses) / max(1, sum(loss.tokens for loss in losses))
        shown = zip((stored.example for stored in self.examples[:SHOWN_CAPTIONS]), captions, strict=False)
        rows = [ShownCaption(one.id, text, one.references[:SHOWN_REFERENCES]) for one, text in shown]
        return Validation(numbers, tuple(round(score, 3) for score in of_parts), rows)

    @torch.no_grad()
    def _captions_and_losses(self, model: Model, examples: Sequence[StoredExample]) -> Iterator[tuple[str, _Loss]]:
        """Without dropout, so no random number is drawn."""
        for batch in stored_batches(model, self.shards, examples, stage="xe"):
            with autocast(model.card.decode.precision, model.policy.device):
                encoded = model.policy.eval().encode(batch.inputs)
                losses = _losses(model.policy, encoded, batch)
            yield from zip(generate_captions(model, batch, encoded=encoded), losses, strict=True)


def _losses(policy: Policy, encoded: Encoded, batch: Batch) -> list[_Loss]:
    sentences, owners, _ = batch.references
    sums = torch.zeros(len(batch.ids), 2, dtype=torch.float64)
    for rows in torch.arange(len(owners), device=owners.device).split(
        max(1, _TOKENS_IN_PASS // sentences.tokens.shape[1])
    ):
        width = int(sentences.lengths[rows].max())
        some, counted = (
            Sentences(sentences.tokens[rows, :width], sentences.lengths[rows]),
            batch.loss_mask[rows, :width],
        )
        totals = -policy.log_probs(encoded, Completions(some, owners[rows])).where(counted, 0).sum(1)
        sums.index_add_(0, owners[rows].cpu(), torch.stack([totals, counted.sum(1)], 1).cpu().double())
    return [_Loss(total, int(tokens)) for total, tokens in sums.tolist()]
