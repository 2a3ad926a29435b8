"""A hub model at ZeRO stage 3 on two Ray workers, with reward actors, of which a worker is killed in each stage."""

import os
import re
from contextlib import redirect_stderr
from io import StringIO
from threading import Event, Thread

import mlflow
import psutil
import pytest
import torch

import reelcap
from processes import descendants
from reelcap.cluster.session import training_session
from reelcap.training.run.checkpoints import read_checkpoint
from support import SHORT, history, logged_run

pytestmark = pytest.mark.skipif(not os.environ.get("REELCAP_LONG_TESTS"), reason="REELCAP_LONG_TESTS is not set")
KEYS = SHORT | {"cluster.workers": 2, "cluster.threads": 1, "cluster.reward_actors": 2, "deepspeed.zero": 3}
KEYS |= {"xe.steps": 16, "xe.validate_every": 16, "xe.lr": 0.02, "xe.captions": 2, "language.rank": 4}
KEYS |= {"scst.steps": 10, "scst.validate_every": 10, "scst.samples": 2, "scst.kl": 0.1, "scst.reward": "rouge_l"}
KEYS |= {"data.max_tokens": 12, "decode.beam": 1, "checkpoint.every": 2, "checkpoint.keep": 99}
KEYS |= {"validate_first": False}  # so the second stage starts from a model whose samples earn rewards


def checkpoint(out, step):
    return out / f"checkpoints/step-{step:09d}"


@pytest.fixture(scope="module")
def runs(clips, chat_model, tmp_path_factory):
    """The folder with the runs `whole` and `killed`, and what the latter printed."""
    root, done = tmp_path_factory.mktemp("tuning"), Event()
    reelcap.build_shards(clips / "captions.jsonl", out=root / "tokens", encoder=str(chat_model()), frames=2, quiet=True)

    def kill_workers():
        for victim, step in enumerate((2, 18)):
            while not (checkpoint(root / "killed", step) / "checkpoint.json").exists():
                if done.wait(0.02):
                    return
            own = descendants(os.getpid(), psutil.Process.cmdline)
            [process for process, words in own.items() if "RayTrainWorker" in "".join(words)][-victim].kill()

    with training_session(2):
        reelcap.train("tune-small", data=root / "tokens", out=root / "whole", overrides=KEYS, quiet=True)
        Thread(target=kill_workers).start()
        try:
            with redirect_stderr(StringIO()) as printed:
                reelcap.train("tune-small", data=root / "tokens", out=root / "killed", overrides=KEYS)
        finally:
            done.set()
    return root, printed.getvalue()


def test_a_run_that_is_killed_in_each_stage_ends_on_the_same_bits(runs):
    root, printed = runs
    first, second = map(int, re.findall(r"2 of 2 workers after step (\d+)", printed))
    assert 2 <= first < 16 < second < 26, printed
    for part in ("weights", "optimizer"):
        ends = [read_checkpoint(checkpoint(root / name, 26), part) for name in ("killed", "whole")]
        torch.testing.assert_close(*ends, atol=0, rtol=0)


def test_mlflow_has_each_step_once_with_the_actors_rewards(runs):
    killed, whole = (runs[0] / name for name in ("killed", "whole"))
    assert [step for step, _ in history(killed, "loss/total")] == list(range(1, 27))
    rewards = history(killed, "reward/mean")
    assert rewards == history(whole, "reward/mean") and max(value for _, value in rewards) > 0


def test_the_logged_model_captions_a_path(runs, clips):
    out, path = runs[0] / "killed", str(clips / "synthetic-test-0000.mp4")
    client, run = logged_run(out)
    run = client.get_run(run.info.run_id)
    location = client.get_logged_model(run.outputs.model_outputs[0].model_id).artifact_location
    assert mlflow.pyfunc.load_model(location).predict(path) == reelcap.caption(out / "model", path)
