"""Training a model."""

import errno
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from os import PathLike, environ, fspath
from pathlib import Path

from rich.console import Console

from reelcap.base.errors import ReelcapError
from reelcap.base.files import exclusive
from reelcap.base.signals import deferred_signals
from reelcap.base.storage import Address, Location, locate
from reelcap.base.storage.folders import MODEL, RUN
from reelcap.base.terminal import make_console
from reelcap.datasets.examples import validation_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.config.loading import load_recipe
from reelcap.training.run.folder import prepare_folder, refuse_another_run
from reelcap.training.run.health import Watchdog, corpus_warnings
from reelcap.training.run.planning import plan_run
from reelcap.training.run.record import RunRecord
from reelcap.training.run.run import Run
from reelcap.training.run.statistics import TrainingText
from reelcap.training.tracking.display import RunDisplay
from reelcap.training.tracking.events import Event


@dataclass(frozen=True)
class StageResult:
    model: Location  # the stage's best model
    step: int
    scores: dict[str, float]  # on the validation split; empty without one


@dataclass(frozen=True)
class TrainResult:
    model: Location
    stages: dict[str, StageResult]
    mlflow_uri: str
    mlflow_run_id: str
    mlflow_ui: str  # the command that opens the run, or the tracking server's address


def train(
    recipe: str | PathLike[str],
    *,
    data: Address,
    out: Address,
    overrides: Mapping[str, object] | None = None,
    start_from: Address | None = None,
    quiet: bool = False,
) -> TrainResult:
    """Train a packaged recipe or a YAML file on a shard folder. Calling it again resumes.

    `overrides` maps dotted keys to values, as in {"xe.steps": 100}. `start_from` is a model folder to fine-tune.
    """
    console = make_console(quiet)
    settings = load_recipe(fspath(recipe), overrides, {"start_from": str(start_from)} if start_from else None)
    shards = ShardFolder(locate(data))
    RUN.check_output(out := locate(out))
    run = plan_run(settings, shards, out)
    refuse_another_run(run, shards)
    # MLflow and Ray take seconds to import, which a mistake above should not wait for.
    from reelcap.cluster.preflight import checked_cluster
    from reelcap.cluster.towers import towers_on_gpu

    with (
        checked_cluster([] if is_finished(run) else [run]) as plans,
        towers_on_gpu(run.recipe.cluster, plans),
        open_run(run, shards, console),
    ):
        if is_finished(run):
            console.print(f"{run.out} has already finished its {run.total_steps} steps")
        else:
            _show_training(run, shards, Path(recipe).stem, console)
        from reelcap.training.tracking.mlflow_store import tracking_uri, ui_command

        stages = {
            stage: StageResult(run.model_folder(stage), best.step, best.scores)
            for stage, best in run.train_state().best.items()
        }
        uri, run_id = tracking_uri(run.recipe, run.out), str(RunRecord.load(run.out).mlflow_run)
        return TrainResult(run.model_folder(), stages, uri, run_id, ui_command(uri))


@contextmanager
def open_run(run: Run, shards: ShardFolder, console: Console) -> Iterator[None]:
    """Lock and prepare a run's folder, with warnings about its data."""
    with exclusive(run.out), _explaining_a_full_disk(run):
        for warning in (*prepare_folder(run, shards, console), *run.text_warnings):
            console.print(f"warning: {warning}")
        training = TrainingText(shards, run.card.task).counts
        for warning in corpus_warnings(run.recipe, training, len(validation_examples(shards, run.card.task))):
            console.print(f"warning: {warning}")
        yield


@contextmanager
def _explaining_a_full_disk(run: Run) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        resumes = f"resumes after step {state.step}" if (state := run.checkpoints.latest()) else "starts again"
        raise ReelcapError(
            f"the disk is full, so {run.out} cannot be written: make room, and the same command {resumes}"
        ) from None


def is_finished(run: Run) -> bool:
    """Whether it has taken all its steps, and MLflow has them."""
    state = run.checkpoints.latest()
    finished = state is not None and state.step == run.total_steps
    if finished and not MODEL.recognises(run.model_folder()):
        raise ReelcapError(f"{run.out} has finished, but its model was moved away; stages/ holds each stage's best")
    return finished and not RunRecord.load(run.out).mlflow_behind


def advance(
    run: Run, shards: ShardFolder, name: str, stopping: Callable[[], bool], parent: str | None = None
) -> Generator[list[Event], None, None]:
    """Train an open run as the MLflow run `name`, to its end or until `stopping`, yielding events as they arrive."""
    from reelcap.cluster.launch import launch

    tracker, first_step = None, run.train_state().step

    def open_tracker() -> None:
        nonlocal tracker
        from reelcap.training.tracking.tracker import Tracker

        if tracker is None:
            tracker = Tracker(run, shards, name, parent, lambda text: make_console().print(f"warning: {text}"))
            tracker.log(run.journal.replay(first_step))

    status, watchdog = "FAILED", Watchdog(run.stage_steps(), len(validation_examples(shards, run.card.task)))
    try:
        # A store that the user names may be out of reach. The default one takes seconds to open, as the workers start.
        if run.recipe.mlflow.uri or environ.get("MLFLOW_TRACKING_URI") or first_step == run.total_steps:
            open_tracker()
        if first_step < run.total_steps:
            with closing(launch(run, stopping, meanwhile=open_tracker)) as arrivals:
                for events in arrivals:
                    events += watchdog.watch(events)
                    if tracker:
                        tracker.log(events)
                    yield events
        status = "FINISHED" if run.train_state().step == run.total_steps else "KILLED"
    except (KeyboardInterrupt, SystemExit, GeneratorExit):
        status = "KILLED"
        raise
    finally:
        if tracker:
            tracker.close(status)


def _show_training(run: Run, shards: ShardFolder, name: str, console: Console) -> None:
    done = run.train_state().step
    doing = f"Resuming {name} after step {done} of" if done else f"Training {name} for"
    console.print(f"{doing} {run.total_steps} steps on {shards.manifest.counts()['train']} clips; starting the workers")
    try:
        with (
            deferred_signals() as stopping,
            closing(RunDisplay(console, run)) as display,
            closing(advance(run, shards, f"{name} {run.out.name}", stopping)) as arrivals,
        ):
            for events in arrivals:
                display.show(events)
    except (KeyboardInterrupt, SystemExit):
        console.print(f"Stopped. The same command resumes after step {run.train_state().step}.")
        raise
