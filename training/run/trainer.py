"""The training loop that every worker runs. It needs a process group, and knows nothing of Ray."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import distributed

from reelcap.base.errors import ReelcapError
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.scores import main_metric
from reelcap.inference.model_folder import Model
from reelcap.models.batch import Batch
from reelcap.models.card import ModelCard, ValidationResult
from reelcap.models.policy import Policy
from reelcap.training.engine.engine import Engine
from reelcap.training.engine.loader import STEP_SEED, BatchLoader
from reelcap.training.engine.timer import StepTimer, tracing
from reelcap.training.objectives import Objective, Supervised
from reelcap.training.objectives.rewards import RewardScorer
from reelcap.training.objectives.self_critical import SelfCritical
from reelcap.training.run.checkpoints import TrainState
from reelcap.training.run.model import trainable_model
from reelcap.training.run.run import Run
from reelcap.training.run.validation import Validator
from reelcap.training.tracking.events import Event, StepEvent, ValidationEvent


class Trainer:
    def __init__(
        self,
        run: Run,
        device: torch.device,
        scorer: RewardScorer | None,
        report: Callable[[Event], None],
        asked_to_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """`scorer` is needed only for a self-critical stage. Only the first worker reports and writes."""
        self.run, self.recipe, self.device, self.scorer, self.report = run, run.recipe, device, scorer, report
        self.asked_to_stop, self._stopping, self.timer = asked_to_stop, False, StepTimer(device)
        self.rank, self.world = distributed.get_rank(), distributed.get_world_size()
        self.shards = ShardFolder(run.data)
        self.validator = Validator(self.shards, run.card.task)
        self._since_checkpoint: list[Event] = []

    def train(self) -> None:
        """Continue from the last checkpoint to the end of the recipe or, if asked to stop, to a new checkpoint."""
        for stage, steps in self.run.stage_steps().items():
            if self._stopping:
                return
            shared: list[Any] = [None if self.rank else self.run.train_state()]
            distributed.broadcast_object_list(shared)
            state: TrainState = shared[0]
            if state.step < steps.stop:
                self._train_stage(stage, steps, state)

    def _train_stage(self, stage: str, steps: range, state: TrainState) -> None:
        config, passes = self.recipe.stages()[stage], self.recipe.deepspeed.accumulate
        model, engine = self._restore(stage, steps, state)
        loader = BatchLoader(
            shards=self.shards,
            processor=model.processor,
            stage=stage,
            batch_clips=config.batch_clips,
            captions=config.captions,
            seed=(self.recipe.seed, steps.start),
            weights=self.run.consensus.weights(config) if self.run.draws_by_consensus else None,
            augmentation=self.recipe.augment,
        )
        remaining = range(state.step - steps.start, config.steps)
        with (
            closing(engine),
            closing(loader.batches(remaining, self.rank, self.world, self.device, passes)) as stream,
            tracing(self.recipe.profile, None if self.rank else self.run.trace_file(stage)) as step_profiler,
        ):
            if self.recipe.validate_first and not state.step and not state.best:
                self._checkpoint(model, engine, stage, state, validate=True)
            self.timer.restart()
            for step in remaining:
                with self.timer.part("data"):
                    batches = list(islice(stream, passes))
                metrics = engine.step(batches, step, self._pass_seeds(loader.seed, step))
                self._stopping, digest = self._synchronise(batches)
                metrics |= self.timer.lap() | {"cluster/workers": self.world}
                metrics["throughput/clips_per_second"] = config.batch_clips / metrics["time/step"]
                state.step += 1
                self._emit(StepEvent(stage, state.step, metrics, digest))
                step_profiler()
                validate = (step + 1) % config.validate_every == 0 or state.step == steps.stop
                if validate or self._stopping or state.step % self.recipe.checkpoint.every == 0:
                    self._checkpoint(model, engine, stage, state, validate=validate)
                    self.timer.restart()
                if self._stopping:
                    break

    def _restore(self, stage: str, steps: range, state: TrainState) -> tuple[Model, Engine]:
        """A stage after the first begins from the best weights of the one before, with a new optimiser."""
        model, checkpoints = trainable_model(self.run, stage), self.run.checkpoints
        checkpoints.load_weights(state, model.policy)
        if state.step == steps.start > 0:
            model.policy.load(self.run.model_folder(self.run.stage_before(stage)))
        model.policy.set_precision(self.recipe.precision, self.device)
        model.policy.to(self.device)
        objective = self._objective(stage, state, model.policy)
        engine = Engine(model.policy, objective, self.recipe.stages()[stage], self.recipe, self.timer)
        if state.step > steps.start:
            checkpoints.load_optimizer(state, engine)
        return model, engine

    def _objective(self, stage: str, state: TrainState, policy: Policy) -> Objective:
        if stage != "scst":
            return Supervised(stage)
        assert self.scorer is not None
        config, bests, reference = self.recipe.scst, state.reward_bests, None
        if config.kl:
            folder = self.run.reference_folder()
            reference = policy.reference(folder) or Model.load(folder, self.device).policy
        return SelfCritical(config, self.run.card, self.scorer, bests=bests, timer=self.timer, reference=reference)

    def _pass_seeds(self, seed: Sequence[int], step: int) -> list[int]:
        """Seed the dropout and sampling of each of this worker's passes."""
        passes = self.recipe.deepspeed.accumulate
        own = range(self.rank * passes, (self.rank + 1) * passes)
        return [int(np.random.default_rng([*seed, STEP_SEED, step, number]).integers(2**63)) for number in own]

    def _synchronise(self, batches: Sequence[Batch]) -> tuple[bool, int]:
        """Return whether any worker was asked to stop, and a digest of the clips that all of them saw."""
        digest = sum(zlib.crc32(clip.encode()) for batch in batches for clip in batch.ids)
        shared = torch.tensor([self.asked_to_stop(), digest], device=self.device)
        distributed.all_reduce(shared)
        stops, digest = shared.tolist()
        return stops > 0, digest

    def _emit(self, event: Event) -> None:
        if self.rank == 0:
            self._since_checkpoint.append(event)
            self.report(event)

    def _checkpoint(self, model: Model, engine: Engine, stage: str, state: TrainState, *, validate: bool) -> None:
        with engine.zero_state.gathered_weights():
            if not all(weight.isfinite().all() for weight in model.policy.parameters()):
                raise ReelcapError(f"the weights stopped being finite by step {state.step}: lower the learning rate")
            if validate:
                self._validate(model, stage, state)
        if self.rank == 0:
            self.run.journal.write(state.step, self._since_checkpoint)
            self._since_checkpoint = []
        self.run.checkpoints.save(state, engine)

    def _validate(self, model: Model, stage: str, state: TrainState) -> None:
        """Keep the best model of the stage, and of the run. Of a model's own stage, the last is kept."""
        is_scored = stage not in self.recipe.own_stages
        scores, shown = self.validator(model) if is_scored else ({}, [])
        if self.rank:
            return
        result, folder = ValidationResult(stage=stage, step=state.step, scores=scores), self.run.model_folder(stage)
        if not is_scored:
            model.save(folder, result, self.shards)
            return
        is_best = all(_beats(result, earlier) for earlier in state.best.values())
        if stage not in state.best or _beats(result, state.best[stage]):
            model.save(folder, result, self.shards)
            state.best[stage] = result
        elif state.step == self.run.stage_steps()[stage].stop:
            # The folder may hold a better model from steps that were lost, and taken again by other workers.
            state.best[stage] = ModelCard.load(folder).validated or state.best[stage]
        if is_best:
            model.save(self.run.model_folder(), result, self.shards)
        if scores:
            self._emit(ValidationEvent(result, is_best, shown))


def _beats(result: ValidationResult, earlier: ValidationResult) -> bool:
    """Without a validation split, the later model wins."""
    metric = main_metric(result.scores)
    return not result.scores or result.scores[metric] > earlier.scores[metric]
