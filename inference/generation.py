"""Turning a batch into text: by beam search, or by minimum-risk decoding; with one model or an ensemble."""

from math import exp
from typing import NamedTuple

import torch

from reelcap.base.errors import ReelcapError
from reelcap.eval.metrics.grammar import is_broken
from reelcap.eval.metrics.minimum_risk import choose
from reelcap.eval.text.tokenize import tokenize
from reelcap.inference.description import Candidate
from reelcap.inference.model_folder import Model
from reelcap.models.batch import Batch, Completions, Sentences
from reelcap.models.card import ModelCard
from reelcap.models.decoding.beam import DecodeConfig, Hypothesis
from reelcap.models.decoding.sampling import stratified
from reelcap.models.ensemble import Ensemble
from reelcap.models.policy import Encoded, Policy
from reelcap.models.precision import autocast

_SAMPLED_ROWS = 512  # at once


class Generated(NamedTuple):
    caption: str
    confidence: float  # the geometric mean of its tokens' probabilities
    truncated: bool  # it reached the limit on tokens
    best: list[Candidate] | None = None


class _Pool(NamedTuple):
    """What one model offers for one example in minimum-risk decoding."""

    samples: list[str]
    complete: list[str]  # the sentences of its beam, and the samples, that have ended
    tokens: dict[str, list[int]]  # of each


class _Choice(NamedTuple):
    text: str
    member: int  # of the ensemble, that wrote it
    tokens: list[int]


@torch.no_grad()
def generate_captions(
    model: Model, batch: Batch, decode: DecodeConfig | None = None, encoded: Encoded = None
) -> list[str]:
    """Write one caption for each example. A model without an ensemble may be given the batch `encoded` already."""
    decode = decode or model.card.decode
    with autocast(decode.precision, model.policy.device):
        if decode.samples:
            each = _encode_apart(model, batch) if encoded is None else [encoded]
            return [choice.text for choice in _minimum_risk(model, batch, decode, each)]
        policy = _joint_policy(model)
        encoded = policy.encode(batch.inputs) if encoded is None else encoded
        found = _search(policy, encoded, batch, decode, model.card)
        return [model.processor.decode(best.tokens) for (best,) in found]


@torch.no_grad()
def generate(model: Model, batch: Batch, decode: DecodeConfig, best: int | None = None) -> list[Generated]:
    """Write the same captions, with what the model thought of them. `best` lists up to so many of beam search."""
    processor = model.processor
    with autocast(decode.precision, model.policy.device):
        if decode.samples and not best:
            return _scored_choices(model, batch, decode)
        policy = _joint_policy(model)
        encoded = policy.encode(batch.inputs)
        found = _search(policy, encoded, batch, decode, model.card, best or 1)
        listed = _candidates(model, policy, encoded, found) if best else [None] * len(found)
    return [
        Generated(
            caption=processor.decode(first.tokens),
            confidence=exp(first.score * len(first.tokens) ** (decode.length_penalty - 1)),
            truncated=not processor.has_ended(first.tokens),
            best=own,
        )
        for (first, *_), own in zip(found, listed, strict=True)
    ]


def _candidates(model: Model, policy: Policy, encoded: Encoded, found: list[list[Hypothesis]]) -> list[list[Candidate]]:
    rows = [(example, hypothesis) for example, hypotheses in enumerate(found) for hypothesis in hypotheses]
    log_probs = _log_probs(policy, encoded, [(example, hypothesis.tokens) for example, hypothesis in rows])
    listed: list[list[Candidate]] = [[] for _ in found]
    for (example, hypothesis), probabilities in zip(rows, log_probs.exp().tolist(), strict=True):
        tokens = list(zip(map(model.processor.piece, hypothesis.tokens), probabilities, strict=False))
        listed[example].append(Candidate(model.processor.decode(hypothesis.tokens), hypothesis.score, tokens))
    return listed


def _scored_choices(model: Model, batch: Batch, decode: DecodeConfig) -> list[Generated]:
    """Each choice of minimum-risk decoding is scored by the model that wrote it."""
    each, scored = _encode_apart(model, batch), {}
    choices = _minimum_risk(model, batch, decode, each)
    for number, (member, encoded) in enumerate(zip((model, *model.others), each, strict=True)):
        rows = [(example, choice.tokens) for example, choice in enumerate(choices) if choice.member == number]
        totals = _log_probs(member.policy, encoded, rows).sum(1).tolist() if rows else []
        for (example, tokens), total in zip(rows, totals, strict=True):
            ended = member.processor.has_ended(tokens)
            scored[example] = Generated(choices[example].text, exp(total / len(tokens)), truncated=not ended)
    return [scored[example] for example in range(len(choices))]


def _log_probs(policy: Policy, encoded: Encoded, rows: list[tuple[int, list[int]]]) -> torch.Tensor:
    """Score sentences, each given with the example that it answers."""
    examples, sentences = zip(*rows, strict=True)
    device = policy.device
    return policy.log_probs(
        encoded, Completions(Sentences.pad(sentences, device), torch.tensor(examples, device=device))
    )


def _encode_apart(model: Model, batch: Batch) -> list[Encoded]:
    return [member.policy.eval().encode(batch.inputs) for member in (model, *model.others)]


def _joint_policy(model: Model) -> Policy:
    if not model.others:
        return model.policy.eval()
    if not all(model.processor.writes_like(other.processor) for other in model.others):
        raise ReelcapError(
            "the ensemble's models have different vocabularies, so they can share no beam: add --samples"
        )
    return Ensemble([member.policy.eval() for member in (model, *model.others)])


def _search(
    policy: Policy, encoded: Encoded, batch: Batch, decode: DecodeConfig, card: ModelCard, best: int = 1
) -> list[list[Hypothesis]]:
    """Beam search. An answer that is cut off is searched again if its prompt suggests a longer one."""
    examples, limits = torch.arange(len(batch.ids), device=batch.has_references.device), {}
    found = policy.beam_search(encoded, examples, decode, card.decode_tokens, best)
    for row, longest in enumerate(batch.longest_answers):
        if longest > card.decode_tokens and not policy.processor.has_ended(found[row][0].tokens):
            (found[row],) = policy.beam_search(encoded, examples[row : row + 1], decode, longest, best)
            limits[row] = longest

    def is_faulty(hypothesis: Hypothesis) -> bool:
        tokens = hypothesis.tokens
        return not policy.processor.has_ended(tokens) or _is_broken(policy.processor.decode(tokens), card)

    for row, own in enumerate(found if decode.skip_broken else ()):
        if row not in batch.questions and _is_broken(policy.processor.decode(own[0].tokens), card):
            limit = limits.get(row, card.decode_tokens)
            if best < decode.beam:
                (own,) = policy.beam_search(encoded, examples[row : row + 1], decode, limit, decode.beam)
            found[row] = sorted(own, key=is_faulty)[:best]
    return found


def _is_broken(text: str, card: ModelCard) -> bool:
    return is_broken(text, tokenize(text, card.scored_as), card.scored_as)


def _minimum_risk(model: Model, batch: Batch, decode: DecodeConfig, encoded: list[Encoded]) -> list[_Choice]:
    """Each model of an ensemble encodes, and draws its samples, on its own, so their vocabularies may differ."""
    frequencies, chosen, members = model.frequencies, [], zip((model, *model.others), encoded, strict=True)
    for row, pools in enumerate(zip(*(_pools(member, batch, decode, own) for member, own in members), strict=True)):
        samples = [text for pool in pools for text in pool.samples]
        complete = [text for pool in pools for text in pool.complete]
        skips = decode.skip_broken and row not in batch.questions
        sound = [text for text in dict.fromkeys(complete) if skips and not _is_broken(text, model.card)]
        text = choose(
            samples, sound or complete or samples, frequencies, model.card.scored_as, decode.unfamiliar_penalty
        )
        member = next(at for at, pool in enumerate(pools) if text in (pool.complete if complete else pool.samples))
        chosen.append(_Choice(text, member, pools[member].tokens[text]))
    return chosen


def _pools(model: Model, batch: Batch, decode: DecodeConfig, encoded: Encoded) -> list[_Pool]:
    policy, processor, count = model.policy.eval(), model.processor, decode.samples
    max_tokens = model.card.decode_tokens
    beams, drawn = _search(policy, encoded, batch, decode, model.card, decode.beam), list[list[int]]()
    sampler = stratified(count, decode.temperature, max_tokens, policy.device)
    for examples in torch.arange(len(beams), device=policy.device).split(max(1, _SAMPLED_ROWS // count)):
        drawn += policy.generate(encoded, examples.repeat_interleave(count), max_tokens, sampler).sentences.lists()
    pools = []
    for number, beam in enumerate(beams):
        samples = drawn[number * count : (number + 1) * count]
        texts = list(map(processor.decode, samples))
        written = list(zip(texts, samples, strict=True))
        searched = [(processor.decode(one.tokens), one.tokens) for one in beam]
        ended = [(text, tokens) for text, tokens in (*searched, *written) if processor.has_ended(tokens)]
        pools.append(_Pool(texts, [text for text, _ in ended], dict(written) | dict(reversed(ended))))
    return pools
