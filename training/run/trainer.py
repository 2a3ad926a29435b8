"""The training loop that every worker runs. It needs a process group, and knows nothing of Ray."""

import gc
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
from reelcap.training.run.checkpoint_writer import CheckpointWriter
from reelcap.training.run.checkpoints import TrainState
from reelcap.training.run.run import Run
from reelcap.training.run.selection import replaces
from reelcap.training.run.stage_weights import restore_stage
from reelcap.training.run.validation import NOT_VALIDATED, Validator
from reelcap.training.tracking.events import Event, ShownCaption, StepEvent, ValidationEvent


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
        self.validator = Validator(run, self.shards)
        self._since_checkpoint: list[Event] = []

    def train(self) -> None:
        """Continue from the last checkpoint to the end of the recipe or, if asked to stop, to a new checkpoint."""
        has_trained = False
        for stage, steps in self.run.stage_steps().items():
            if self._stopping:
                return
            if has_trained:
                gc.collect()  # cycles hold the last stage's model and optimiser
            shared: list[Any] = [None if self.rank else self.run.train_state()]
            distributed.broadcast_object_list(shared)
            state: TrainState = shared[0]
            if state.step < steps.stop:
                self._train_stage(stage, steps, state)
                has_trained = True

    def _train_stage(self, stage: str, steps: range, state: TrainState) -> None:
        config, passes = self.recipe.stages()[stage], self.recipe.deepspeed.accumulate
        model, engine, writer = self._restore(stage, steps, state)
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
            closing(writer),
            closing(loader.batches(remaining, self.rank, self.world, self.device, passes)) as stream,
            tracing(self.recipe.profile, None if self.rank else self.run.trace_file(stage)) as step_profiler,
        ):
            if self.recipe.validate_first and not state.step and not state.best:
                self._validate(model, engine, stage, state)
                self._write_journal(state)
                if self.rank == 0:
                    self.run.checkpoints.commit(state)
            self.timer.restart()
            for step in remaining:
                with self.timer.part("data"):
                    batches = list(islice(stream, passes))
                metrics = engine.step(batches, step, self._pass_seeds(loader.seed, step), writer.before_update)
                self._stopping, digest = self._synchronise(batches, writer)
                metrics |= self.timer.lap() | {"cluster/workers": self.world}
                metrics["throughput/clips_per_second"] = config.batch_clips / metrics["time/step"]
                state.step += 1
                self._emit(StepEvent(stage, state.step, metrics, digest))
                step_profiler()
                validate = (step + 1) % config.validate_every == 0 or state.step == steps.stop
                if validate or self._stopping or state.step % self.recipe.checkpoint.every == 0:
                    self._before_checkpoint(model, engine, stage, state, validate=validate)
                    writer.start(state)
                    self.timer.restart()
                if self._stopping:
                    break
            writer.finish()

    def _restore(self, stage: str, steps: range, state: TrainState) -> tuple[Model, Engine, CheckpointWriter]:
        """Each stage begins with a new optimiser."""
        model, reference, sharding, checkpointed = restore_stage(self.run, stage, state, self.device)
        objective = self._objective(stage, state, reference)
        engine = Engine(model.policy, objective, self.recipe.stages()[stage], self.recipe, self.timer, sharding)
        if state.step > steps.start:
            self.run.checkpoints.load_optimizer(state, engine)
        return model, engine, CheckpointWriter(self.run.checkpoints, engine, checkpointed)

    def _objective(self, stage: str, state: TrainState, reference: Policy | None) -> Objective:
        if stage != "scst":
            return Supervised(stage)
        assert self.scorer is not None
        config, card, bests, phrases = self.recipe.scst, self.run.card, state.reward_bests, state.phrases
        return SelfCritical(
            config, card, self.scorer, bests=bests, timer=self.timer, reference=reference, phrases=phrases
        )

    def _pass_seeds(self, seed: Sequence[int], step: int) -> list[int]:
        """Seed the dropout and sampling of each of this worker's passes."""
        passes = self.recipe.deepspeed.accumulate
        own = range(self.rank * passes, (self.rank + 1) * passes)
        return [int(np.random.default_rng([*seed, STEP_SEED, step, number]).integers(2**63)) for number in own]

    def _synchronise(self, batches: Sequence[Batch], writer: CheckpointWriter) -> tuple[bool, int]:
        """Return whether any worker was asked to stop, and a digest of the clips that all of them saw.

        A checkpoint that all have written is finished here.
        """
        digest = sum(zlib.crc32(clip.encode()) for batch in batches for clip in batch.ids)
        shared = torch.tensor([self.asked_to_stop(), digest, writer.is_writing], device=self.device)
        distributed.all_reduce(shared)
        stops, digest, writers = shared.tolist()
        if not writers:
            writer.finish()
        return stops > 0, digest

    def _emit(self, event: Event) -> None:
        if self.rank == 0:
            self._since_checkpoint.append(event)
            self.report(event)

    def _before_checkpoint(
        self, model: Model, engine: Engine, stage: str, state: TrainState, *, validate: bool
    ) -> None:
        if not engine.has_finite_weights():
            raise ReelcapError(f"the weights stopped being finite by step {state.step}: lower the learning rate")
        if validate:
            self._validate(model, engine, stage, state)
        self._write_journal(state)

    def _write_journal(self, state: TrainState) -> None:
        if self.rank == 0:
            self.run.journal.write(state.step, self._since_checkpoint)
            self._since_checkpoint = []

    def _validate(self, model: Model, engine: Engine, stage: str, state: TrainState) -> None:
        with engine.running():
            scores, parts, shown = NOT_VALIDATED if stage in self.recipe.own_stages else self.validator(model)
        with engine.serving():
            if self.rank == 0:
                result = ValidationResult(stage=stage, step=state.step, scores=scores, parts=parts)
                self._keep_best(model, result, state, shown)

    def _keep_best(self, model: Model, result: ValidationResult, state: TrainState, shown: list[ShownCaption]) -> None:
        """Keep the best model of the stage, and of the run. Of a model's own stage, the last is kept."""
        stage, folder = result.stage, self.run.model_folder(result.stage)
        if stage in self.recipe.own_stages:
            model.save(folder, result, self.shards)
            return
        clips = len(self.validator.examples)
        is_best = all(replaces(result, earlier, clips) for earlier in (state.first, *state.best.values()) if earlier)
        if not state.step:
            state.first = result
        if stage not in state.best or replaces(result, state.best[stage], clips):
            model.save(folder, result, self.shards)
            state.best[stage] = result
        elif state.step == self.run.stage_steps()[stage].stop:
            # The folder may hold a better model from steps that were lost, and taken again by other workers.
            state.best[stage] = ModelCard.load(folder).validated or state.best[stage]
        if is_best:
            model.save(self.run.model_folder(), result, self.shards)
        if result.scores:
            self._emit(ValidationEvent(result, is_best, shown))
