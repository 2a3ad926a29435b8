"""A run: its recipe, its stages and where its files are."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import torch
from rich.console import Console

from reelcap.base.errors import ReelcapError
from reelcap.base.files import settle_replacement
from reelcap.base.storage import Location
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.metrics.minimum_risk import Frequencies
from reelcap.eval.rewards import Rewards
from reelcap.eval.rewards.statistics import RewardStatistics
from reelcap.models.card import ModelCard
from reelcap.models.judges import CLIP_MODEL, FLUENCY_MODEL, english_only
from reelcap.training.config.recipe import Recipe
from reelcap.training.engine.consensus import Consensus
from reelcap.training.judges.panel import Panel
from reelcap.training.judges.pictures import ensure_pictures
from reelcap.training.run.checkpoints import Checkpointer, TrainState
from reelcap.training.run.statistics import TrainingText
from reelcap.training.tracking.events import Journal

JOURNAL, STATISTICS, TRACES = "journal", "statistics", "traces"
START = "start"  # stands for a stage, for the weights that the first one begins with
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Run:
    """All that a worker needs to be told."""

    recipe: Recipe
    data: Location
    out: Location
    card: ModelCard
    text_warnings: tuple[str, ...] = ()  # about the training text that its tokenizers and limits leave out
    # A new run's processor, until the folder has its files.
    processor_files: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def checkpoints(self) -> Checkpointer:
        return Checkpointer(self.out / "checkpoints", self.recipe.checkpoint.keep)

    @property
    def journal(self) -> Journal:
        return Journal(self.out / JOURNAL)

    @property
    def consensus(self) -> Consensus:
        return Consensus(self._reward_statistics())

    @property
    def draws_by_consensus(self) -> bool:
        return not self.card.task.translates and any(stage.consensus for stage in self.recipe.stages().values())

    @property
    def total_steps(self) -> int:
        return sum(stage.steps for stage in self.recipe.stages().values())

    def stage_steps(self) -> dict[str, range]:
        """The steps of each stage, counted from 0 through all stages."""
        steps, first = {}, 0
        for name, stage in self.recipe.stages().items():
            steps[name] = range(first, first + stage.steps)
            first += stage.steps
        return steps

    def model_folder(self, stage: str | None = None) -> Location:
        """The best model of one stage, or of the whole run."""
        return self.out / "stages" / stage if stage else self.out / "model"

    def stage_before(self, stage: str) -> str | None:
        stages = list(self.recipe.stages())
        return stages[at - 1] if (at := stages.index(stage)) else None

    def reference_folder(self) -> Location:
        """The model that the self-critical stage starts from."""
        return self.model_folder(self.stage_before("scst") or START)

    def trace_file(self, stage: str) -> Location:
        return self.out / TRACES / f"{stage}.json"

    def train_state(self) -> TrainState:
        if (state := self.checkpoints.latest()) is None:
            raise ReelcapError(f"{self.out} holds no checkpoint here: every node must see the same output folder")
        return state

    def recover(self) -> list[str]:
        """Go back to the newest whole checkpoint, and return warnings about those after it."""
        warnings, state = self.checkpoints.recover(), self.checkpoints.latest()
        self.journal.forget_after(state.step if state else 0)
        for stage in (None, START, *self.recipe.stages()):
            settle_replacement(self.model_folder(stage))
        return warnings

    def write_statistics(self, shards: ShardFolder, *, replace: bool) -> None:
        """Count what decoding and the rewards need to know of the captions, where it is missing or to be replaced."""
        text = TrainingText(shards, self.card.task)
        if self.draws_by_consensus or self.recipe.scst.steps:
            text.ensure_reward_statistics(self.card.scored_as, self.out / STATISTICS)
        if replace or not (self.out / Frequencies.FILE).exists():
            Frequencies.count(text.references(), self.card.scored_as).save(self.out)

    def rewards(self) -> Rewards:
        """Return the self-critical stage's rewards, which hold no captions."""
        judged, device = self.recipe.judged_rewards, None if self.recipe.cluster.reward_device == "gpu" else _CPU
        judges = self.judges(judged, device) if judged else None  # without them an actor imports no PyTorch
        return Rewards(self._reward_statistics(), list(self.recipe.scst.reward_weights), judges)

    def judges(self, scores: Collection[str], device: torch.device | None = _CPU) -> Panel:
        """Return the judges that `scores` need. Raises ReelcapError if a default one does not know the language."""
        config, lang, clip_model, fluency_model = self.recipe.judges, self.card.scored_as, None, None
        if set(scores) - {"fluency"}:
            clip_model = config.clip_model or english_only(CLIP_MODEL, "judges.clip_model", lang)
        if "fluency" in scores:
            fluency_model = config.fluency_model or english_only(FLUENCY_MODEL, "judges.fluency_model", lang)
        return Panel(clip_model, fluency_model, self.out / STATISTICS, device)

    def prepare_judges(self, shards: ShardFolder, console: Console) -> None:
        """Embed the pictures, and raise ReelcapError now for a judge that would not load later."""
        judges = self.judges(self.recipe.judged_scores)
        if judges.clip_model:
            ensure_pictures(shards, self.card.task, judges.clip_model, judges.folder, console)
        judges.load()

    def _reward_statistics(self) -> RewardStatistics:
        text = TrainingText(ShardFolder(self.data), self.card.task)
        return text.reward_statistics(self.card.scored_as, self.out / STATISTICS)
