"""Every registered model through the real loop, with DeepSpeed."""

import json
import math
import shutil

import pytest
import torch

import reelcap
from group_worker import train_together
from reelcap.models.card import ModelCard
from reelcap.training.run.checkpoints import read_checkpoint
from reelcap.training.tracking.events import StepEvent
from support import CAPTIONERS, prepare, train_here

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("name", CAPTIONERS),
    pytest.mark.usefixtures("process_group", "language_models"),
]
# Five clips cannot be divided evenly between two workers.
EXACT = {"model.dropout": 0, "checkpoint.keep": 9, "scst.steps": 2, "scst.reward": {"cider": 1, "rouge_l": 2}}
# These involve the other worker's clips, or their keys.
OWN_KEYS = {"cta": {"model.triplet_softness": 0.05}, "xlsnet": {"model.detector_folds": 2, "model.detector_dropout": 0}}


def exact(name):
    return EXACT | OWN_KEYS.get(name, {})


@pytest.fixture(scope="module")
def two_workers(paired_shards, language_models, tmp_path_factory):
    root = tmp_path_factory.mktemp("two")
    runs = {name: prepare(paired_shards, root / name, exact(name), f"{name}-tiny") for name in CAPTIONERS}
    train_together(2, [(root / name, paired_shards, f"{name}-tiny", exact(name), None) for name in runs])
    return runs


def steps(events, *stages):
    return [event.metrics for event in events if isinstance(event, StepEvent) and event.stage in stages]


def test_two_workers_equal_one(name, two_workers, paired_shards, tmp_path):
    run = two_workers[name]
    alone = steps(train_here(paired_shards, tmp_path, exact(name), recipe=f"{name}-tiny"), "detector", "xe")
    shared = steps(run.journal.until(99), "detector", "xe")
    assert len(alone) == len(shared) == run.stage_steps()["xe"].stop
    for one, two in zip(alone, shared, strict=True):
        losses = [key for key in one if key.startswith("loss/")]
        assert [two[key] for key in losses] == pytest.approx([one[key] for key in losses], abs=1e-4)
    # Adam's steps hide a wrong scale of the gradients; its moments do not.
    moments = (read_checkpoint(out / f"checkpoints/step-{len(alone):09d}", "optimizer") for out in (run.out, tmp_path))
    torch.testing.assert_close(*moments, atol=1e-5, rtol=0.01)


def test_the_bests_of_a_mixed_reward_are_over_both_workers(name, two_workers):
    logged = steps(two_workers[name].journal.until(99), "scst")
    bests = {metric: max(step[f"reward/{metric}"] for step in logged) for metric in ("cider", "rouge_l")}
    assert two_workers[name].train_state().reward_bests == pytest.approx(bests) and bests["rouge_l"] > 0
    mixed = logged[-1]["reward/cider"] / bests["cider"] + 2 * logged[-1]["reward/rouge_l"] / bests["rouge_l"]
    assert logged[-1]["reward/mean"] == pytest.approx(mixed, rel=1e-4)


def test_a_copied_folder_writes_for_a_raw_file_what_it_does_for_the_stored_one(
    name, two_workers, paired_shards, paired_clips, tmp_path
):
    folder = shutil.copytree(two_workers[name].model_folder(), tmp_path / "model")
    record = json.loads((paired_clips / "captions.jsonl").read_text().splitlines()[-1])
    stored = reelcap.evaluate(folder, data=paired_shards, meteor=False).captions[record["id"]]
    media = paired_clips / record["media"]
    translates = ModelCard.load(folder).source_lang
    raw = reelcap.translate(folder, record["pairs"][0]["en"], media) if translates else reelcap.caption(folder, media)
    assert raw == [stored]


def test_every_stage_runs_in_bf16_close_to_fp32(name, two_workers, paired_shards, tmp_path):
    events = train_here(paired_shards, tmp_path, exact(name) | {"precision": "bf16"}, recipe=f"{name}-tiny")
    in_fp32 = steps(two_workers[name].journal.until(99), "xe")
    assert steps(events, "xe")[0]["loss/total"] == pytest.approx(in_fp32[0]["loss/total"], rel=0.02)
    assert all(math.isfinite(step["loss/total"]) for step in steps(events, "scst")) and steps(events, "scst")


def test_the_full_recipe_takes_steps_at_the_papers_widths(name, paired_shards, tmp_path):
    if name in ("pooled", "vlm"):
        pytest.skip("it is from no paper, and test_end_to_end.py runs its full recipe")
    overrides = {"xe.steps": 3, "scst.steps": 2, "scst.batch_clips": 2, "checkpoint.keep": 1, "decode.beam": 1}
    events = train_here(paired_shards, tmp_path / "run", overrides, recipe=name)
    assert ModelCard.load(tmp_path / "run" / "model").model.width == {"nic": 512}.get(name, 1024)
    losses = [step["loss/total"] for step in steps(events, "xe", "scst")]
    assert len(losses) == 5 and all(map(math.isfinite, losses)) and losses[2] < losses[0]
    shutil.rmtree(tmp_path / "run")  # over a gigabyte
