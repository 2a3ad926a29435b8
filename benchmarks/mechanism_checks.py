"""Measurements of one mechanism of a paper's model. Each takes a captioner in evaluation mode, and what it reads."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import torch

from reelcap.models.batch import Sentences

TRUE_EVIDENCE = 2.0  # in logits, for or against a tag
PLANTED_AT = 1  # the second word


def retrieval(cta, visuals):
    """The share of the sentences whose own picture scores highest among the batch's."""
    memory = cta.encode(visuals)
    scores = cta.cross.score(memory["unit_frames"][None], memory["unit_words"][:, None])
    return (scores.argmax(1) == torch.arange(len(scores))).float().mean().item()


def attention_on_own_frames(cta, visuals, translations, others=3):
    """Shuffle the frames of so many other clips among each clip's, and return the share of attention on its own."""
    features = torch.cat([visuals.streams["features"].roll(shift, 0) for shift in range(1 + others)], 1)
    order = torch.rand(features.shape[:2], generator=torch.Generator().manual_seed(0)).argsort(1)
    mixed = features.take_along_dim(order[:, :, None], 1)
    memory = cta.encode(replace(visuals, streams={"features": mixed}, mask=torch.ones_like(order, dtype=torch.bool)))
    weights = cta.attention_by_token(memory, cta.start(memory, torch.arange(len(mixed))), translations)
    return (weights * (order < visuals.mask.shape[1])[:, None]).sum(2)[translations.mask()].mean().item()


def mean_average_precision(logits, labels):
    """Over the tags that some clip has."""
    hits = labels.gather(0, logits.argsort(0, descending=True))
    precisions = hits.cumsum(0) / torch.arange(1, len(hits) + 1)[:, None]
    return ((precisions * hits).sum(0) / hits.sum(0)).nanmean().item()


@contextmanager
def given_tags(xlsnet, labels):
    """Replace the detector's findings by `labels` [clips, tags]. At 0.5 a label says nothing."""
    logits = xlsnet.detector.usual_logits() + TRUE_EVIDENCE * (2 * labels - 1)
    with xlsnet.detector.register_forward_hook(lambda *_: logits):
        yield


def losses_after_a_wrong_word(dcrl, visuals, references, counted):
    """Plant a random word early in each reference. Returns the later words' mean loss: local, then the mixture's."""
    (sentences, clips, _), vocabulary, memory = references, dcrl.vocabulary, dcrl.encode(visuals)
    tokens, generator = sentences.tokens.clone(), torch.Generator().manual_seed(0)
    tokens[:, PLANTED_AT] = torch.randint(vocabulary.end + 1, vocabulary.size, (len(tokens),), generator=generator)
    planted, state = Sentences(tokens, sentences.lengths), dcrl.start(memory, clips)
    later = counted & (torch.arange(tokens.shape[1]) > PLANTED_AT)
    local, mixture = dcrl.cross_entropy(memory, state, planted)["local"].values, -dcrl.score(memory, state, planted)
    return local[later].mean().item(), mixture[later].mean().item()


def context_losses(dcrl, visuals, references, counted):
    """The context extractor's mean loss, and the same with later words hidden. If it copies, the second is higher."""
    (sentences, clips, _), memory = references, dcrl.encode(visuals)
    state, attend = dcrl.start(memory, clips), dcrl.word_weights

    def loss():
        return dcrl.cross_entropy(memory, state, sentences)["context"].values[counted].mean().item()

    def without_later_words(*arguments):
        earlier = attend(*arguments).tril()
        return earlier / earlier.sum(2, keepdim=True).clamp(min=1e-30)

    whole = loss()
    with patch.object(dcrl, "word_weights", without_later_words):
        return whole, loss()
