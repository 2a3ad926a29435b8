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

from reelcap.cluster.plan import WORKER_TUNING
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import Model
from reelcap.models.batch import Batch
from reelcap.models.card import ModelCard
from reelcap.models.precision import autocast, best_device
from reelcap.training.engine.loader import BatchLoader
from reelcap.training.engine.timer import StepTimer
from reelcap.training.objectives import Supervised
from reelcap.training.objectives.self_critical import SelfCritical
from reelcap.training.run.model import trainable_model
from reelcap.training.run.record import RunRecord
from reelcap.training.run.run import Run
from reelcap.training.run.stage_weights import load_stage_weights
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

    def submit(self, *samples):
        return lambda: self.reward(*samples)


class BareStep:
    """Steps of one stage, on a model that is moved to `device`. `changes` replace keys of the stage's."""

    def __init__(self, run: Run, model: Model, stage: str, steps: int, device: torch.device, **changes):
        self.run, self.config, self.model = run, run.recipe.stages()[stage].model_copy(update=changes), model
        self.policy, self.timer = model.policy.to(device).train(self.config.dropout), StepTimer(device)
        stream = BatchLoader(
            shards=ShardFolder(run.data),
            processor=model.processor,
            stage=stage,
            batch_clips=self.config.batch_clips,
            captions=self.config.captions,
            seed=(run.recipe.seed, run.stage_steps()[stage].start),
            weights=run.consensus.weights(self.config) if run.draws_by_consensus else None,
        )
        self.batches = list(stream.batches(range(steps), 0, 1, device))
        self.objective, self.optimizer = Supervised(stage), optimizer_of(self.policy, fused=True)
        if stage == "scst":
            reference = self.policy if self.config.kl else None  # the same work as a copy
            self.objective = SelfCritical(
                self.config, run.card, InlineScorer(run.rewards()), bests={}, timer=self.timer, reference=reference
            )

    def backward(self, precision: str, batch: Batch) -> torch.Tensor:
        """Leave the batch's gradients on the weights, and return its loss."""
        self.optimizer.zero_grad()
        with autocast(precision, self.policy.device):
            loss = loss_of(self.objective.loss(self.policy, batch, self.objective.rollout(self.policy, batch)))
        loss.backward()
        return loss.detach()

    def gradient(self) -> torch.Tensor:
        """Of all the weights that train, on the CPU."""
        weights = self.optimizer.param_groups[0]["params"]
        return torch.cat([weight.grad.flatten().cpu() for weight in weights if weight.grad is not None])

    def take_all(self, precision: str, which: slice = slice(None)) -> None:
        torch.manual_seed(0)
        for batch in self.batches[which]:
            self.backward(precision, batch)
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.config.clip_norm)
            self.optimizer.step()
            self.timer.lap()  # which waits for a GPU


def first_model(run: Run, stage: str, precision: str, device: torch.device) -> Model:
    """With the weights of the run's checkpoint, as a worker prepares it for `device`."""
    model = trainable_model(run, stage)
    model.policy.set_precision(precision, device)
    load_stage_weights(run, "xe", run.train_state(), model.policy)
    return model


def after_cross_entropy(run: Run, stage: str, steps: int, device: torch.device) -> BareStep:
    """From a finished run's weights, with CLIPS × SENTENCES in a step."""
    model = trainable_model(run, stage)
    model.policy.load(run.model_folder("xe"))
    own = {"captions": SENTENCES} if stage == "xe" else {"samples": SENTENCES, "baseline": "others", "kl": 0}
    return BareStep(run, model, stage, steps, device, batch_clips=CLIPS, **own)


def seconds_of_a_step(run: Run, stage: str) -> float:
    steps, precision = run.recipe.stages()[stage].steps, run.recipe.precision
    bare = after_cross_entropy(run, stage, steps, best_device())
    bare.take_all(precision, slice(WARM_STEPS))
    return seconds(lambda: bare.take_all(precision, slice(WARM_STEPS, None))) / (steps - WARM_STEPS)


if __name__ == "__main__":
    restart_as_a_worker()
    torch.set_num_threads(1)
    finished = finished_run(*map(Path, sys.argv[1:3]))
    print(json.dumps({stage: seconds_of_a_step(finished, stage) for stage in sys.argv[3:]}))
