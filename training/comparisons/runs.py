"""The runs of a comparison: one for each variant and seed, and their parent in MLflow."""

import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import ClassVar, Self

from mlflow.entities import Metric
from mlflow.exceptions import MlflowException

from reelcap import __version__
from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document
from reelcap.base.storage import Location
from reelcap.base.storage.folders import COMPARISON, OUTCOME, RUN
from reelcap.training.comparisons.data import ComparisonData
from reelcap.training.comparisons.table import Comparison
from reelcap.training.comparisons.variants import SEED_IS_SET, Trial, VariantSet
from reelcap.training.config.recipe import Recipe
from reelcap.training.run.folder import refuse_another_run
from reelcap.training.run.planning import plan_run
from reelcap.training.run.run import Run
from reelcap.training.tracking import mlflow_store


def check_runs(variant_set: VariantSet, out: Location, overrides: Mapping[str, object]) -> None:
    """Raise for the mistakes that show without the data."""
    if "seed" in overrides:
        raise ReelcapError(SEED_IS_SET)
    COMPARISON.check_output(out)
    for name in variant_set.trained:
        variant_set.recipe_of(name, overrides)


def plan_runs(
    variant_set: VariantSet, data: ComparisonData, out: Location, seeds: int, overrides: Mapping[str, object]
) -> dict[Trial, Run]:
    """Return a run for each seed and fold of each variant that trains. Raises if a folder holds anything else."""
    runs = {}
    for seed, (fold, shards), name in product(range(seeds), data.shards.items(), variant_set.variants):
        OUTCOME.check_output(folder := (trial := Trial(name, seed, fold)).folder(out))
        if name in variant_set.trained:
            own_seed = seed * len(data.shards) + (fold or 0)  # no two folds share one
            recipe = variant_set.recipe_of(name, {**overrides, "seed": own_seed})
            RUN.check_output(folder)
            runs[trial] = plan_run(shared_store(recipe, out), shards, folder)
            refuse_another_run(runs[trial], shards)
            began = runs[trial].recipe
            if (began.model, began.decode) != (recipe.model, recipe.decode):  # before a revision, so all must follow
                return plan_runs(variant_set.with_format_1_recipes(), data, out, seeds, overrides)
    return runs


class ComparisonRecord(Document):
    FILE: ClassVar[str] = COMPARISON.document
    KIND: ClassVar[str] = "comparison folder"

    mlflow_run: str


def shared_store(recipe: Recipe, out: Location) -> Recipe:
    """Point a recipe at the comparison's MLflow store. By default each variant would get a store of its own."""
    uri = mlflow_store.tracking_uri(recipe, out.absolute())
    return recipe.model_copy(update={"mlflow": recipe.mlflow.model_copy(update={"uri": uri})})


class ParentRun:
    """Continues the folder's MLflow run, or creates one, in the store and experiment of `child`, any of its runs."""

    def __init__(self, child: Run, out: Location, name: str) -> None:
        self.uri = mlflow_store.tracking_uri(child.recipe, child.out)
        self.ui = mlflow_store.ui_command(self.uri)
        with mlflow_store.reporting_failure(self.uri):
            self._client = mlflow_store.connect(self.uri)
            self.run_id = mlflow_store.reopen(self._client, self.uri, out) or self._create(child, out, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        failure = "KILLED" if isinstance(error, KeyboardInterrupt | SystemExit) else "FAILED"
        with suppress(MlflowException):
            self._client.set_terminated(self.run_id, "FINISHED" if error is None else failure)

    def log_scores(self, child: str | None, split: str, scores: Mapping[str, float]) -> None:
        """Add final scores to a child run, unless it was logged to another store."""
        with suppress(MlflowException):
            self._log(str(child), {f"final/{split}/{name}": value for name, value in scores.items()})

    def log_table(self, comparison: Comparison, figure: str | None) -> None:
        with suppress(MlflowException):  # the caller has the table
            for row in comparison.rows:
                prefix = f"{comparison.split}/{row.name.replace('+', ' ')}"  # a metric's name cannot hold a plus sign
                self._log(self.run_id, {f"{prefix}/{name}": value for name, value in row.means.items()})
            self._client.log_text(self.run_id, comparison.markdown(), f"{comparison.split}-table.md")
            if figure:
                self._client.log_text(self.run_id, figure, f"{comparison.split}-differences.svg")

    def _log(self, run_id: str, values: Mapping[str, float]) -> None:
        logged, now = self._client.get_run(run_id).data.metrics, int(1000 * time.time())
        changed = [Metric(name, value, now, step=0) for name, value in values.items() if logged.get(name) != value]
        self._client.log_batch(run_id, changed)

    def _create(self, child: Run, out: Location, name: str) -> str:
        experiment = mlflow_store.experiment_id(self._client, self.uri, child.recipe.mlflow.experiment)
        tags = {"reelcap.version": __version__, mlflow_store.OUT_TAG: str(out.absolute())}
        created = self._client.create_run(experiment, tags=tags, run_name=name)
        ComparisonRecord(mlflow_run=created.info.run_id).save(out)
        return created.info.run_id
