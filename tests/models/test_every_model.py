"""What must hold for every registered model."""

import pytest
import torch

from reelcap.models.batch import Sentences
from reelcap.models.layers.words import pick
from reelcap.models.weights import load_weights, tensor_bytes
from support import CAPTIONERS, generate, one_clip, random_visuals, tiny_model

ABLATIONS = [
    ("dcrl", {"self_learning": False}),
    ("dcrl", {"self_learning": False, "context": False}),
    ("xlsnet", {"semantics": "none", "layer_norm": False}),
    ("xlsnet", {"detector_folds": 2, "tag_lift": True}),
    ("cta", {"frames": "none"}),
    ("cta", {"gate": True, "match_embeddings": True, "triplet_softness": 0.05}),
    ("cta", {"frames": "mean", "decoder": "gru"}),
    ("cta", {"cross_attention": False}),
    ("pooled", {"text_encoder": "siglip"}),
    ("vlm", {"language": "gpt2"}),
    ("vlm", {"shortcuts": True}),
    ("vlm", {"language": "llama", "shortcuts": True, "layers": 2}),
    ("vlm", {"language": "gpt2", "frames": "none"}),
]
pytestmark = pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in CAPTIONERS] + ABLATIONS, ids=str)
SENTENCES = [[4, 5, 3], [6, 7, 8, 9, 10, 3], [3], [11, 4, 4, 12], [5, 3]]
CLIPS = torch.tensor([0, 0, 1, 2, 2])


def start(model, visuals, clips=CLIPS):
    memory = model.encode(visuals)
    return memory, model.start(memory, clips)


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_stepping_gives_the_scores_and_gradients_of_whole_sentences(name, settings, dropout):
    model, sentences = tiny_model(name, dropout=dropout, **settings), Sentences.pad(SENTENCES)
    memory, state = start(model, random_visuals([4, 2, 1]))
    whole = model.score(memory, state, sentences)
    previous, stepped = torch.full_like(CLIPS, model.vocabulary.start), []
    for tokens in sentences.tokens.T:
        log_probs, state = model.step(memory, state, previous)
        torch.testing.assert_close(log_probs.exp().sum(1), torch.ones(len(CLIPS)))
        assert not log_probs[:, list(model.vocabulary.banned)].exp().any()
        stepped.append(pick(log_probs, tokens))
        previous = tokens
    stepped = torch.stack(stepped, 1) * sentences.mask()
    torch.testing.assert_close(whole, stepped, atol=2e-5, rtol=1e-5)
    gradients = [
        torch.autograd.grad(scores.sum(), list(model.parameters()), retain_graph=True, materialize_grads=True)
        for scores in (whole, stepped)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_padding_and_neighbours_change_nothing(name, settings):
    model, visuals = tiny_model(name, **settings), random_visuals([4, 2, 1])
    together = model.cross_entropy(*start(model, visuals), Sentences.pad(SENTENCES))
    for row, (clip, sentence) in enumerate(zip(CLIPS, SENTENCES, strict=True)):
        alone = model.cross_entropy(*start(model, one_clip(visuals, clip), CLIPS[:1]), Sentences.pad([sentence]))
        for part, loss in together.items():
            if part == "triplet":  # it compares a clip with its neighbours
                continue
            torch.testing.assert_close(loss.values[row, : len(sentence)], alone[part].values[0])
            assert not loss.values[row, len(sentence) :].any()


@pytest.mark.slow
def test_it_overfits_a_tiny_batch(name, settings):
    model, visuals, clips = tiny_model(name, **settings), random_visuals([3, 3, 2]), torch.arange(3)
    wanted = [[4, 5, 6, 3], [4, 7, 3], [8, 8, 9, 10, 3]]
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(80):
        losses = model.cross_entropy(*start(model, visuals, clips), Sentences.pad(wanted))
        optimizer.zero_grad()
        sum(loss.weight * loss.values.sum() for loss in losses.values()).backward()
        optimizer.step()
    assert all(weight.grad is not None for weight in model.parameters())
    assert generate(model, model.encode(visuals), clips, 8).lists() == wanted


def test_it_saves_and_loads(name, settings, tmp_path):
    models, visuals = [tiny_model(name, seed=seed, **settings) for seed in (0, 1)], random_visuals([4, 2, 1])
    (tmp_path / "weights").write_bytes(tensor_bytes(models[0].state_dict()))
    load_weights(models[1], tmp_path / "weights")
    assert torch.equal(*(model.score(*start(model, visuals), Sentences.pad(SENTENCES)) for model in models))
