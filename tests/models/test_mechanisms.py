"""Each paper's mechanism on a synthetic task where it must help, and the same check with the mechanism switched off."""

from dataclasses import replace
from itertools import combinations

import pytest
import torch
from torch.nn import functional as F

import mechanism_checks as checks
from reelcap.models.batch import Completions, Sentences
from reelcap.models.captioner.inputs import SourceSentences, Visuals
from reelcap.models.papers.tags import TagVocabulary
from reelcap.models.registry import model_class
from support import TINY_MODELS

pytestmark = pytest.mark.slow
THINGS, WIDTH, END = 8, 64, 3
VOCABULARY = TagVocabulary(4 + THINGS, 2, END, (0, 1, 2), 4 + THINGS, tag_tokens=tuple(range(4, 4 + THINGS)))
LOOKS = torch.randn(THINGS, WIDTH, generator=torch.Generator().manual_seed(0))


def new_model(name, **settings):
    torch.manual_seed(0)
    kind = model_class(name)
    return kind(
        kind.Config(name=name, **TINY_MODELS[name] | {"dropout": 0} | settings), VOCABULARY, {"features": WIDTH}
    )


def clips_of(things, noise=0.5):
    """Each of a clip's things is a frame, and a word of its caption and of its source sentence."""
    words = Sentences(F.pad(things + 4, (0, 1), value=END), torch.full((len(things),), things.shape[1] + 1))
    features, rows = (
        (LOOKS[things] + noise * torch.randn(*things.shape, WIDTH)) / (1 + noise),
        torch.arange(len(things)),
    )
    visuals = Visuals({"features": features}, things >= 0, SourceSentences(words, rows, rows), keys=rows)
    return visuals, Completions(words, rows)


def train(weights, losses, steps, rate=0.02):
    optimizer = torch.optim.Adam(weights, rate)
    for _ in range(steps):
        optimizer.zero_grad()
        sum(loss.weight * loss.values.mean() for loss in losses().values()).backward()
        optimizer.step()


def cross_entropy(model, visuals, references):
    memory = model.encode(visuals)
    return model.cross_entropy(memory, model.start(memory, references.examples), references.sentences)


@pytest.mark.parametrize("is_on", [True, False])
def test_cta_finds_a_sentences_picture_among_others_and_attends_to_it(is_on):
    model = new_model("cta", triplet_weight=float(is_on), triplet_softness=0.05, match_embeddings=True, gate=True)
    pairs = torch.tensor(list(combinations(range(THINGS), 2)))
    train(model.parameters(), lambda: cross_entropy(model, *clips_of(pairs)), 40)
    with torch.no_grad():
        assert (checks.retrieval(model.eval(), clips_of(pairs)[0]) > 0.8) == is_on
        visuals, references = clips_of(torch.arange(THINGS).view(4, 2))  # no two clips share a thing
        assert (checks.attention_on_own_frames(model, visuals, references.sentences) > 0.6) == is_on


def with_trained_detector(**settings):
    """So few and noisy clips that a detector can learn them by heart."""
    model = new_model("xlsnet", **{"semantics": "tags", "tags": THINGS, "detector_width": 32} | settings)
    things = torch.randint(THINGS, (2, 160, 1))
    (visuals, references), labels = clips_of(things[0], noise=6), F.one_hot(things[:, :, 0], THINGS).float()
    train(model.detector.parameters(), lambda: model.own_stage_losses("detector", visuals, {"tags": labels[0]}), 60)
    model.detector.requires_grad_(False)
    new_visuals, new_references = clips_of(things[1], noise=6)
    return model, (visuals, references, labels[0]), (replace(new_visuals, keys=None), new_references, labels[1])


@pytest.mark.parametrize("folds", [4, 1])
def test_only_cross_fitted_tags_are_no_better_in_training_than_on_new_clips(folds):
    model, *parts = with_trained_detector(detector_folds=folds)
    seen, new = (checks.mean_average_precision(model.eval().detector(one[0]), one[2]) for one in parts)
    assert new > 0.2  # chance is 0.15
    assert (seen < new + 0.05) == (folds > 1)


@pytest.mark.parametrize("is_on", [True, False])
def test_true_tags_improve_the_captions_only_with_the_lift(is_on):
    model, training, (visuals, references, labels) = with_trained_detector(detector_folds=4, tag_lift=is_on)
    train(model.parameters(), lambda: cross_entropy(model, *training[:2]), 15, rate=0.01)
    with torch.no_grad():
        own = cross_entropy(model.eval(), visuals, references)["words"].values[:, 0].mean()
        with checks.given_tags(model, labels):
            true = cross_entropy(model, visuals, references)["words"].values[:, 0].mean()
    assert (true < own - 0.5) == is_on


def chains():
    """Each word follows from the one before, and the clip shows the first."""
    visuals, _ = clips_of(first := torch.arange(THINGS).repeat(3)[:, None])
    return visuals, clips_of((first + torch.arange(5)) % THINGS)[1]


@pytest.mark.parametrize("is_on", [True, False])
def test_the_mixture_recovers_from_a_wrong_word_better_than_the_local_decoder(is_on):
    model = new_model("dcrl", self_learning=is_on, context=False, tie_embeddings=True)
    train(model.parameters(), lambda: cross_entropy(model, *chains()), 50)
    visuals, references = chains()
    with torch.no_grad():
        local, mixture = checks.losses_after_a_wrong_word(model.eval(), visuals, references, references[0].mask())
    assert (mixture < 0.8 * local) == is_on


@pytest.mark.parametrize("weight", [1, 0])
def test_the_context_extractors_loss_alone_teaches_words_without_copying_them(weight):
    model = new_model("dcrl", self_learning=False, rl_context_weight=weight, tie_embeddings=True)

    def losses():
        visuals, (sentences, clips, _) = chains()
        return model.auxiliary_losses(model.encode(visuals), clips, sentences)

    train(model.parameters(), losses, 50)
    visuals, references = chains()
    with torch.no_grad():
        _, without_later_words = checks.context_losses(model.eval(), visuals, references, references[0].mask())
    assert (without_later_words < 1) == bool(weight)  # chance is 2.2
