"""Logging a run to MLflow. The driver is the one writer, so no training step waits for the store."""

import logging
import os
import shlex
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import quote, unquote

import yaml
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from PIL import Image

from reelcap import __version__
from reelcap.datasets.manifest import Manifest
from reelcap.datasets.previews import SIDE, preview_frames
from reelcap.datasets.reader import ShardFolder
from reelcap.errors import ReelcapError
from reelcap.files import refuse_disposable
from reelcap.storage import Location, S3Path
from reelcap.storage.cache import cache_home
from reelcap.training.display import METRIC_TITLES
from reelcap.training.events import Checked, Event, Stepped
from reelcap.training.logged_model import log_model
from reelcap.training.recipe import Recipe
from reelcap.training.run import Run, RunRecord
from reelcap.training.validation import EXAMPLES, Validator

FLUSH_SECONDS, PATIENCE_SECONDS = 5, 300
_STEPS_IN_CALL = 30  # MLflow splits a call of over 1,000 metrics, and a kill could then leave half a step
_STEP_METRIC, _VALIDATION_METRIC, _BEST_METRIC = "loss/total", "val/cider", "best/cider"
_PICTURE_FRAMES = 4


def tracking_uri(recipe: Recipe, out: Location) -> str:
    if isinstance(out, S3Path):  # SQLite needs a disk
        out = cache_home() / "mlflow" / out.bucket / out.key
    default = f"sqlite:///{quote(str(out / 'mlflow.db'))}"
    uri = recipe.mlflow.uri or os.environ.get("MLFLOW_TRACKING_URI") or default
    if uri.startswith("sqlite:///") and not uri.startswith("sqlite:////"):
        refuse_disposable(Path(uri.removeprefix("sqlite:///")))
        return f"sqlite:///{quote(str(Path.cwd()))}/{uri.removeprefix('sqlite:///')}"
    return uri


def ui_command(uri: str) -> str:
    """What to type to see the run or, for a tracking server, its address."""
    if uri.startswith(("http://", "https://")):
        return uri
    beside_python = Path(sys.executable).with_name("mlflow")
    program = "mlflow" if shutil.which("mlflow") == str(beside_python) or not beside_python.exists() else beside_python
    return "MLFLOW_DISABLE_TELEMETRY=true " + shlex.join([str(program), "ui", "--backend-store-uri", uri])


def connect(uri: str) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it would print a traceback for each error that it raises
    # By default, a dead server holds each call for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    if database := _database(uri):
        database.parent.mkdir(parents=True, exist_ok=True)
    return MlflowClient(uri)


def check_server(run: Run) -> None:
    """Raise if the run's store is a server that does not answer. Any other store would be created by asking."""
    if (uri := tracking_uri(run.recipe, run.out)).startswith(("http://", "https://")):
        with reporting_failure(uri):
            connect(uri).get_experiment_by_name(run.recipe.mlflow.experiment)


def _database(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix("sqlite:///"))) if uri.startswith("sqlite:///") else None


@contextmanager
def reporting_failure(uri: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each kind of store raises its own
        cause = str(error).strip().partition("\n")[0][:300]
        raise ReelcapError(f"cannot log to the MLflow store {uri}; start it, or change mlflow.uri: {cause}") from None


def reopen(client: MlflowClient, run_id: str | None) -> str | None:
    """Mark a run as running again. Returns None if the store lacks it, or it was deleted."""
    try:
        if run_id is None or client.get_run(run_id).info.lifecycle_stage != "active":
            return None
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise
    client.update_run(run_id, status="RUNNING")
    return run_id


def experiment_id(client: MlflowClient, uri: str, name: str) -> str:
    if found := client.get_experiment_by_name(name):
        return found.experiment_id
    # MLflow would put a SQLite store's artifacts under whichever folder is the current one.
    database = _database(uri)
    artifacts = database.with_name("mlflow-artifacts").as_uri() if database else None
    # Without this tag, MLflow opens the experiment at its pages for chat applications.
    return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})


def _example_pictures(run: Run, shards: ShardFolder) -> dict[str, Image.Image]:
    """A few frames of each validation example, two by two, as MLflow draws a table's pictures square."""
    pictures = {}
    for item, place in Validator(shards, run.card).items[:EXAMPLES]:
        if not (preview := shards.preview(*place)):
            return {}
        frames = preview_frames(preview, _PICTURE_FRAMES)
        across = min(2, len(frames))
        picture = pictures[item.id] = Image.new("RGB", (across * SIDE, -(-len(frames) // 2) * SIDE), "white")
        for at, frame in enumerate(frames):
            picture.paste(frame, (at % 2 * SIDE, at // 2 * SIDE))
    return pictures


class Tracker:
    """Continues the folder's MLflow run if the store has it. Steps that are replayed after a resume are logged once.

    A thread does the writing, so a store that is away holds nothing up. Events wait here until it is back.
    """

    def __init__(
        self, run: Run, shards: ShardFolder, name: str, parent: str | None, warn: Callable[[str], None]
    ) -> None:
        self._run, self._pictures, manifest = run, _example_pictures(run, shards), shards.manifest
        self.uri, self._out, self._warn = tracking_uri(run.recipe, run.out), run.out, warn
        with reporting_failure(self.uri):
            self._client = connect(self.uri)
            self.run_id = reopen(self._client, RunRecord.load(run.out).mlflow_run) or self._create(run, manifest, name)
            self._logged = {key: self._last_step(key) for key in (_STEP_METRIC, _VALIDATION_METRIC, _BEST_METRIC)}
            if parent:
                self._client.set_tag(self.run_id, "mlflow.parentRunId", parent)
        self._record(behind=True)
        self._metrics: deque[list[Metric]] = deque()  # by step
        self._tables: deque[Checked] = deque()
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer.start()

    def log(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Stepped):
                self._queue(_STEP_METRIC, event.metrics, event.step)
            elif isinstance(event, Checked):
                scores = {f"val/{name}": value for name, value in event.validated.scores.items()}
                if self._queue(_VALIDATION_METRIC, scores, event.validated.step):
                    self._tables.append(event)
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

    def _record(self, behind: bool) -> None:
        record = RunRecord.load(self._out)
        record.model_copy(update={"mlflow_run": self.run_id, "mlflow_behind": behind}).save(self._out)

    def _queue(self, kind: str, metrics: dict[str, float], step: int) -> bool:
        if step <= self._logged[kind]:
            return False
        self._logged[kind], now = step, int(1000 * time.time())
        self._metrics.append([Metric(name, value, now, step) for name, value in metrics.items()])
        return True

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
        while steps := [self._metrics[at] for at in range(min(len(self._metrics), _STEPS_IN_CALL))]:
            self._client.log_batch(self.run_id, [metric for step in steps for metric in step])
            for _ in steps:
                self._metrics.popleft()
        while self._tables:
            validated, examples = self._tables[0].validated, self._tables[0].examples
            table: dict[str, list[object]] = {"id": [example.id for example in examples]}
            if self._pictures:
                table["picture"] = [self._pictures[example.id] for example in examples]
            table |= {
                "caption": [example.caption for example in examples],
                "references": ["\n".join(example.references) for example in examples],
                "step": [validated.step] * len(examples),
                "stage": [validated.stage] * len(examples),
            }
            self._client.log_table(self.run_id, table, f"samples/step-{validated.step:09d}.json")
            self._tables.popleft()

    def _last_step(self, key: str) -> int:
        return max((metric.step for metric in self._client.get_metric_history(self.run_id, key)), default=0)

    def _create(self, run: Run, manifest: Manifest, name: str) -> str:
        tags = {"reelcap.version": __version__, "reelcap.data": str(run.data), "reelcap.out": str(run.out)}
        experiment = experiment_id(self._client, self.uri, run.recipe.mlflow.experiment)
        created = self._client.create_run(experiment, tags=tags, run_name=run.recipe.mlflow.run_name or name)
        run_id = created.info.run_id
        # Parameters cannot change, so those that a resume may change are these of the first start.
        values = {key: value for key, value in run.recipe.flat().items() if not key.startswith("mlflow.")} | {
            "data.lang": run.card.lang,
            "data.source_lang": run.card.source_lang,
            "data.fingerprint": manifest.fingerprint(),
            "data.encoder": manifest.visual.encoder.name,
            "data.frames": manifest.visual.frames,
            "data.store": manifest.visual.store,
            **{f"data.{split}_clips": count for split, count in manifest.counts().items()},
        }
        self._client.log_batch(run_id, params=[Param(key, str(value)) for key, value in values.items()])
        recipe = run.recipe.model_dump(mode="json", exclude={"mlflow"})
        self._client.log_text(run_id, yaml.safe_dump(recipe, sort_keys=False), "recipe.yaml")
        return run_id
