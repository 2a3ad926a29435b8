"""The MLflow run of a comparison, whose children are the runs of its variants."""

import time
from collections.abc import Mapping
from contextlib import suppress
from types import TracebackType
from typing import ClassVar, Self

from mlflow.entities import Metric
from mlflow.exceptions import MlflowException

from reelcap import __version__
from reelcap.base.files import Document
from reelcap.base.storage import Location
from reelcap.base.storage.folders import COMPARISON
from reelcap.training.config.recipe import Recipe
from reelcap.training.run.run import Run
from reelcap.training.tracking.mlflow_store import (
    OUT_TAG,
    connect,
    experiment_id,
    reopen,
    reporting_failure,
    tracking_uri,
    ui_command,
)


class ComparisonRecord(Document):
    FILE: ClassVar[str] = COMPARISON.document
    KIND: ClassVar[str] = "comparison folder"

    mlflow_run: str


def shared_store(recipe: Recipe, out: Location) -> Recipe:
    """The recipe with the comparison's store, where the seeds of each variant would default to one of their own."""
    uri = tracking_uri(recipe, out.absolute())
    return recipe.model_copy(update={"mlflow": recipe.mlflow.model_copy(update={"uri": uri})})


class ParentRun:
    """It continues the folder's run if the store has it. `child` is any of its runs, for the store and experiment."""

    def __init__(self, child: Run, out: Location, name: str) -> None:
        self.uri = tracking_uri(child.recipe, child.out)
        self.ui = ui_command(self.uri)
        with reporting_failure(self.uri):
            self._client = connect(self.uri)
            self.run_id = reopen(self._client, self.uri, out) or self._create(child, out, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        status = (
            "FINISHED" if error is None else "KILLED" if isinstance(error, KeyboardInterrupt | SystemExit) else "FAILED"
        )
        with suppress(MlflowException):
            self._client.set_terminated(self.run_id, status)

    def log_scores(self, child: str | None, split: str, scores: Mapping[str, float]) -> None:
        """A child that was logged to another store is passed over."""
        with suppress(MlflowException):
            self._log(str(child), {f"final/{split}/{name}": value for name, value in scores.items()})

    def log_table(self, split: str, table: str, means: Mapping[str, Mapping[str, float]]) -> None:
        # A metric's name cannot hold a plus sign.
        named = {
            f"{split}/{row.replace('+', ' ')}/{name}": value for row in means for name, value in means[row].items()
        }
        with suppress(MlflowException):  # the caller has the table
            self._log(self.run_id, named)
            self._client.log_text(self.run_id, table, f"{split}-table.md")

    def _log(self, run_id: str, values: Mapping[str, float]) -> None:
        known, now = self._client.get_run(run_id).data.metrics, int(1000 * time.time())
        self._client.log_batch(
            run_id, [Metric(k, value, now, 0) for k, value in values.items() if known.get(k) != value]
        )

    def _create(self, child: Run, out: Location, name: str) -> str:
        experiment = experiment_id(self._client, self.uri, child.recipe.mlflow.experiment)
        tags = {"reelcap.version": __version__, OUT_TAG: str(out.absolute())}
        created = self._client.create_run(experiment, tags=tags, run_name=name)
        ComparisonRecord(mlflow_run=created.info.run_id).save(out)
        return created.info.run_id
