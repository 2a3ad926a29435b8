"""Submitting reelcap jobs to the namespace cluster, and reading what they left."""

import subprocess
import time
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import torch
from mlflow import MlflowClient
from torch import distributed

from namespace_cluster import JOBS, Cluster, wait_for
from reelcap.base.storage import locate
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.config.loading import load_recipe
from reelcap.training.run.checkpoints import read_checkpoint
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.planning import plan_run
from reelcap.training.run.record import RunRecord
from reelcap.training.run.trainer import Trainer
from reelcap.training.tracking.events import Event, StepEvent
from reelcap.training.tracking.mlflow_store import tracking_uri


class Job:
    """A command under `ray job submit`, in an empty working directory. Every node has reelcap installed."""

    def __init__(self, cluster: Cluster, name: str, *arguments: object) -> None:
        self.id = f"{name}-{time.monotonic_ns()}"
        self.log = cluster.root / f"{self.id}.log"
        submit = ["ray", "job", "submit", "--address", JOBS, "--submission-id", self.id]
        submit += ["--working-dir", str(cluster.working_dir), "--", "python", "-m", "reelcap"]
        self.process = cluster.spawn(self.id, [*submit, *map(str, arguments)])

    def wait(self, succeeds: bool = True) -> str:
        """Returns what the job printed."""
        code = self.process.wait(900)
        assert (code == 0) == succeeds, f"exit code {code}: {self.log.read_text()[-3000:]}"
        return self.log.read_text()

    def stop(self) -> str:
        subprocess.run(["ray", "job", "stop", "--address", JOBS, self.id], check=True, capture_output=True)
        self.process.wait(120)
        return self.log.read_text()


class Training:
    def __init__(
        self, cluster: Cluster, recipe: str, data: object, out: object, overrides: Mapping[str, object]
    ) -> None:
        self.cluster, self.recipe, self.overrides = cluster, recipe, overrides
        self.run = plan_run(load_recipe(recipe, overrides), ShardFolder(locate(str(data))), locate(str(out)))
        self.submit()

    def submit(self) -> None:
        settings = [f"{key}={value}".replace(" ", "") for key, value in self.overrides.items()]
        places = "--data", self.run.data, "--out", self.run.out
        self.job = Job(self.cluster, self.run.out.name, "train", self.recipe, *places, *settings)

    def saved_step(self) -> int:
        folders = sorted(self.run.checkpoints.folder.glob("step-*"), key=str, reverse=True)
        return next((int(folder.name[5:]) for folder in folders if (folder / "checkpoint.json").is_file()), 0)

    def reach(self, step: int, workers: int | None = None) -> None:
        """Wait for a checkpoint of at least that step, written by that many workers."""
        seen = [0, False]

        def reached() -> bool:
            assert self.job.process.poll() is None, f"the job ended early: {self.job.log.read_text()[-3000:]}"
            if (saved := self.saved_step()) != seen[0]:
                seen[:] = (
                    saved,
                    saved >= step and (not workers or self.steps()[-1].metrics["cluster/workers"] == workers),
                )
            return bool(seen[1])

        wait_for(reached, f"step {step}")

    def steps(self) -> list[StepEvent]:
        return [event for event in self.run.journal.until(self.saved_step()) if isinstance(event, StepEvent)]

    def weights(self) -> dict[str, torch.Tensor]:
        return read_checkpoint(self.run.checkpoints.folder / f"step-{self.saved_step():09d}")

    def first_step_at(self, workers: int) -> float:
        """When the driver heard of the first step that so many workers took, and no others had taken before."""
        client, run_id = self._logged()
        points = client.get_metric_history(run_id, "cluster/workers")
        return min(point.timestamp for point in points if point.value == workers) / 1000

    def longest_pause(self) -> float:
        """The most seconds for which the driver heard of no new step."""
        client, run_id = self._logged()
        times = sorted(point.timestamp for point in client.get_metric_history(run_id, "loss/total"))
        return max(later - earlier for earlier, later in pairwise(times)) / 1000

    def _logged(self) -> tuple[MlflowClient, str]:
        return MlflowClient(tracking_uri(self.run.recipe, self.run.out)), str(RunRecord.load(self.run.out).mlflow_run)

    def check_mlflow(self) -> None:
        """One run, which has each step once."""
        client, run_id = self._logged()
        runs = client.search_runs([client.get_run(run_id).info.experiment_id], f"tags.`reelcap.out` = '{self.run.out}'")
        logged = sorted(point.step for point in client.get_metric_history(run_id, "loss/total"))
        assert len(runs) == 1, f"{len(runs)} MLflow runs"
        assert logged == list(range(1, self.saved_step() + 1)), "MLflow lacks steps, or has them twice"

    def in_one_process(self, out: Path) -> tuple[list[StepEvent], dict[str, torch.Tensor]]:
        """The same steps without Ray and without a fault."""
        shards, last, steps = ShardFolder(self.run.data), self.saved_step(), list[StepEvent]()
        run = plan_run(load_recipe(self.recipe, self.overrides, {"checkpoint.every": last}), shards, out)
        out.mkdir()
        prepare_folder(run, shards)
        if not distributed.is_initialized():
            distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)

        def keep(event: Event) -> None:
            steps.extend([event] if isinstance(event, StepEvent) else [])

        Trainer(run, torch.device("cpu"), None, keep, lambda: len(steps) + 1 == last).train()
        weights = read_checkpoint(out / f"checkpoints/step-{last:09d}")
        return steps, weights
