"""Which model a run keeps."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from reelcap.models.card import ModelCard, ValidationResult
from reelcap.training.run import selection
from reelcap.training.run.validation import Validator
from support import train_here


@pytest.mark.parametrize(
    ("enough_clips", "cider", "loss", "kept_step"),
    [(5, 30, 1, 0), (5, 50, 3, 1), (20, 30, 1, 1), (20, 30, 3, 0), (20, 50, 3, 0)],
)
def test_the_loss_counts_only_where_clips_are_too_few_for_cider(
    feature_shards, process_group, tmp_path, monkeypatch, enough_clips, cider, loss, kept_step
):
    """The shards have five validation clips."""
    scores = iter([{"cider": 40, "loss": 2}, {"cider": cider, "loss": loss}])
    monkeypatch.setattr(Validator, "__call__", lambda *_: (next(scores), (), []))
    monkeypatch.setattr(selection, "FEW_SCORED_CLIPS", enough_clips)
    train_here(feature_shards, tmp_path, {"validate_first": True, "xe.steps": 1, "scst.steps": 0}, recipe="nic-tiny")
    assert ModelCard.load(tmp_path / "model").validated.step == kept_step


@pytest.mark.parametrize(
    ("first", "last", "kept_step"),
    [
        ((0, 0, 0, 0), (60, 20, 50, 22), 2),  # behind the first stage by chance
        ((0, 0, 0, 0), (38, 37, 38, 37), 1),  # clearly behind
        ((39, 39, 39, 39), (60, 20, 50, 22), 1),  # behind the model that it began with
    ],
)
def test_a_later_stage_loses_only_to_a_clear_lead(
    feature_shards, process_group, tmp_path, monkeypatch, first, last, kept_step
):
    results = iter(({"cider": np.mean(parts), "loss": 1}, parts, []) for parts in (first, (40, 40, 40, 40), last))
    monkeypatch.setattr(Validator, "__call__", lambda *_: next(results))
    monkeypatch.setattr(selection, "FEW_SCORED_CLIPS", 5)
    train_here(feature_shards, tmp_path, {"validate_first": True, "xe.steps": 1, "scst.steps": 1}, recipe="nic-tiny")
    assert ModelCard.load(tmp_path / "model").validated.step == kept_step


def test_a_clear_lead_is_one_by_scipys_paired_test():
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        pair = rng.normal([[0.5], [0]], size=(2, rng.integers(2, 21)))
        results = (ValidationResult(stage="xe", step=1, scores={}, parts=tuple(parts)) for parts in pair)
        found.append(selection.leads_clearly(*results))
        assert found[-1] == (ttest_rel(*pair, alternative="greater").pvalue < 0.05)
    assert 10 < sum(found) < 90


@pytest.mark.parametrize(("readable", "kept_step"), [(31, 1), (48, 2)])
def test_a_higher_cider_loses_if_its_captions_read_worse(
    feature_shards, process_group, tmp_path, monkeypatch, readable, kept_step
):
    results = iter(
        ({"cider": cider, "readable_cider": own}, (own - 1, own + 1) * 2, [])
        for cider, own in [(48, 47), (49, readable)]
    )
    monkeypatch.setattr(Validator, "__call__", lambda *_: next(results))
    train_here(feature_shards, tmp_path, {"xe.steps": 1, "scst.steps": 1}, recipe="nic-tiny")
    assert ModelCard.load(tmp_path / "model").validated.step == kept_step


@pytest.mark.parametrize("keep_by", ["cider", "readable_cider"])
def test_the_recipe_names_the_score(feature_shards, process_group, tmp_path, keep_by):
    train_here(feature_shards, tmp_path, {"xe.steps": 1, "scst.steps": 0, "keep_by": keep_by}, recipe="nic-tiny")
    assert ("readable_cider" in ModelCard.load(tmp_path / "model").validated.scores) == (keep_by != "cider")
