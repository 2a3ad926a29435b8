"""Scoring the validation split across workers."""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import fsum
from typing import NamedTuple

import torch
from torch import distributed

from reelcap.datasets.examples import StoredExample, validation_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.sampler import share
from reelcap.eval.scores import READABLE_CIDER, score_in_blocks
from reelcap.inference.generation import generate_captions
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import stored_batches
from reelcap.models.batch import Batch, Completions, Sentences
from reelcap.models.policy import Encoded, Policy
from reelcap.models.precision import autocast
from reelcap.training.engine.sharding import wait_for_others
from reelcap.training.judges.validation import judge_each, mean_scores
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import ShownCaption

SHOWN_CAPTIONS, SHOWN_REFERENCES = 16, 5
_TOKENS_IN_PASS = 2048  # each has a logit for every word of the vocabulary
_JUDGED_AT_ONCE = 256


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
    def __init__(self, run: Run, shards: ShardFolder) -> None:
        self.run, self.shards, self.examples = run, shards, validation_examples(shards, run.card.task)

    def __call__(self, model: Model) -> Validation:
        """Every worker must call this. The first scores all the predictions at once; the others get nothing."""
        if len(self.examples) < 2:  # CIDEr is zero on one clip, whatever the caption
            return NOT_VALIDATED
        rank, world = distributed.get_rank(), distributed.get_world_size()
        places = share(len(self.examples), rank, world)
        own = self.examples[places.start : places.stop]
        parts: list[list[tuple[str, _Loss, dict[str, float]]]] = [[] for _ in range(world)]
        written = list(self._captions_and_losses(model, own))
        judged = self._judge(own, [caption for caption, _ in written], model.policy.device)
        found = [(*one, scores) for one, scores in zip(written, judged, strict=True)]
        wait_for_others()
        distributed.all_gather_object(parts, found)
        if rank:
            return NOT_VALIDATED
        captions, losses, judgements = zip(*chain.from_iterable(parts), strict=True)
        task, readable = self.run.card.task, self.run.recipe.keep_by == READABLE_CIDER
        readable = readable and not any(model.processor.is_question(one.example.prompt) for one in self.examples)
        numbers, of_parts = score_in_blocks(captions, self.examples.references, task.lang, task.translates, readable)
        numbers |= mean_scores(judgements)
        numbers["loss"] = fsum(loss.total for loss in losses) / max(1, sum(loss.tokens for loss in losses))
        shown = zip((stored.example for stored in self.examples[:SHOWN_CAPTIONS]), captions, strict=False)
        rows = [ShownCaption(one.id, text, one.references[:SHOWN_REFERENCES]) for one, text in shown]
        return Validation(numbers, tuple(round(score, 3) for score in of_parts), rows)

    def _judge(
        self, examples: Sequence[StoredExample], captions: Sequence[str], device: torch.device
    ) -> Iterator[dict[str, float]]:
        """The judges are loaded for one validation, so they hold no memory in training."""
        if not (names := self.run.recipe.judged_scores):
            yield from ({} for _ in captions)
            return
        judges = self.run.judges(names, device)
        for at in range(0, len(captions), _JUDGED_AT_ONCE):
            own = slice(at, at + _JUDGED_AT_ONCE)
            yield from judge_each(judges, names, [one.example for one in examples[own]], captions[own])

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
