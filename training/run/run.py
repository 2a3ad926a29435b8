"""A run: its recipe, its stages and where its files are."""

from dataclasses import dataclass
from typing import ClassVar

from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document, settle_replacement
from reelcap.base.plugins import import_named, is_import_path
from reelcap.base.settings import LanguageSpec
from reelcap.base.storage import Location
from reelcap.base.storage.folders import RUN
from reelcap.datasets.examples import training_references
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.rewards import MetricRewards
from reelcap.inference.model_folder import Model, ModelCard
from reelcap.models.tuning import recompute_activations, set_tuning
from reelcap.training.config.recipe import Recipe
from reelcap.training.engine.consensus import Consensus
from reelcap.training.run.checkpoints import Checkpoints, Position
from reelcap.training.tracking.journal import Journal

# Changing these does not change what is being trained, so a run may resume with other values.
HARMLESS_KEYS = ("cluster.", "checkpoint.", "deepspeed.", "mlflow.", "precision", "profile.")
JOURNAL, CONSENSUS, TRACES = "journal", "consensus", "traces"
START = "start"  # stands for a stage, for the weights that the first one begins with


class RunRecord(Document):
    FILE: ClassVar[str] = RUN.document
    KIND: ClassVar[str] = "run folder"
    VERSION: ClassVar[int] = 2

    recipe: Recipe
    data_fingerprint: str
    card: ModelCard | None = None  # None in format 1
    language: LanguageSpec | None = None  # format 1's part of the card
    text_warnings: tuple[str, ...] = ()  # so that a resume need not tokenize the text again
    mlflow_run: str | None = None
    mlflow_behind: bool = False  # true until the store has the whole of a finished run


@dataclass(frozen=True)
class Run:
    """All that a worker needs to be told."""

    recipe: Recipe
    data: Location
    out: Location
    card: ModelCard
    text_warnings: tuple[str, ...] = ()  # about the training text that its tokenizers and limits leave out

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.out / "checkpoints", self.recipe.checkpoint.keep)

    @property
    def journal(self) -> Journal:
        return Journal(self.out / JOURNAL)

    @property
    def consensus(self) -> Consensus:
        return Consensus(self.out / CONSENSUS)

    @property
    def draws_by_consensus(self) -> bool:
        return not self.card.source_lang and any(stage.consensus for stage in self.recipe.stages().values())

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

    def position(self) -> Position:
        if (position := self.checkpoints.latest()) is None:
            raise ReelcapError(f"{self.out} holds no checkpoint here: every node must see the same output folder")
        return position

    def recover(self) -> list[str]:
        """Go back to the newest whole checkpoint, and return warnings about those after it."""
        warnings, position = self.checkpoints.recover(), self.checkpoints.latest()
        self.journal.forget_after(position.step if position else 0)
        for stage in (None, START, *self.recipe.stages()):
            settle_replacement(self.model_folder(stage))
        return warnings

    def rewards(self) -> MetricRewards:
        references = training_references(ShardFolder(self.data), self.card.lang, self.card.source_lang)
        return MetricRewards(references, self.card.tokenize_as, list(self.recipe.scst.reward_weights))

    def new_model(self, stage: str | None = None) -> Model:
        """Only the weights that train in `stage` want gradients."""
        if is_import_path(self.card.model.name):
            import_named(self.card.model.name)
        model = Model.create(self.card, self.out)
        for name, part in model.network.parts().items():
            set_tuning(part, self.recipe.tuning(name, self.card.visual), self.recipe.part(name).rank)
            if self.recipe.deepspeed.checkpoint_activations:
                recompute_activations(part)
        if self.card.model.tag_count:
            if stage == "detector":
                model.network.requires_grad_(False)
            model.network.captioner.detector.requires_grad_(stage == "detector")
        return model


def run_record(recipe: Recipe, shards: ShardFolder, card: ModelCard | None = None) -> RunRecord:
    return RunRecord(recipe=recipe, data_fingerprint=shards.manifest.fingerprint(), card=card)


def changed_keys(before: RunRecord, now: RunRecord) -> list[str]:
    old, new = before.recipe.flat(), now.recipe.flat()
    keys = [key for key in old | new if old.get(key) != new.get(key) and not key.startswith(HARMLESS_KEYS)]
    changes = [f"{key} was {old.get(key)}, now {new.get(key)}" for key in keys]
    return changes + ["the shards differ"] * (before.data_fingerprint != now.data_fingerprint)
