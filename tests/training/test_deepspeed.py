"""ZeRO, accumulation, offload and fp16 beside one plain process, and checkpoints between numbers of workers."""

import shutil
import zlib

import pytest
import torch

import reelcap
from group_worker import train, train_together
from reelcap.datasets.synthetic.shapes import write_synthetic_set
from reelcap.training.engine import engine
from reelcap.training.run.checkpoints import read_checkpoint
from reelcap.training.tracking.events import StepEvent, ValidationEvent
from support import prepare

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group")]
# Five clips divide unevenly, the clipping binds, and weight decay gives the optimiser two groups.
EXACT = {
    "xe.weight_decay": 0.1,
    "model.dropout": 0,
    "checkpoint.keep": 9,
    "xe.clip_norm": 0.5,
    "scst.steps": 2,
    "decode.beam": 1,
    "data.max_tokens": 8,
}
NOISY = EXACT | {"model.dropout": 0.3}
STAGES = {f"zero{stage}": {"deepspeed.zero": stage} for stage in range(4)}
SETTINGS = STAGES | {
    "zero0-accumulate": {"deepspeed.accumulate": 2},
    "zero2-accumulate-offload": {"deepspeed.zero": 2, "deepspeed.accumulate": 2, "deepspeed.offload": "optimizer"},
    "zero3-accumulate-offload": {"deepspeed.zero": 3, "deepspeed.accumulate": 2, "deepspeed.offload": "all"},
}
# The same ZeRO stage reads a checkpoint on three workers, and another on one.
CUT_AT, NEXT_STAGE = 2, {f"zero{stage}": {"deepspeed.zero": (stage + 1) % 4} for stage in range(4)}
OTHERS = [("xlsnet", "zero3"), ("cta", "zero2"), ("cta", "zero3"), ("nic", "zero2")]
HALF = {"bf16": STAGES["zero1"] | {"precision": "bf16"}, "fp16": STAGES["zero3"] | {"precision": "fp16"}}
# Five steps are three epochs of ten clips. The encoder trains too.
FEW = EXACT | STAGES["zero3"] | {"xe.batch_clips": 6, "scst.baseline": "greedy", "scst.optimizer": "sgd"}


@pytest.fixture(scope="module")
def one_shard(tmp_path_factory):
    """Of three workers, one has no validation clip."""
    root = tmp_path_factory.mktemp("few")
    write_synthetic_set(root, {"train": 10, "val": 2, "test": 1})
    reelcap.build_shards(root / "captions.jsonl", media=root, out=root / "shards", encoder="tiny", frames=2)
    return root / "shards"


@pytest.fixture(scope="module")
def runs(paired_shards, one_shard, process_group, tmp_path_factory):
    root, runs = tmp_path_factory.mktemp("zero"), {}

    def job(name, overrides, last_step=None, model="dcrl", data=paired_shards):
        runs[name] = prepare(data, root / name, overrides, f"{model}-tiny")
        return root / name, data, f"{model}-tiny", overrides, last_step

    for model in ("dcrl", "xlsnet", "cta", "nic"):
        job(f"{model}-alone", EXACT, model=model)
        train(runs[f"{model}-alone"])
    jobs = [job(name, EXACT | settings) for name, settings in (SETTINGS | HALF).items()]
    jobs += [job(f"{model}-{stage}", EXACT | STAGES[stage], model=model) for model, stage in OTHERS]
    jobs += [job(f"{name}-cut", EXACT | settings, CUT_AT) for name, settings in STAGES.items()]
    for name in ("zero2", "zero3"):
        jobs += [job(f"{name}-noisy", NOISY | STAGES[name])]
        jobs += [job(f"{name}-resumed", NOISY | STAGES[name], last_step) for last_step in (2, 7, None)]
    train_together(2, jobs)
    for name in STAGES:
        for copy in ("one", "three"):
            shutil.copytree(root / f"{name}-cut", root / f"{name}-{copy}")
        job(f"{name}-one", EXACT | NEXT_STAGE[name])
        train(runs[f"{name}-one"])
    job("few-alone", FEW | STAGES["zero0"], data=one_shard)
    train(runs["few-alone"])
    jobs = [job(f"{name}-three", EXACT | settings) for name, settings in STAGES.items()]
    train_together(3, [*jobs, job("few", FEW, data=one_shard)])
    return runs


def steps(run, *stages):
    return [event for event in run.journal.until(99) if isinstance(event, StepEvent) and event.stage in stages]


def saved(run, step, file):
    return read_checkpoint(run.out / f"checkpoints/step-{step:09d}", file)


def assert_same_training(run, alone):
    """Up to the self-critical stage, where each worker draws its own samples; there, the same clips."""
    last = alone.stage_steps()["xe"].stop
    losses = [[step.metrics["loss/total"] for step in steps(each, "detector", "xe")] for each in (run, alone)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4) and len(losses[0]) == last
    # Adam's steps hide a wrong scale of the gradients; its moments do not.
    torch.testing.assert_close(saved(run, last, "optimizer"), saved(alone, last, "optimizer"), atol=1e-5, rtol=0.01)
    digests = [[step.digest for step in steps(each, "xe", "scst")] for each in (run, alone)]
    assert digests[0] == digests[1] and len(set(digests[0])) == 8
    scores = [
        [e.validated.scores for e in each.journal.until(last) if isinstance(e, ValidationEvent)]
        for each in (run, alone)
    ]
    losses = [[each.pop("loss") for each in own] for own in scores]
    assert scores[0] == scores[1] and len(scores[0]) == 2 and losses[0] == pytest.approx(losses[1], abs=1e-4)
    assert all(moment.any() for name, moment in saved(run, last + 2, "optimizer").items() if "embedding/" in name)


@pytest.mark.parametrize("name", SETTINGS)
def test_two_workers_equal_one_process(runs, name):
    assert_same_training(runs[name], runs["dcrl-alone"])


@pytest.mark.parametrize(("model", "stage"), OTHERS)
def test_every_model_can_be_partitioned(runs, model, stage):
    assert_same_training(runs[f"{model}-{stage}"], runs[f"{model}-alone"])


@pytest.mark.parametrize("name", ["zero1", "zero2", "zero3"])
def test_partitioning_does_not_change_the_self_critical_stage(runs, name):
    moments = (saved(runs[each], 8, "optimizer") for each in (name, "zero0"))
    torch.testing.assert_close(*moments, atol=1e-5, rtol=0.01)


@pytest.mark.parametrize("name", STAGES)
@pytest.mark.parametrize(("copy", "workers"), [("one", 1), ("three", 3)])
def test_a_checkpoint_of_two_workers_continues_on_another_number(runs, name, copy, workers):
    run = runs[f"{name}-{copy}"]
    assert [step.metrics["cluster/workers"] for step in steps(run, "xe")] == [2] * CUT_AT + [workers] * 4
    assert_same_training(run, runs["dcrl-alone"])


def test_three_workers_share_one_shard_and_two_validation_clips(runs):
    few, alone = runs["few"], runs["few-alone"]
    epoch = sum(zlib.crc32(f"synthetic-train-{number:04d}".encode()) for number in range(10))
    assert sum(step.digest for step in steps(few, "xe")[:5]) == 3 * epoch
    torch.testing.assert_close(saved(few, 6, "optimizer"), saved(alone, 6, "optimizer"), atol=1e-5, rtol=0.01)
    kept, expected = few.train_state().best["xe"], alone.train_state().best["xe"]
    assert kept.step == expected.step and kept.scores == pytest.approx(expected.scores) and kept.scores["bleu1"] > 0
    assert len(steps(few, "scst")) == 2


@pytest.mark.parametrize("name", ["zero2", "zero3"])
def test_a_partitioned_run_resumes_on_the_same_bits(runs, name):
    resumed, whole = runs[f"{name}-resumed"], runs[f"{name}-noisy"]
    assert (resumed.out / "checkpoints/step-000000007").exists()
    torch.testing.assert_close(saved(resumed, 8, "weights"), saved(whole, 8, "weights"), atol=0, rtol=0)


@pytest.mark.parametrize("name", HALF)
def test_half_precision_is_close_to_fp32(runs, name):
    half, full = ([step.metrics["loss/total"] for step in steps(runs[each], "xe")] for each in (name, "zero0"))
    assert half == pytest.approx(full, rel=0.02) and half != full
    assert len(steps(runs[name], "scst")) == 2


@pytest.mark.parametrize("name", ["zero0", "zero0-accumulate", "zero2", "zero3"])
def test_a_step_that_overflows_in_fp16_is_taken_again(runs, paired_shards, tmp_path, monkeypatch, name):
    monkeypatch.setattr(engine, "FIRST_LOSS_SCALE", 2.0**26)
    run = prepare(paired_shards, tmp_path, EXACT | SETTINGS[name] | {"precision": "fp16", "scst.steps": 0})
    train(run, 2)
    scale = run.train_state().loss_scale
    train(run)
    assert 1 < run.train_state().loss_scale <= scale < 2.0**26
    half, full = (saved(each, 6, "optimizer") for each in (run, runs["dcrl-alone"]))
    torch.testing.assert_close(half, full, atol=1e-3, rtol=0.05)
