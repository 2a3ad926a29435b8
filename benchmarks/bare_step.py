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
from reelcap.inference.model_folder import WEIGHTS, ModelCard
from reelcap.models.precision import autocast, best_device
from reelcap.models.weights import load_weights
from reelcap.training.engine.loader import BatchStream
from reelcap.training.engine.timer import StepClock
from reelcap.training.objectives import CrossEntropy, SelfCritical
from reelcap.training.run.run import Run, RunRecord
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
        self.run, self.config, self.model = run, run.recipe.stages()[stage], run.new_model(stage)
        self.network = self.model.network
        load_weights(self.network, run.model_folder("xe") / WEIGHTS)
        self.network.to(device).train(self.config.dropout)
        captions = SENTENCES if stage == "xe" else self.config.captions
        odds = run.consensus.odds(self.config)
        seed = run.recipe.seed, run.stage_steps()[stage].start
        stream = BatchStream(ShardFolder(run.data), self.model, CLIPS, captions, seed, odds)
        self.batches = list(stream.batches(range(steps), 0, 1, device))
        self.objective, self.optimizer = CrossEntropy(), optimizer_of(self.network, fused=True)
        if stage == "scst":
            config = self.config.model_copy(update={"samples": SENTENCES, "baseline": "others"})
            scorer, tokenizer = InlineScorer(run.rewards()), self.model.tokenizer
            self.objective = SelfCritical(config, scorer, tokenizer, run.card.decode_tokens, {}, StepClock(device))

    def take_all(self, precision: str, which: slice = slice(None)) -> None:
        torch.manual_seed(0)
        for batch in self.batches[which]:
            with autocast(precision, self.network.device):
                loss = loss_of(self.objective(self.network, batch))
            update(self.network, self.optimizer, loss, self.config.clip_norm)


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
