import torch
from pycocoevalcap.cider.cider_scorer import CiderScorer, cook_refs, cook_test

from plain.decoding import sample


class TrainingScorer(CiderScorer):
    """pycocoevalcap's own scorer with document frequencies computed once, as self-critical code bases use it."""

    def __init__(self, references):
        super().__init__()
        self.references = references
        self.crefs = [cook_refs(sentences) for sentences in references.values()]
        self.compute_doc_freq()

    def score(self, ids, sentences):
        self.ctest = [cook_test(sentence) for sentence in sentences]
        self.crefs = [cook_refs(self.references[clip_id]) for clip_id in ids]
        # It takes the corpus size from this list's length, and scores only the entries that have a sentence.
        self.crefs += [[]] * (len(self.references) - len(ids))
        return self.compute_cider()


def cross_entropy(model, streams, batch):
    return model.cross_entropy(*_references(streams, batch))


def self_critical(model, streams, batch, reward, samples, max_tokens, **sampling):
    """`reward` takes clip ids and lists of tokens. A sample's baseline is the mean reward of its clip's others."""
    repeated = {name: stream.repeat_interleave(samples, 0) for name, stream in streams.items()}
    tokens, log_probs, mask = sample(model, repeated, max_tokens, **sampling)
    sentences = [row[:length] for row, length in zip(tokens.tolist(), mask.sum(1).tolist(), strict=True)]
    rewards = log_probs.new_tensor(reward([clip for clip in batch.ids for _ in range(samples)], sentences))
    rewards = rewards.view(-1, samples)
    advantages = rewards - (rewards.sum(1, keepdim=True) - rewards) / (samples - 1)
    policy = -(advantages.view(-1, 1) * log_probs * mask).sum() / mask.sum()
    return policy + model.auxiliary_losses(*_references(streams, batch))


def update(model, optimizer, loss, clip_norm):
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
    optimizer.step()
    return loss.item()


def _references(streams, batch):
    each = {name: stream[batch.references.examples] for name, stream in streams.items()}
    return each, batch.references.sentences.tokens, batch.references.sentences.mask(), batch.loss_mask
