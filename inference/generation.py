"""Turning a batch into text: by beam search, or by minimum-risk decoding; with one model or an ensemble."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from reelcap.base.errors import ReelcapError
from reelcap.eval.metrics.minimum_risk import choose
from reelcap.inference.model_folder import Model
from reelcap.models.batch import Batch, Completions, Sentences
from reelcap.models.decoding.beam import DecodeConfig, Hypothesis
from reelcap.models.decoding.sampling import stratified
from reelcap.models.ensemble import Ensemble
from reelcap.models.policy import Encoded, Policy
from reelcap.models.precision import autocast

_SAMPLED_ROWS = 512  # at once


@dataclass(frozen=True)
class Candidate:
    """One of a clip's best captions. `tokens` gives each token's probability after those before it."""

    caption: str
    score: float  # what beam search ranks by
    tokens: list[tuple[str, float]]


class _Pool(NamedTuple):
    """What one model offers for one example in minimum-risk decoding."""

    samples: list[str]
    complete: list[str]  # the sentences of its beam, and the samples, that have ended


@torch.no_grad()
def generate_captions(
    model: Model, batch: Batch, decode: DecodeConfig | None = None, encoded: Encoded = None
) -> list[str]:
    """Write one caption for each example. A model without an ensemble may be given the batch `encoded` already."""
    decode = decode or model.card.decode
    with autocast(decode.precision, model.policy.device):
        if decode.samples:
            return _minimum_risk(model, batch, decode, encoded)
        policy = _joint_policy(model)
        encoded = policy.encode(batch.inputs) if encoded is None else encoded
        found = _search(policy, encoded, batch, decode, model.card.decode_tokens)
        return [model.processor.decode(best.tokens) for (best,) in found]


@torch.no_grad()
def candidates(model: Model, batch: Batch, decode: DecodeConfig, best: int) -> list[list[Candidate]]:
    """List up to `best` sentences of beam search for each example, best first."""
    processor, policy, device = model.processor, _joint_policy(model), model.policy.device
    with autocast(decode.precision, device):
        encoded = policy.encode(batch.inputs)
        found = _search(policy, encoded, batch, decode, model.card.decode_tokens, best)
        rows = [(example, hypothesis) for example, hypotheses in enumerate(found) for hypothesis in hypotheses]
        sentences = Sentences.pad([hypothesis.tokens for _, hypothesis in rows], device)
        examples = torch.tensor([example for example, _ in rows], device=device)
        log_probs = policy.log_probs(encoded, Completions(sentences, examples))
    listed: list[list[Candidate]] = [[] for _ in found]
    for (example, hypothesis), probabilities in zip(rows, log_probs.exp().tolist(), strict=True):
        tokens = list(zip(map(processor.piece, hypothesis.tokens), probabilities, strict=False))
        listed[example].append(Candidate(processor.decode(hypothesis.tokens), hypothesis.score, tokens))
    return listed


def _joint_policy(model: Model) -> Policy:
    if not model.others:
        return model.policy.eval()
    if not all(model.processor.writes_like(other.processor) for other in model.others):
        raise ReelcapError(
            "the ensemble's models have different vocabularies, so they can share no beam: add --samples"
        )
    return Ensemble([member.policy.eval() for member in (model, *model.others)])


def _search(
    policy: Policy, encoded: Encoded, batch: Batch, decode: DecodeConfig, max_tokens: int, best: int = 1
) -> list[list[Hypothesis]]:
    """Beam search. An answer that is cut off is searched again if its prompt suggests a longer one."""
    examples = torch.arange(len(batch.ids), device=batch.has_references.device)
    found = policy.beam_search(encoded, examples, decode, max_tokens, best)
    for row, longest in enumerate(batch.longest_answers):
        if longest > max_tokens and not policy.processor.has_ended(found[row][0].tokens):
            (found[row],) = policy.beam_search(encoded, examples[row : row + 1], decode, longest, best)
    return found


def _minimum_risk(model: Model, batch: Batch, decode: DecodeConfig, encoded: Encoded) -> list[str]:
    """Each model of an ensemble draws its own samples, so their vocabularies may differ."""
    frequencies, chosen = model.frequencies, []
    for pools in zip(*(_pools(one, batch, decode, encoded) for one in (model, *model.others)), strict=True):
        samples = [text for pool in pools for text in pool.samples]
        complete = [text for pool in pools for text in pool.complete]
        chosen.append(choose(samples, complete or samples, frequencies, model.card.scored_as))
    return chosen


def _pools(model: Model, batch: Batch, decode: DecodeConfig, encoded: Encoded) -> list[_Pool]:
    policy, processor, count, max_tokens = (
        model.policy.eval(),
        model.processor,
        decode.samples,
        model.card.decode_tokens,
    )
    encoded = policy.encode(batch.inputs) if encoded is None else encoded
    beams, drawn = _search(policy, encoded, batch, decode, max_tokens, decode.beam), list[list[int]]()
    sampler = stratified(count, decode.temperature, max_tokens, policy.device)
    for examples in torch.arange(len(beams), device=policy.device).split(max(1, _SAMPLED_ROWS // count)):
        drawn += policy.generate(encoded, examples.repeat_interleave(count), max_tokens, sampler).sentences.lists()
    pools = []
    for number, beam in enumerate(beams):
        samples = drawn[number * count : (number + 1) * count]
        texts = list(map(processor.decode, samples))
        complete = [processor.decode(one.tokens) for one in beam if processor.has_ended(one.tokens)]
        complete += [text for text, tokens in zip(texts, samples, strict=True) if processor.has_ended(tokens)]
        pools.append(_Pool(texts, complete))
    return pools
