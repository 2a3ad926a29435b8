"""Logging a run to MLflow. The driver is the one writer, so no training step waits for the store."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import count

import yaml
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT
from mlflow.utils.validation import MAX_METRICS_PER_BATCH, MAX_PARAM_VAL_LENGTH

from reelcap import __version__
from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.base.storage.s3 import S3Path
from reelcap.datasets.shards.manifest import Manifest
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.scores import METRIC_TITLES
from reelcap.training.run.record import RunRecord
from reelcap.training.run.run import Run
from reelcap.training.tracking import mlflow_store
from reelcap.training.tracking.artifacts import SampleTables, example_pictures, log_model
from reelcap.training.tracking.events import Event, StepEvent, ValidationEvent
from reelcap.training.tracking.mlflow_store import connect, reporting_failure, tracking_uri

FLUSH_SECONDS, PATIENCE_SECONDS = 5, 300
_STEP_METRIC, _VALIDATION_METRIC, _BEST_METRIC = "loss/total", "val/cider", "best/cider"


def check_server(run: Run) -> None:
    """Raise if the run's store is a server that does not answer. Any other store would be created by asking."""
    if mlflow_store.is_server(uri := tracking_uri(run.recipe, run.out)):
        with reporting_failure(uri):
            connect(uri).get_experiment_by_name(run.recipe.mlflow.experiment)


def _dataset(folder: Location, manifest: Manifest) -> DatasetInput:
    """The shards, which MLflow tells from others of the same name by their fingerprint."""
    dataset = Dataset(
        name=folder.name or str(folder),
        digest=manifest.fingerprint(),
        source_type="s3" if isinstance(folder, S3Path) else "local",
        source=json.dumps({"uri": str(folder)}),
        profile=json.dumps({"num_rows": sum(manifest.counts().values()), "splits": manifest.counts()}),
    )
    return DatasetInput(dataset, [InputTag(MLFLOW_DATASET_CONTEXT, "training")])


class Tracker:
    """Continues the folder's MLflow run if the store has it. Steps that are replayed after a resume are logged once.

    A thread does the writing, so a store that is away holds nothing up. Events wait here until it is back.
    """

    def __init__(
        self, run: Run, shards: ShardFolder, name: str, parent: str | None, warn: Callable[[str], None]
    ) -> None:
        self._run, pictures, manifest = run, example_pictures(run.card, shards), shards.manifest
        self.uri, self._out, self._warn = tracking_uri(run.recipe, run.out), run.out, warn
        with reporting_failure(self.uri):
            self._client = connect(self.uri)
            self.run_id = mlflow_store.reopen(self._client, self.uri, run.out) or self._create(run, manifest, name)
            self._log_dataset(_dataset(run.data, manifest))
            self._logged, self._tables = self._last_steps(), SampleTables(self._client, self.run_id, pictures)
            if parent:
                self._client.set_tag(self.run_id, "mlflow.parentRunId", parent)
        self._record(behind=True)
        self._metrics: deque[list[Metric]] = deque()  # by step
        self._validations: deque[ValidationEvent] = deque()
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer.start()

    def log(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, StepEvent):
                self._queue(_STEP_METRIC, event.metrics, event.step)
            elif isinstance(event, ValidationEvent):
                scores = {f"val/{name}": value for name, value in event.validated.scores.items()}
                self._queue(_VALIDATION_METRIC, scores, event.validated.step)
                self._validations.append(event)
                if event.is_best:  # a table of runs shows each metric's last value
                    own = event.validated.scores
                    best = {f"best/{name}": own[name] for name in own.keys() & METRIC_TITLES}
                    self._queue(_BEST_METRIC, best, event.validated.step)

    def close(self, status: str) -> None:
        """A finished run waits some minutes for a store that is away. The same command again delivers the rest."""
        self._closing.set()
        self._writer.join()
        deadline = time.monotonic() + PATIENCE_SECONDS * (status == "FINISHED")
        for tries in count():
            try:
                with reporting_failure(self.uri):
                    self._flush()
                    if status == "FINISHED" and self._run.recipe.mlflow.log_model:
                        log_model(self._client, self.run_id, self._run.model_folder(), self._run.total_steps)
                    self._client.set_terminated(self.run_id, status)
                break
            except ReelcapError as error:
                if time.monotonic() > deadline:
                    self._warn(f"{error}; the same command again delivers the rest")
                    return
                if not tries:
                    self._warn(f"MLflow at {self.uri} does not answer; waiting for up to {PATIENCE_SECONDS} s")
                time.sleep(1)
        if status == "FINISHED":
            self._record(behind=False)

    def _log_dataset(self, dataset: DatasetInput) -> None:
        try:
            self._client.log_inputs(self.run_id, [dataset])
        except MlflowException:  # a sibling run has just added the same one, which the second call finds
            self._client.log_inputs(self.run_id, [dataset])

    def _record(self, behind: bool) -> None:
        record = RunRecord.load(self._out)
        record.model_copy(update={"mlflow_run": self.run_id, "mlflow_behind": behind}).save(self._out)

    def _queue(self, kind: str, metrics: dict[str, float], step: int) -> None:
        if step > self._logged.get(kind, -1):
            self._logged[kind], now = step, int(1000 * time.time())
            self._metrics.append([Metric(name, value, now, step) for name, value in metrics.items()])

    def _write_until_closed(self) -> None:
        failing = False
        while not self._closing.wait(FLUSH_SECONDS):
            try:
                with reporting_failure(self.uri):
                    self._flush()
                failing = False
            except ReelcapError as error:
                if not failing:
                    self._warn(f"training goes on, and its metrics are kept for later, but reelcap {error}")
                failing = True

    def _flush(self) -> None:
        """The store drops a metric that it already has, so a call that may have got through is safe to repeat."""
        while self._metrics:
            steps = self._whole_steps()
            self._client.log_batch(self.run_id, [metric for step in steps for metric in step])
            for _ in steps:
                self._metrics.popleft()
        if validations := [self._validations[at] for at in range(len(self._validations))]:
            self._tables.log(validations)
            for _ in validations:
                self._validations.popleft()

    def _whole_steps(self) -> list[list[Metric]]:
        """As many as fit in one call. MLflow would split a larger one, and a kill could then leave half a step."""
        steps, room = [self._metrics[0]], MAX_METRICS_PER_BATCH - len(self._metrics[0])
        while len(steps) < len(self._metrics) and (room := room - len(self._metrics[len(steps)])) >= 0:
            steps.append(self._metrics[len(steps)])
        return steps

    def _last_steps(self) -> dict[str, int]:
        """The last step that the store has of each metric, without fetching their histories."""
        return {metric.key: metric.step for metric in self._client.get_run(self.run_id).data.to_proto().metrics}

    def _create(self, run: Run, manifest: Manifest, name: str) -> str:
        tags = {"reelcap.version": __version__, "reelcap.data": str(run.data), mlflow_store.OUT_TAG: str(run.out)}
        experiment = mlflow_store.experiment_id(self._client, self.uri, run.recipe.mlflow.experiment)
        created = self._client.create_run(experiment, tags=tags, run_name=run.recipe.mlflow.run_name or name)
        run_id = created.info.run_id
        # Parameters cannot change, so those that a resume may change are these of the first start.
        values = {key: value for key, value in run.recipe.flat().items() if not key.startswith("mlflow.")} | {
            "data.lang": run.card.lang,
            "data.source_lang": run.card.source_lang,
            "data.max_tokens": run.card.max_tokens,
            "data.fingerprint": manifest.fingerprint(),
            "data.encoder": manifest.visual.encoder.name,
            "data.frames": manifest.visual.frames,
            "data.store": manifest.visual.store,
            **{f"data.{split}_clips": count for split, count in manifest.counts().items()},
        }
        params = [Param(key, str(value)[:MAX_PARAM_VAL_LENGTH]) for key, value in values.items()]
        self._client.log_batch(run_id, params=params)
        recipe = run.recipe.model_dump(mode="json", exclude={"mlflow"})
        self._client.log_text(run_id, yaml.safe_dump(recipe, sort_keys=False), "recipe.yaml")
        return run_id
