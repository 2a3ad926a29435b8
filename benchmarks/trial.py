"""One short `reelcap train`, watched from outside."""

import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil

from bare_step import CLIPS, SENTENCES, WARM_STEPS, finished_run
from reelcap.training.run.record import RunRecord
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import StepEvent
from reelcap.training.tracking.mlflow_store import connect, tracking_uri

PARTS = ("data", "forward", "sampling", "reward_wait", "backward", "optimiser", "other")


@dataclass(frozen=True)
class Trial:
    run: Run
    first_step: float  # seconds from the command's start until the driver heard of it

    def seconds(self, stage, part="step"):
        """The mean over the stage's steps, once it is warm."""
        events = self.run.journal.until(self.run.total_steps)
        steps = [event.metrics for event in events if isinstance(event, StepEvent) and event.stage == stage]
        return statistics.mean(metrics.get(f"time/{part}", 0) for metrics in steps[WARM_STEPS:])


def trial(recipe, data, out, xe, scst=0, workers=1, overrides=(), env=None, pinned=False):
    """Each worker has one thread, and CLIPS × SENTENCES. `xe` and `scst` are the steps that count.

    If `pinned`, the whole job has one core for each worker: its loaders, actors, driver and Ray too.
    """
    settings = {"cluster.workers": workers, "cluster.threads": 1, "checkpoint.every": 10**6, "decode.beam": 1}
    settings |= {"xe.captions": SENTENCES, "xe.warmup": 10, "scst.samples": SENTENCES, "scst.baseline": "others"}
    settings |= {"detector.steps": 5}
    for stage, steps in {"xe": xe, "scst": scst}.items():
        own = {"steps": steps and steps + WARM_STEPS, "batch_clips": CLIPS * workers, "validate_every": 10**6}
        settings |= {f"{stage}.{key}": value for key, value in own.items()}
    command = [sys.executable, "-m", "reelcap", "train", recipe, "--data", data, "--out", out]
    command += [*(f"{key}={value}" for key, value in settings.items()), *overrides]
    if pinned:
        cores = sorted(psutil.Process().cpu_affinity())[:workers]
        command = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]

    started, log = time.time(), out.with_suffix(".log")
    with log.open("w") as file:
        process = subprocess.run(command, stdout=file, stderr=file, env=env)
    if process.returncode:
        sys.exit(log.read_text())
    run = finished_run(data, out)
    losses = connect(tracking_uri(run.recipe, out)).get_metric_history(RunRecord.load(out).mlflow_run, "loss/total")
    return Trial(run, min(loss.timestamp for loss in losses) / 1000 - started)
