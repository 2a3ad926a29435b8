"""The training step alone: no Ray, DeepSpeed or MLflow, the batches in memory, and the reward in line.

    python benchmarks/bare_step.py SHARDS RUN STAGE...

prints the seconds of a step in each stage.
"""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from plain.training import update
from reelcap.cluster.plan import WORKER_TUNING
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ModelCard
from reelcap.models.precision import autocast, best_device
from reelcap.training.engine.loader import BatchLoader
from reelcap.training.engine.timer import StepTimer
from reelcap.training.objectives import Supervised
from reelcap.training.objectives.self_critical import SelfCritical
from reelcap.training.run.model import trainable_model
from reelcap.training.run.record import RunRecord
from reelcap.training.run.run import Run
from timing import seconds

CLIPS, SENTENCES = 16, 5
WARM_STEPS = 20  # a process spends these loading and generating kernels


def restart_as_a_worker():
    """With the allocator's and oneDNN's settings that a worker has. They serve the plain version too."""
    if not WORKER_TUNING.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | WORKER_TUNING)


def finished_run(data: Path, out: Path) -> Run:
    return Run(RunRecord.load(out).recipe, data, out, ModelCard.load(out / "model"))


def loss_of(means):
    return sum(mean.weight * mean.total / mean.items for mean in means.values() if mean.weight)


def optimizer_of(model, **options):
    """At a rate of zero, which is the same work, and keeps the contenders' weights alike."""
    return torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 0, **options)


@dataclass
class InlineScorer:
    reward: object

    def submit(self, ids, sentences, ended):
        return lambda: self.reward(ids, sentences, ended)


class BareStep:
    """Steps of one stage from the run's weights after cross-entropy, on the batches of a run with CLIPS × SENTENCES."""

    def __init__(self, run: Run, stage: str, steps: int, device: torch.device):
        self.run, self.config, self.model = run, run.recipe.stages()[stage], trainable_model(run, stage)
        self.policy = self.model.policy
        self.policy.load(run.model_folder("xe"))
        self.policy.to(device).train(self.config.dropout)
        captions = SENTENCES if stage == "xe" else self.config.captions
        weights = run.consensus.weights(self.config)
        seed = run.recipe.seed, run.stage_steps()[stage].start
        stream = BatchLoader(
            shards=ShardFolder(run.data),
            processor=self.model.processor,
            stage=stage,
            batch_clips=CLIPS,
            captions=captions,
            seed=seed,
            weights=weights,
        )
        self.batches = list(stream.batches(range(steps), 0, 1, device))
        self.objective, self.optimizer = Supervised(stage), optimizer_of(self.policy, fused=True)
        if stage == "scst":
            config = self.config.model_copy(update={"samples": SENTENCES, "baseline": "others"})
            self.objective = SelfCritical(
                config, run.card, InlineScorer(run.rewards()), bests={}, timer=StepTimer(device)
            )

    def take_all(self, precision: str, which: slice = slice(None)) -> None:
        torch.manual_seed(0)
        for batch in self.batches[which]:
            with autocast(precision, self.policy.device):
                loss = loss_of(self.objective.loss(self.policy, batch, self.objective.rollout(self.policy, batch)))
            update(self.policy, self.optimizer, loss, self.config.clip_norm)


def seconds_of_a_step(run: Run, stage: str) -> float:
    steps, precision = run.recipe.stages()[stage].steps, run.recipe.precision
    bare = BareStep(run, stage, steps, best_device())
    bare.take_all(precision, slice(WARM_STEPS))
    return seconds(lambda: bare.take_all(precision, slice(WARM_STEPS, None))) / (steps - WARM_STEPS)


if __name__ == "__main__":
    restart_as_a_worker()
    torch.set_num_threads(1)
    finished = finished_run(*map(Path, sys.argv[1:3]))
    print(json.dumps({stage: seconds_of_a_step(finished, stage) for stage in sys.argv[3:]}))
