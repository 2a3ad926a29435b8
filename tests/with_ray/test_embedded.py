"""`reelcap train` as users run it: real Ray, DeepSpeed and MLflow."""

import json
import os
import shlex
import signal
import subprocess
import time
from types import SimpleNamespace
from typing import NamedTuple

import mlflow
import pandas
import pytest
import torch
import yaml

import reelcap
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ModelCard
from reelcap.training.run.checkpoints import read_checkpoint
from reelcap.training.tracking.events import StepEvent
from support import SHORT, as_arguments, command, history, logged_run, run_command, train_here

OVERRIDES = SHORT | {"xe.steps": 150, "xe.validate_every": 100, "checkpoint.every": 50}
OVERRIDES |= {"cluster.threads": 1, "model.dropout": 0.3}


class Stop(NamedTuple):
    """What a run looked like after a signal."""

    number: int
    exit_code: int
    stderr: str
    saved_step: int
    logged_step: int
    status: str


SAVED = "checkpoints/step-*/checkpoint.json"


def training(data, out, overrides):
    return "train", "dcrl-tiny", "--data", data, "--out", out, *as_arguments(overrides)


def stop_after_a_checkpoint(arguments, out, number, **options):
    """Signal the whole process group, as a terminal and `timeout` do."""
    saved = set(out.glob(SAVED)) | {out / SAVED.replace("*", "0" * 9)}
    # A shell's background job ignores Ctrl-C, and its children would too.
    line = "env", "--default-signal=INT", *command(*arguments)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, process_group=0, **options) as process:
        while process.poll() is None and set(out.glob(SAVED)) <= saved:
            time.sleep(0.02)
        os.killpg(process.pid, number)
        stderr = process.stderr.read()
    saved_step = int(max(out.glob(SAVED)).parent.name.removeprefix("step-"))
    logged_step, status = history(out, "loss/total")[-1][0], logged_run(out)[1].info.status
    return Stop(number, process.returncode, stderr, saved_step, logged_step, status)


@pytest.fixture(scope="module")
def run(frame_shards, tmp_path_factory):
    """One command, three times: it is stopped by Ctrl-C, then by SIGTERM, and then it finishes."""
    out, home = tmp_path_factory.mktemp("one worker") / "run", tmp_path_factory.mktemp("home")
    arguments, options = training(frame_shards, out, OVERRIDES), {"env": os.environ | {"HOME": str(home)}, "cwd": home}
    stops = [stop_after_a_checkpoint(arguments, out, number, **options) for number in (signal.SIGINT, signal.SIGTERM)]
    return SimpleNamespace(out=out, home=home, stops=stops, result=run_command(*arguments, **options))


def test_ctrl_c_and_sigterm_save_a_checkpoint(run):
    for stop, signalled_at in zip(run.stops, (50, 100), strict=True):
        assert stop.exit_code == 128 + stop.number, stop.stderr
        assert not any(word in stop.stderr for word in ("Traceback", "lost", "damaged")), stop.stderr
        assert signalled_at < stop.saved_step < signalled_at + 50
        assert f"The same command resumes after step {stop.saved_step}." in stop.stderr
        assert (stop.status, stop.logged_step) == ("KILLED", stop.saved_step)


def test_the_same_command_ends_on_the_bits_of_an_undisturbed_run(run, frame_shards, process_group, tmp_path):
    assert "Resuming" in run.result.stderr
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        train_here(frame_shards, tmp_path, OVERRIDES)
    finally:
        torch.set_num_threads(threads)
    ends = [read_checkpoint(folder / "checkpoints/step-000000154") for folder in (run.out, tmp_path)]
    torch.testing.assert_close(*ends, atol=0, rtol=0)


def test_a_finished_run_is_not_trained_again(run, cli, frame_shards):
    status, printed = cli(*training(frame_shards, run.out, OVERRIDES))
    assert status == 0 and "already finished" in printed.err


def test_mlflow_holds_the_run(run, frame_shards, tmp_path):
    out = run.out
    client, logged = logged_run(out)
    assert logged.info.status == "FINISHED"
    assert logged.data.params["xe.steps"] == "150"
    assert logged.data.params["data.fingerprint"] == ShardFolder(frame_shards).manifest.fingerprint()
    for metric, steps in {
        "loss/total": range(1, 155),
        "throughput/clips_per_second": range(1, 155),
        "loss/self_learning": range(1, 151),
        "reward/mean": range(151, 155),
        "val/cider": [100, 150, 152, 154],
        "val/loss": [100, 150, 152, 154],
    }.items():
        assert [step for step, _ in history(out, metric)] == list(steps)
    assert max(value for _, value in history(out, "reward/mean")) > 0

    client.download_artifacts(logged.info.run_id, "", str(tmp_path))
    assert yaml.safe_load((tmp_path / "recipe.yaml").read_text())["cluster"]["threads"] == 1
    table = json.loads((tmp_path / "samples" / "step-000000154.json").read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    references = ShardFolder(frame_shards).captions("val", "en")
    assert {row["id"]: row["references"].split("\n") for row in rows} == references
    assert all(isinstance(row["caption"], str) and (tmp_path / row["picture"]["filepath"]).is_file() for row in rows)
    kept = ModelCard.load(out / "model").validated
    assert logged.data.metrics["best/cider"] == kept.scores["cider"] == dict(history(out, "val/cider"))[kept.step]


def test_the_logged_model_captions_a_path(run, clips, monkeypatch):
    out, paths = run.out, [str(clips / f"synthetic-test-000{number}.mp4") for number in range(3)]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out.parent}/mlflow.db")
    model = mlflow.pyfunc.load_model(f"runs:/{logged_run(out)[1].info.run_id}/model")
    expected = reelcap.caption(out / "model", paths)
    for given in (paths, {"media": paths}, pandas.DataFrame({"note": "x", "media": paths})):
        assert model.predict(given) == expected
    assert model.predict(paths[1]) == expected[1:2]
    assert not list(out.parent.rglob("*.pkl"))


def test_the_terminal_shows_our_lines_alone(run):
    out, result = run.out, run.result
    stderr = "".join(stop.stderr for stop in run.stops) + result.stderr
    ours = ("Training dcrl-tiny", "Resuming dcrl-tiny", "Stopped. ", "cross-entropy ", "self-critical ")
    ours += ("validation at step ", "warning: 5 validation clips are too few", "warning: 23 training clips are too few")
    assert [line for line in stderr.splitlines() if not line.startswith((*ours, "warning: at step "))] == []
    assert stderr.count(": CIDEr") == 4 and all(start in stderr for start in ours), stderr
    *lines, last = result.stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["Best", "Best", "The"]
    assert shlex.split(last)[-3:-1] == ["ui", "--backend-store-uri"]
    assert shlex.split(last)[-1].endswith(f"{out.parent.name.replace(' ', '%20')}/mlflow.db")


def test_nothing_is_left_in_the_home_or_the_current_folder(run):
    assert [path for path in run.home.rglob("*") if path.is_file()] == []


def test_a_mistake_found_by_a_worker_ends_the_run_with_its_message(cli, frame_shards, tmp_path):
    overrides = SHORT | {"cluster.workers": "[1,2]", "xe.lr": 1e30, "scst.steps": 0}
    message, printed = cli(*training(frame_shards, tmp_path, overrides))
    assert message.endswith("lower the learning rate") and "Traceback" not in message + printed.err
    assert logged_run(tmp_path)[1].info.status == "FAILED"
    assert "Training on" not in printed.err  # no restart
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-000000000"]


def test_actors_compute_rewards_with_pretrained_models_and_mlflow_plots_them(
    frame_shards, siglip, language_models, process_group, tmp_path
):
    mix = {"cider": 1, "self_retrieval": 1, "fluency": 1}
    overrides = OVERRIDES | {"xe.steps": 30, "scst.steps": 2, "scst.reward": mix, "mlflow.log_model": False}
    run_command(*training(frame_shards, tmp_path / "run", overrides))
    alone = [event for event in train_here(frame_shards, tmp_path / "alone", overrides) if isinstance(event, StepEvent)]
    for name in mix:
        expected = alone[30].metrics[f"reward/{name}"]
        assert history(tmp_path / "run", f"reward/{name}")[0] == (31, pytest.approx(expected, abs=1e-4)) and expected
    for name in ("clip_score", "self_retrieval", "perplexity", "broken", "repetition", "stock_phrase_share"):
        assert [step for step, _ in history(tmp_path / "run", f"val/{name}")] == [30, 32]
