"""`reelcap train` as users run it: real Ray, DeepSpeed and MLflow."""

import json
import os
import shlex
import signal
import subprocess
import time

import mlflow
import pandas
import pytest
import torch
import yaml
from safetensors.torch import load_file

import reelcap
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.tracking.events import Stepped
from support import SHORT, as_arguments, command, history, logged_run, run_command, train_here

# Five clips cannot be divided evenly between two workers.
EXACT = SHORT | {"model.dropout": 0, "xe.steps": 20, "xe.validate_every": 10, "checkpoint.keep": 4}


def training(data, out, overrides):
    return "train", "dcrl-tiny", "--data", data, "--out", out, *as_arguments(overrides)


@pytest.fixture(scope="module")
def two_workers(frame_shards, tmp_path_factory):
    out, home = tmp_path_factory.mktemp("two workers") / "run", tmp_path_factory.mktemp("home")
    overrides = EXACT | {"cluster.workers": 2, "cluster.reward_actors": 2}
    result = run_command(*training(frame_shards, out, overrides), env=os.environ | {"HOME": str(home)}, cwd=home)
    return out, home, result


def test_two_workers_equal_one(two_workers, frame_shards, process_group, tmp_path):
    events = train_here(frame_shards, tmp_path, EXACT | {"scst.steps": 0})
    alone = [event.metrics["loss/total"] for event in events if isinstance(event, Stepped)]
    shared = [value for _, value in history(two_workers[0], "loss/total")[:20]]
    assert len(alone) == 20 and alone[-1] < 0.8 * alone[0]
    assert shared == pytest.approx(alone, abs=1e-4)
    # Adam's steps hide a wrong scale of the gradients; its moments do not.
    moments = (
        load_file(out / "checkpoints/step-000000020/optimizer.safetensors") for out in (two_workers[0], tmp_path)
    )
    torch.testing.assert_close(*moments, atol=1e-3, rtol=0.01)


def test_mlflow_holds_the_run(two_workers, frame_shards, tmp_path):
    out = two_workers[0]
    client, run = logged_run(out)
    assert run.info.status == "FINISHED"
    assert run.data.params["xe.steps"] == "20"
    assert run.data.params["data.fingerprint"] == ShardFolder(frame_shards).manifest.fingerprint()
    for metric, steps in {
        "loss/total": range(1, 25),
        "throughput/clips_per_second": range(1, 25),
        "loss/self_learning": range(1, 21),
        "reward/mean": range(21, 25),
        "val/cider": [10, 20, 22, 24],
        "val/loss": [10, 20, 22, 24],
    }.items():
        assert [step for step, _ in history(out, metric)] == list(steps)
    assert max(value for _, value in history(out, "reward/mean")) > 0

    client.download_artifacts(run.info.run_id, "", str(tmp_path))
    assert yaml.safe_load((tmp_path / "recipe.yaml").read_text())["cluster"]["workers"] == 2
    table = json.loads((tmp_path / "samples" / "step-000000024.json").read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    references = ShardFolder(frame_shards).captions("val", "en")
    assert {row["id"]: row["references"].split("\n") for row in rows} == references
    assert all(isinstance(row["caption"], str) and (tmp_path / row["picture"]["filepath"]).is_file() for row in rows)
    assert run.data.metrics["best/cider"] == max(value for _, value in history(out, "val/cider"))


def test_the_logged_model_captions_a_path(two_workers, clips, monkeypatch):
    out, paths = two_workers[0], [str(clips / f"synthetic-test-000{number}.mp4") for number in range(3)]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out.parent}/mlflow.db")
    model = mlflow.pyfunc.load_model(f"runs:/{logged_run(out)[1].info.run_id}/model")
    expected = reelcap.caption(out / "model", paths)
    for given in (paths, {"media": paths}, pandas.DataFrame({"note": "x", "media": paths})):
        assert model.predict(given) == expected
    assert model.predict(paths[1]) == expected[1:2]
    assert not list(out.parent.rglob("*.pkl"))


def test_the_terminal_shows_our_lines_alone(two_workers):
    out, _, result = two_workers
    ours = ("Training dcrl-tiny", "cross-entropy ", "self-critical ", "validation at step ")
    ours += ("warning: 5 validation clips are too few", "warning: 23 training clips are too few", "warning: at step ")
    assert [line for line in result.stderr.splitlines() if not line.startswith(ours)] == []
    assert result.stderr.count(": CIDEr") == 4 and all(start in result.stderr for start in ours)
    *lines, last = result.stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["Best", "Best", "The"]
    assert shlex.split(last)[-3:-1] == ["ui", "--backend-store-uri"]
    assert shlex.split(last)[-1].endswith(f"{out.parent.name.replace(' ', '%20')}/mlflow.db")


def test_nothing_is_left_in_the_home_or_the_current_folder(two_workers):
    assert [path for path in two_workers[1].rglob("*") if path.is_file()] == []


def stop_after_a_checkpoint(arguments, out, number):
    """Signal the whole process group, as a terminal and `timeout` do. Returns the step that was saved."""
    saved = set(out.glob("checkpoints/step-*")) | {out / "checkpoints/step-000000000"}
    # A shell's background job ignores Ctrl-C, and its children would too.
    line = "env", "--default-signal=INT", *command(*arguments)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        while process.poll() is None and set(out.glob("checkpoints/step-*")) <= saved:
            time.sleep(0.02)
        os.killpg(process.pid, number)
        said = process.stderr.read()
    step = int(max(out.glob("checkpoints/step-*")).name[5:])
    assert (
        process.returncode == 128 + number and "Traceback" not in said and "lost" not in said and "damaged" not in said
    ), said
    assert f"The same command resumes after step {step}." in said
    assert logged_run(out)[1].info.status == "KILLED" and history(out, "loss/total")[-1][0] == step
    return step


def test_ctrl_c_and_sigterm_save_and_the_same_command_ends_on_the_same_bits(frame_shards, process_group, tmp_path):
    overrides = SHORT | {"xe.steps": 150, "xe.validate_every": 150, "checkpoint.every": 50, "cluster.threads": 1}
    overrides |= {"model.dropout": 0.3}
    out, whole = tmp_path / "run", tmp_path / "whole"
    assert 50 < stop_after_a_checkpoint(training(frame_shards, out, overrides), out, signal.SIGINT) < 100
    assert 100 < stop_after_a_checkpoint(training(frame_shards, out, overrides), out, signal.SIGTERM) < 150

    assert "Resuming" in run_command(*training(frame_shards, out, overrides)).stderr
    assert [step for step, _ in history(out, "loss/total")] == list(range(1, 155))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        train_here(frame_shards, whole, overrides)
    finally:
        torch.set_num_threads(threads)
    ends = [load_file(folder / "checkpoints/step-000000154/weights.safetensors") for folder in (out, whole)]
    torch.testing.assert_close(*ends, atol=0, rtol=0)
    assert "already finished" in run_command(*training(frame_shards, out, overrides)).stderr


def test_a_mistake_found_by_a_worker_ends_the_run_with_its_message(frame_shards, tmp_path):
    overrides = SHORT | {"cluster.workers": "[1,2]", "xe.lr": 1e30, "scst.steps": 0}
    result = run_command(*training(frame_shards, tmp_path, overrides), check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].endswith("lower the learning rate")
    assert logged_run(tmp_path)[1].info.status == "FAILED"
    assert "Training on" not in result.stderr  # no restart
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-000000000"]
