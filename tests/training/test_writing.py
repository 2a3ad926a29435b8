"""Ensembles, and minimum-risk selection."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from pycocoevalcap.cider.cider_scorer import CiderScorer

import reelcap
from reelcap.eval.metrics.frequencies import Frequencies
from reelcap.eval.metrics.minimum_risk import choose, expected_ciders
from reelcap.models.captioner.base import Sentences
from reelcap.models.decoding.beam import DecodeConfig, beam_search
from reelcap.models.decoding.ensemble import Ensemble
from reelcap.models.decoding.sampling import sample_evenly
from support import all_sentences, random_visuals, tiny_model, train_here


def sentences(rng, count):
    return [" ".join(rng.choice(["dog", "cat", "runs", "sits", "red", "x"], rng.integers(1, 8))) for _ in range(count)]


def slow_cider(candidate, references, corpus):
    """pycocoevalcap's, with the document frequencies of `corpus`, which it takes from its own references."""
    scorer = CiderScorer()
    for own in corpus:
        scorer += ("x", own)
    scorer.compute_doc_freq()
    scorer.ctest[0], scorer.crefs[0] = (own := CiderScorer(candidate, references)).ctest[0], own.crefs[0]
    return scorer.compute_cider()[0]


@pytest.mark.parametrize("seed", range(4))
def test_expected_ciders_are_pycocoevalcaps_against_the_other_samples(seed):
    rng = np.random.default_rng(seed)
    corpus, samples = [sentences(rng, 3) for _ in range(12)], sentences(rng, 8) * 2
    candidates, expected = [*samples[:4], *sentences(rng, 3), "an unseen dog runs"], []
    for candidate in candidates:
        others = list((Counter(samples) - Counter([candidate])).elements())
        expected.append(slow_cider(candidate, others, corpus))
    assert expected_ciders(samples, candidates, Frequencies.count(corpus, "en"), "en") == pytest.approx(expected)


def test_a_broken_sentence_is_not_chosen_though_it_scores_best():
    frequencies = Frequencies.count([["a cat"], ["a bird"]], "en")
    samples = [f"a dog plays with a {thing}" for thing in ("ball", "stick", "rope", "toy")]
    candidates = ["a dog plays with a", "a cat sleeps", *samples]
    assert expected_ciders(samples, candidates, frequencies, "en").argmax() == 0
    assert choose(samples, candidates, frequencies, "en") == samples[0]


@torch.no_grad()
def test_even_samples_follow_the_model_and_ignore_their_neighbours():
    model, every = tiny_model(words=2).eval(), all_sentences(2, 2)
    memory = model.encode(random_visuals([3, 2]))
    drawn = sample_evenly(model, memory, torch.arange(2), 1000, 1.0, 2).lists()[1000:]
    chances = (
        model.score(memory, model.start(memory, torch.ones(7, dtype=torch.long)), Sentences.pad(every)).sum(1).exp()
    )
    assert [drawn.count(one) / 1000 for one in every] == pytest.approx(chances.tolist(), abs=0.03)
    assert sample_evenly(model, memory, torch.tensor([1]), 1000, 1.0, 2).lists() == drawn


@torch.no_grad()
def test_an_ensemble_finds_the_best_sentence_under_the_mean_probabilities():
    members = [tiny_model(name, words=2, seed=seed).eval() for seed, name in enumerate(["dcrl", "xlsnet", "vlm"])]
    visuals, every = random_visuals([3, 2]), Sentences.pad(all_sentences(2, 3))
    ensemble = Ensemble(members)
    for clip, (best,) in enumerate(
        beam_search(ensemble, ensemble.encode(visuals), DecodeConfig(beam=16, length_penalty=1), 3)
    ):
        memories, clips = [member.encode(visuals) for member in members], torch.full_like(every.lengths, clip)
        each = [one.score(own, one.start(own, clips), every) for one, own in zip(members, memories, strict=True)]
        totals = torch.stack(each).exp().mean(0).log().sum(1) / every.lengths
        assert best.tokens == every.lists()[totals.argmax()] and best.score == pytest.approx(
            totals.max().item(), abs=1e-5
        )


def test_the_commands_take_samples_and_ensembles(model_folder, feature_shards, frame_shards, clips, tmp_path):
    def written(**options):
        return reelcap.evaluate(model_folder, data=feature_shards, split="train", meteor=False, **options).captions

    other, odd = tmp_path / "other/model", tmp_path / "odd/model"
    train_here(
        feature_shards,
        other.parent,
        {"scst.steps": 0, "data.tokenizer": "word", "decode.samples": 4},
        recipe="nic-tiny",
    )
    train_here(frame_shards, odd.parent, {"scst.steps": 0})
    alone, chosen = written(), written(samples=16, ensemble=other)
    assert written(ensemble=[model_folder]) == alone != chosen != written(samples=16)
    with pytest.raises(reelcap.ReelcapError, match="takes no --samples"):
        reelcap.CaptionModel(model_folder, samples=4).candidates(clips / "synthetic-val-0000.mp4", 2)
    some = list(chosen)[3:6]
    raw = reelcap.caption(model_folder, [clips / f"{clip}.mp4" for clip in some], samples=16, ensemble=other)
    assert raw == [chosen[clip] for clip in some]
    assert json.loads((other / "config.json").read_text())["decode"]["samples"] == 4
    for message, options in {
        "add --samples": {"ensemble": other},
        "cannot join": {"ensemble": odd},
        "between": {"samples": -1},
    }.items():
        with pytest.raises(reelcap.ReelcapError, match=message):
            written(**options)
    bare = shutil.copytree(model_folder, tmp_path / "bare", ignore=shutil.ignore_patterns("frequencies.json"))
    with pytest.raises(reelcap.ReelcapError, match=r"no frequencies\.json"):
        reelcap.evaluate(bare, data=feature_shards, samples=4)
