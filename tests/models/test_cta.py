from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from reelcap.models.batch import Sentences
from reelcap.models.layers.common import Cell, SplitGRU
from reelcap.models.papers.cross_attention import CrossAttention
from support import random_visuals, tiny_model

WORDS = torch.tensor([[1, 0], [-0.6, 0.8]])
CLIPS = torch.tensor([[[1, 0], [0, 1], [0.6, 0.8]], [[-1, 0], [0, 1], [0.8, -0.6]]])
KNOWN = {
    ("text_to_frame", "lse"): [1.016170, 1.041390],
    ("text_to_frame", "mean"): [0.880838, 0.898394],
    ("frame_to_text", "lse"): [1.140040, 0.973295],
    ("frame_to_text", "mean"): [0.905772, 0.725343],
    ("both", "mean"): [(0.880838 + 0.905772) / 2, (0.898394 + 0.725343) / 2],
}


@pytest.mark.parametrize("padding", [0, 2])
@pytest.mark.parametrize(("direction", "pooling"), KNOWN)
def test_cross_attention_gives_the_known_values(direction, pooling, padding):
    clips, words = (F.pad(items, (0, 0, 0, padding)) for items in (CLIPS, WORDS[None]))
    scores = CrossAttention(direction, pooling, slope=0.1).score(clips, words)
    assert scores.tolist() == pytest.approx(KNOWN[direction, pooling], abs=2e-6)


def test_the_prior_over_frames_follows_their_relevance():
    frames, cosines = CLIPS[0], (CLIPS[0] @ WORDS.T).relu()
    relevance = F.cosine_similarity(frames, (4 * F.normalize(cosines, dim=0)).softmax(1) @ WORDS)
    prior = CrossAttention("both", "lse", slope=0).frame_prior(F.pad(frames, (0, 0, 0, 1)), WORDS)
    torch.testing.assert_close(prior.exp(), F.pad((5 * relevance).softmax(0), (0, 1)))


@pytest.mark.parametrize("identities", [[0, 1, 2, 3, 4], [0, 0, 1, 1, -1], [7, 7, 7, 7, 7]])
def test_the_triplet_loss_and_its_gradient_equal_a_search_of_all_pairs(identities):
    torch.manual_seed(0)
    frames, words = (F.normalize(torch.randn(5, count, 4), dim=2).requires_grad_() for count in (3, 2))
    cross, expected = CrossAttention("both", "lse", slope=0), []
    for row, own in enumerate(identities):
        matched, loss = cross.score(frames[row], words[row]), 0 * (frames.sum() + words.sum())
        if others := [other for other, identity in enumerate(identities) if identity not in (own, -1)]:
            loss = loss + (0.2 - matched + max(cross.score(frames[other], words[row]) for other in others)).relu()
            loss = loss + (0.2 - matched + max(cross.score(frames[row], words[other]) for other in others)).relu()
        expected.append(loss)
    losses = cross.triplet_loss(frames, words, torch.tensor(identities), margin=0.2), torch.stack(expected)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), (frames, words)) for loss in losses))
    assert losses[0].any() == (len(set(identities)) > 1)


def test_the_gru_equals_pytorchs():
    split, stock = SplitGRU(3, 4, 5), nn.GRUCell(7, 5)
    stock.weight_ih.data = torch.cat([split.ahead.weight, split.step_input.weight], 1)
    stock.weight_hh, stock.bias_hh, stock.bias_ih = split.recurrent.weight, split.recurrent.bias, split.ahead.bias
    word, context, hidden = torch.randn(2, 12).split([3, 4, 5], 1)
    stepped = split(split.ahead(word), context, Cell(hidden, hidden))
    torch.testing.assert_close(stepped.hidden, stock(torch.cat([word, context], 1), hidden))


@pytest.mark.parametrize(
    ("frames", "sees_order", "sees_pictures"),
    [("attention", True, True), ("mean", False, True), ("none", False, False)],
)
def test_what_each_baseline_can_see(frames, sees_order, sees_pictures):
    model, visuals = tiny_model("cta", frames=frames), random_visuals([4])

    def score(features):
        memory = model.encode(replace(visuals, streams={"features": features}))
        return model.score(memory, model.start(memory, torch.tensor([0])), Sentences.pad([[4, 5, 3]]))

    features = visuals.streams["features"]
    assert torch.allclose(score(features.flip(1)), score(features), atol=1e-5) != sees_order
    assert torch.allclose(score(-features), score(features), atol=1e-5) != sees_pictures


@pytest.mark.parametrize("identities", [[0, 1, 2, 3, 4], [0, 0, 1, 1, -1], [7, 7, 7, 7, 7]])
def test_the_soft_triplet_loss_tends_to_the_papers(identities):
    torch.manual_seed(0)
    frames, words = (F.normalize(torch.randn(5, count, 4), dim=2).double().requires_grad_() for count in (3, 2))
    cross, identities = CrossAttention("both", "lse", slope=0), torch.tensor(identities)
    hard, soft, softer = (cross.triplet_loss(frames, words, identities, 0.2, softness) for softness in (0, 1e-6, 0.1))
    torch.testing.assert_close(soft, hard)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), (frames, words)) for loss in (soft, hard)))
    assert (softer > hard).all() == hard.any()
