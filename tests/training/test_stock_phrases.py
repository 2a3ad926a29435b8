"""The penalty on overused phrases, and the reward for words that a word prior sees."""

import math

import pytest
import torch

from group_worker import train_together
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.batch import Sentences
from reelcap.models.layers.word_prior import match_words
from reelcap.training.objectives.stock_phrases import PhraseShares, StockPenalty
from reelcap.training.tracking.events import StepEvent
from support import prepare, train_here

pytestmark = pytest.mark.usefixtures("process_group")
ALL = {"scst.stock_penalty": 2, "scst.grounding": 0.2, "scst.cross_entropy": 0.2, "xe.steps": 30, "model.dropout": 0}


def steps(events):
    return [
        {name: value for name, value in event.metrics.items() if name.startswith(("reward/", "loss/"))}
        for event in events
        if isinstance(event, StepEvent) and event.stage == "scst"
    ]


def test_a_pair_costs_the_share_by_which_samples_overuse_it():
    penalty = StockPenalty(PhraseShares(), "en")
    samples, references = ["A man talking", "a man talking", "a man sings", "dogs"], [["a man runs"], ["a man", "cats"]]
    assert not penalty(samples).any()
    for _ in range(150):
        penalty.observe(samples, references)
    # "a man" is in 3/4 of the samples, and free up to 1.5 times 2/3.
    assert penalty([*samples[1:], "man talking man talking man sings"]) == pytest.approx([0.45, 0.2, 0, 0.65], abs=1e-5)
    for _ in range(100):
        penalty.observe(["dogs"], references)
    assert not penalty.shares.samples


def test_rarer_words_count_for_more_and_a_repeat_counts_against():
    likeness = torch.tensor([[9.0, 0, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 2, 0, 5]]) + 3
    sentences = Sentences.pad([[4, 5, 7, 3], [4, 5, 7, 7, 4, 3], [4, 3]])
    second, fourth = math.log(2), math.log(4)
    expected = (second * 1 + fourth * 4) / math.sqrt(second**2 + fourth**2 + 9)
    repeated = (second * 1 + fourth * 4 - fourth * 2) / math.sqrt(second**2 + 2 * fourth**2 + 9)
    assert match_words(likeness, torch.tensor([1, 1, 1]), sentences).tolist() == pytest.approx([expected, repeated, 0])


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["others", "greedy"])
def test_two_workers_and_a_resume_get_the_rewards_of_one_process(siglip_shards, siglip, tmp_path, baseline):
    """Two workers draw the samples that one draws in two passes."""
    overrides = ALL | {"model.text_encoder": siglip, "scst.baseline": baseline, "scst.steps": 6}
    in_passes = overrides | {"deepspeed.accumulate": 2}
    runs = [prepare(siglip_shards, tmp_path / name, overrides, "pooled-tiny") for name in ("whole", "cut", "one")]
    for run in runs:  # as if the samples had been overusing these
        state = run.train_state()
        state.phrases.samples = {f"a {word}": 1.0 for word in ("red", "blue", "green", "yellow", "small", "large")}
        run.checkpoints.commit(state)
    stops = [("whole", None), ("cut", 33), ("cut", None)]
    train_together(2, [(tmp_path / name, siglip_shards, "pooled-tiny", overrides, stop) for name, stop in stops])
    whole, resumed = (steps(run.journal.until(99)) for run in runs[:2])
    assert runs[0].train_state().phrases == runs[1].train_state().phrases
    assert resumed == whole and whole[-1]["reward/stock_penalty"] < 0 and whole[-1]["reward/grounding"]
    alone = steps(train_here(siglip_shards, tmp_path / "one", in_passes, recipe="pooled-tiny"))
    for name in ("reward/grounding", "reward/stock_penalty", "loss/references"):
        assert alone[0][name] == pytest.approx(whole[0][name], abs=1e-3)
    assert runs[2].train_state().phrases.references == pytest.approx(runs[0].train_state().phrases.references)


def test_a_model_without_a_word_prior_trains_without_its_reward(feature_shards, tmp_path):
    last = steps(train_here(feature_shards, tmp_path, ALL, recipe="pooled-tiny"))[-1]
    assert "reward/grounding" not in last and last["loss/references"] > 0


def test_beside_smoothed_cider_grounding_has_the_references_share(siglip_shards, siglip, tmp_path):
    (count,) = set(map(len, ShardFolder(siglip_shards).captions("train", "en").values()))
    overrides, found = ALL | {"model.text_encoder": siglip, "scst.steps": 1}, {}
    for reward in ("cider", "smoothed_cider"):
        events = train_here(siglip_shards, tmp_path / reward, overrides | {"scst.reward": reward}, recipe="pooled-tiny")
        found[reward] = steps(events)[0]["reward/grounding"]
    assert found["smoothed_cider"] / found["cider"] == pytest.approx(count / (count + 2), abs=1e-4)
