"""Stratified samples, ensembles, and the commands that use them."""

import json
import shutil

import pytest
import torch

import reelcap
from reelcap.datasets.examples import stored_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference import generation
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import stored_batches
from reelcap.models.batch import Completions, Sentences
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.decoding.sampling import stratified
from reelcap.models.ensemble import Ensemble
from support import CPU, BarePolicy, all_sentences, generate, random_visuals, tiny_model, train_here


@torch.no_grad()
def test_even_samples_follow_the_model_and_ignore_their_neighbours():
    model, every = tiny_model(words=2).eval(), all_sentences(2, 2)
    memory = model.encode(random_visuals([3, 2]))
    drawn = generate(model, memory, torch.arange(2).repeat_interleave(1000), 2, stratified(1000, 1.0, 2, CPU)).lists()[
        1000:
    ]
    chances = (
        model.score(memory, model.start(memory, torch.ones(7, dtype=torch.long)), Sentences.pad(every)).sum(1).exp()
    )
    assert [drawn.count(one) / 1000 for one in every] == pytest.approx(chances.tolist(), abs=0.03)
    assert generate(model, memory, torch.tensor([1] * 1000), 2, stratified(1000, 1.0, 2, CPU)).lists() == drawn


@torch.no_grad()
def test_an_ensemble_finds_the_best_sentence_under_the_mean_probabilities():
    members = [BarePolicy(name, words=2, seed=seed).eval() for seed, name in enumerate(["dcrl", "xlsnet", "vlm"])]
    visuals, every = random_visuals([3, 2]), Sentences.pad(all_sentences(2, 3))
    ensemble = Ensemble(members)
    for clip, (best,) in enumerate(
        ensemble.beam_search(ensemble.encode(visuals), torch.arange(2), DecodeConfig(beam=16, length_penalty=1), 3)
    ):
        memories, clips = [member.encode(visuals) for member in members], torch.full_like(every.lengths, clip)
        each = [one.log_probs(own, Completions(every, clips)) for one, own in zip(members, memories, strict=True)]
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


@pytest.mark.parametrize("samples", [0, 16])
def test_a_broken_caption_gives_way_to_the_next_best(model_folder, feature_shards, monkeypatch, samples):
    model, shards = Model.load(model_folder, CPU), ShardFolder(feature_shards)
    stored = stored_examples(shards, "val", model.card.task)
    (batch,) = stored_batches(model, shards, stored)
    plain, careful = (DecodeConfig(samples=samples, skip_broken=skip) for skip in (False, True))
    first = generation.generate_captions(model, batch, plain)
    monkeypatch.setattr(generation, "is_broken", lambda text, *_: text == first[0])
    written = generation.generate_captions(model, batch, careful)
    assert [new == old for new, old in zip(written, first, strict=True)] == [old != first[0] for old in first]
    assert [one.caption for one in generation.generate(model, batch, careful)] == written
    if not samples:
        assert written[0] == generation.generate(model, batch, plain, best=5)[0].best[1].caption
    monkeypatch.setattr(generation, "is_broken", lambda *_: True)
    assert generation.generate_captions(model, batch, careful) == first
