"""The training loop that every worker runs. It needs a process group, and knows nothing of Ray."""

import time
from collections.abc import Callable
from contextlib import closing

import numpy as np
import torch
from torch import distributed

from reelcap.datasets.reader import ShardFolder
from reelcap.models.weights import load_weights
from reelcap.training.batches import BatchStream, caption_odds
from reelcap.training.checkpoints import Position
from reelcap.training.engine import Engine
from reelcap.training.events import Checked, Event, Stepped
from reelcap.training.model_folder import WEIGHTS, Model, Validated
from reelcap.training.objectives import CrossEntropy, Detection, Objective, RewardScorer, SelfCritical
from reelcap.training.run import Run
from reelcap.training.validation import Validator


class Trainer:
    def __init__(
        self, run: Run, device: torch.device, scorer: RewardScorer | None, report: Callable[[Event], None]
    ) -> None:
        """`scorer` is needed only for a self-critical stage. Only the first worker calls `report`."""
        self.run, self.recipe, self.device, self.scorer, self.report = run, run.recipe, device, scorer, report
        self.rank, self.world = distributed.get_rank(), distributed.get_world_size()
        self.shards = ShardFolder(run.data)
        self.validator = Validator(self.shards, run.card)
        self._since_checkpoint: list[Event] = []

    def train(self) -> None:
        """Continue from the last checkpoint to the end of the recipe."""
        for stage, steps in self.run.stage_steps().items():
            position = self.run.position()
            distributed.barrier()  # every worker has read the position before the first one moves it
            if position.step < steps.stop:
                self._train_stage(stage, steps, position)
                distributed.barrier()  # the stage's last checkpoint is written

    def _train_stage(self, stage: str, steps: range, position: Position) -> None:
        config = self.recipe.stages()[stage]
        model, engine = self._restore(stage, steps, position)
        seed = (self.recipe.seed, steps.start)
        odds = {} if model.card.source_lang else caption_odds(self.shards, model.card.lang, config.consensus)
        stream = BatchStream(self.shards, model, config.batch_clips, config.captions, seed, odds, stage == "detector")
        remaining = range(position.step - steps.start, config.steps)
        with closing(stream.batches(remaining, self.rank, self.world, self.device)) as batches:
            for done in remaining:
                started = time.perf_counter()
                batch = next(batches)
                loaded = time.perf_counter()
                torch.manual_seed(int(np.random.default_rng([*seed, 4, done, self.rank]).integers(2**63)))
                metrics = engine.step(batch, done)
                seconds = time.perf_counter() - started
                metrics |= {"time/data": loaded - started, "time/step": seconds}
                metrics["throughput/clips_per_second"] = config.batch_clips / seconds
                position.step += 1
                if self.rank == 0:
                    self._announce(Stepped(stage, position.step, metrics))
                validate = (done + 1) % config.validate_every == 0 or position.step == steps.stop
                if validate:
                    self._validate(model, stage, position)
                if self.rank == 0 and (validate or position.step % self.recipe.checkpoint.every == 0):
                    self.run.journal.append(self._since_checkpoint)
                    self._since_checkpoint = []
                    self.run.checkpoints.save(position, model.network, engine.optimizer_state())

    def _announce(self, event: Event) -> None:
        self._since_checkpoint.append(event)
        self.report(event)

    def _restore(self, stage: str, steps: range, position: Position) -> tuple[Model, Engine]:
        """A stage after the first begins from the best weights of the one before, with a new optimiser."""
        model = self.run.new_model(stage)
        if position.step == steps.start > 0:
            earlier = list(self.recipe.stages())[list(self.recipe.stages()).index(stage) - 1]
            load_weights(model.network, self.run.model_folder(earlier) / WEIGHTS)
        else:
            self.run.checkpoints.load_weights(position, model.network)
        model.network.to(self.device)
        objective = self._objective(stage, model, position)
        engine = Engine(model.network, objective, self.recipe.stages()[stage], self.recipe)
        if position.step > steps.start:
            engine.load_optimizer_state(self.run.checkpoints.optimizer_state(position))
        return model, engine

    def _objective(self, stage: str, model: Model, position: Position) -> Objective:
        if stage != "scst":
            return Detection() if stage == "detector" else CrossEntropy()
        assert self.scorer is not None
        return SelfCritical(
            self.recipe.scst, self.scorer, model.tokenizer, model.card.max_tokens, position.reward_bests
        )

    def _validate(self, model: Model, stage: str, position: Position) -> None:
        """Keep the best model of the stage, and of the run. A detector has no captions to score: its last is kept."""
        if stage == "detector":
            if self.rank == 0:
                model.save(
                    self.run.model_folder(stage), Validated(stage=stage, step=position.step, scores={}), self.run.data
                )
            return
        scores, examples = self.validator(model)
        if self.rank:
            return
        validated = Validated(stage=stage, step=position.step, scores=scores)
        is_best = all(validated.beats(earlier) for earlier in position.best.values())
        if validated.beats(position.best.get(stage)):
            model.save(self.run.model_folder(stage), validated, self.run.data)
            position.best[stage] = validated
        if is_best:
            model.save(self.run.model_folder(), validated, self.run.data)
        if scores:
            self._announce(Checked(validated, is_best, examples))
