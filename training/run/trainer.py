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
from reelcap.inference.model_folder import WEIGHTS, Model, ModelCard, Validated
from reelcap.models.tuning import load_merged_weights
from reelcap.models.weights import read_tensors
from reelcap.training.engine.engine import Engine
from reelcap.training.engine.loader import Batch, BatchStream
from reelcap.training.engine.timer import StepClock, tracing
from reelcap.training.objectives import CrossEntropy, Detection, Objective, RewardScorer, SelfCritical
from reelcap.training.run.checkpoints import Position
from reelcap.training.run.run import Run
from reelcap.training.run.validation import Validator
from reelcap.training.tracking.events import Checked, Event, Stepped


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
        self.asked_to_stop, self.clock = asked_to_stop, StepClock(device)
        self.rank, self.world = distributed.get_rank(), distributed.get_world_size()
        self.shards = ShardFolder(run.data)
        self.validator = Validator(self.shards, run.card)
        self._since_checkpoint: list[Event] = []

    def train(self) -> None:
        """Continue from the last checkpoint to the end of the recipe or, if asked to stop, to a new checkpoint."""
        for stage, steps in self.run.stage_steps().items():
            agreed: list[Any] = [None if self.rank else self.run.position()]
            distributed.broadcast_object_list(agreed)
            if agreed[0].step < steps.stop and not self._train_stage(stage, steps, agreed[0]):
                return

    def _train_stage(self, stage: str, steps: range, position: Position) -> bool:
        """False if it was asked to stop."""
        config, passes = self.recipe.stages()[stage], self.recipe.deepspeed.accumulate
        model, engine = self._restore(stage, steps, position)
        seed = (self.recipe.seed, steps.start)
        odds = self.run.consensus.odds(config) if self.run.draws_by_consensus else None
        stream = BatchStream(
            self.shards,
            model,
            config.batch_clips,
            config.captions,
            seed,
            odds,
            stage == "detector",
            self.recipe.augment,
        )
        remaining, own = (
            range(position.step - steps.start, config.steps),
            range(self.rank * passes, (self.rank + 1) * passes),
        )
        with (
            closing(engine),
            closing(stream.batches(remaining, self.rank, self.world, self.device, passes)) as coming,
            tracing(self.recipe.profile, None if self.rank else self.run.trace_file(stage)) as traced,
        ):
            self.clock.restart()
            for done in remaining:
                with self.clock.part("data"):
                    batches = list(islice(coming, passes))
                seeds = [int(np.random.default_rng([*seed, 4, done, part]).integers(2**63)) for part in own]
                metrics = engine.step(batches, done, seeds)
                stop, digest = self._confer(batches)
                metrics |= self.clock.lap() | {"cluster/workers": self.world}
                metrics["throughput/clips_per_second"] = config.batch_clips / metrics["time/step"]
                position.step += 1
                if self.rank == 0:
                    self._announce(Stepped(stage, position.step, metrics, digest))
                traced()
                validate = (done + 1) % config.validate_every == 0 or position.step == steps.stop
                if validate or stop or position.step % self.recipe.checkpoint.every == 0:
                    self._save(model, engine, stage, position, validate)
                    self.clock.restart()
                if stop:
                    return False
        return True

    def _confer(self, batches: Sequence[Batch]) -> tuple[bool, int]:
        """Whether any worker was asked to stop, and a digest of the clips that all of them saw."""
        digest = sum(zlib.crc32(clip.encode()) for batch in batches for clip in batch.ids)
        shared = torch.tensor([self.asked_to_stop(), digest], device=self.device)
        distributed.all_reduce(shared)
        stops, digest = shared.tolist()
        return stops > 0, digest

    def _announce(self, event: Event) -> None:
        self._since_checkpoint.append(event)
        self.report(event)

    def _restore(self, stage: str, steps: range, position: Position) -> tuple[Model, Engine]:
        """A stage after the first begins from the best weights of the one before, with a new optimiser."""
        model = self.run.new_model(stage)
        self.run.checkpoints.load_weights(position, model.network)
        if position.step == steps.start > 0:
            earlier = self.run.model_folder(self.run.stage_before(stage))
            load_merged_weights(model.network, read_tensors(earlier / WEIGHTS))
        state = self.run.checkpoints.optimizer_state(position) if position.step > steps.start else {}
        model.network.to(self.device)
        objective = self._objective(stage, model, position)
        engine = Engine(model.network, objective, self.recipe.stages()[stage], self.recipe, self.clock)
        engine.partitions.load_optimizer_state(state)
        if position.step > steps.start and position.loss_scale:
            engine.loss_scale = position.loss_scale
        return model, engine

    def _objective(self, stage: str, model: Model, position: Position) -> Objective:
        if stage != "scst":
            return Detection() if stage == "detector" else CrossEntropy()
        assert self.scorer is not None
        reference = Model.load(self.run.reference_folder(), self.device).network if self.recipe.scst.kl else None
        return SelfCritical(
            self.recipe.scst,
            self.scorer,
            model.tokenizer,
            model.card.decode_tokens,
            position.reward_bests,
            self.clock,
            model.card.lang,
            reference,
        )

    def _save(self, model: Model, engine: Engine, stage: str, position: Position, validate: bool) -> None:
        optimizer, position.loss_scale = engine.partitions.optimizer_state(), engine.loss_scale
        with engine.partitions.whole_weights():
            if not all(weight.isfinite().all() for weight in model.network.parameters()):
                raise ReelcapError(f"the weights stopped being finite by step {position.step}: lower the learning rate")
            # A detector has no captions to score.
            scores, examples = self.validator(model) if validate and stage != "detector" else ({}, [])
            if self.rank:
                return
            if validate:
                validated = Validated(stage=stage, step=position.step, scores=scores)
                is_best = self._keep_if_best(model, validated, position)
                if scores:
                    self._announce(Checked(validated, is_best, examples))
            self.run.journal.write(position.step, self._since_checkpoint)
            self._since_checkpoint = []
            self.run.checkpoints.save(position, model.network, optimizer)

    def _keep_if_best(self, model: Model, validated: Validated, position: Position) -> bool:
        """Keep the best model of the stage, and of the run. Of a detector the last is kept."""
        stage = validated.stage
        if stage == "detector":
            model.save(self.run.model_folder(stage), validated, self.shards)
            return False
        is_best = all(validated.beats(earlier) for earlier in position.best.values())
        if validated.beats(position.best.get(stage)):
            model.save(self.run.model_folder(stage), validated, self.shards)
            position.best[stage] = validated
        elif validated.step == self.run.stage_steps()[stage].stop:
            # The folder may hold a better model from steps that were lost, and taken again by other workers.
            position.best[stage] = ModelCard.load(self.run.model_folder(stage)).validated or position.best[stage]
        if is_best:
            model.save(self.run.model_folder(), validated, self.shards)
        return is_best
