"""Whether training replaces the model that a run began with."""

import pytest

from reelcap.models.card import ModelCard
from reelcap.training.run import trainer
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
    monkeypatch.setattr(Validator, "__call__", lambda *_: (next(scores), []))
    monkeypatch.setattr(trainer, "FEW_SCORED_CLIPS", enough_clips)
    train_here(feature_shards, tmp_path, {"validate_first": True, "xe.steps": 1, "scst.steps": 0}, recipe="nic-tiny")
    assert ModelCard.load(tmp_path / "model").validated.step == kept_step
