"""A run folder's run.json, by which a later command knows whether it resumes the same run."""

from typing import ClassVar

from reelcap.base.files import Document
from reelcap.base.storage.folders import RUN
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ModelCard
from reelcap.training.config.recipe import Recipe

# Changing these does not change what is being trained, so a run may resume with other values.
HARMLESS_KEYS = ("cluster.", "checkpoint.", "deepspeed.", "mlflow.", "precision", "profile.")


class RunRecord(Document):
    FILE: ClassVar[str] = RUN.document
    KIND: ClassVar[str] = "run folder"
    VERSION: ClassVar[int] = 2

    recipe: Recipe
    data_fingerprint: str
    card: ModelCard | None = None  # None in format 1
    text_warnings: tuple[str, ...] = ()  # so that a resume need not tokenize the text again
    mlflow_run: str | None = None
    mlflow_behind: bool = False  # true until the store has the whole of a finished run

    def changed_keys(self, recipe: Recipe) -> list[str]:
        old, new = self.recipe.flat(), recipe.flat()
        return [key for key in old | new if old.get(key) != new.get(key) and not key.startswith(HARMLESS_KEYS)]

    def changes(self, recipe: Recipe, shards: ShardFolder) -> list[str]:
        """Describe each difference that would make it another run."""
        old, new = self.recipe.flat(), recipe.flat()
        changes = [f"{key} was {old.get(key)}, now {new.get(key)}" for key in self.changed_keys(recipe)]
        return changes if self.data_fingerprint == shards.manifest.fingerprint() else [*changes, "the shards differ"]
