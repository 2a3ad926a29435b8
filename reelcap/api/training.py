"""Training a model."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path

from rich.console import Console

from reelcap.datasets.reader import ShardFolder
from reelcap.errors import ReelcapError
from reelcap.files import exclusive
from reelcap.terminal import make_console
from reelcap.training.display import RunDisplay
from reelcap.training.events import Event
from reelcap.training.recipe_files import load_recipe
from reelcap.training.run import Run, RunRecord, plan_run, prepare_folder
from reelcap.training.text import untrained_shares
from reelcap.training.validation import Validator

# Of the training text: above the first share of unknown tokens a run warns, and above the second it is refused.
UNKNOWN_WARNING, UNKNOWN_LIMIT = 0.15, 0.5
CUT_WARNING = 0.1  # of the training references


@dataclass(frozen=True)
class StageResult:
    model: Path  # the stage's best model
    step: int
    scores: dict[str, float]  # on the validation split; empty without one


@dataclass(frozen=True)
class TrainResult:
    model: Path
    stages: dict[str, StageResult]
    mlflow_uri: str
    mlflow_run_id: str
    mlflow_ui: str  # the command that opens the run, or the tracking server's address


def train(
    recipe: str | PathLike[str],
    *,
    data: str | PathLike[str],
    out: str | PathLike[str],
    overrides: Mapping[str, object] | None = None,
    quiet: bool = False,
) -> TrainResult:
    """Train a packaged recipe or a YAML file on a shard folder. Calling it again resumes.

    `overrides` maps dotted keys to values, as in {"xe.steps": 100}.
    """
    console = make_console(quiet)
    settings = load_recipe(fspath(recipe), overrides)
    shards = ShardFolder(Path(data))
    run = plan_run(settings, shards, Path(out))
    with open_run(run, shards, console):
        # MLflow and Ray take seconds to import, which a mistake above should not wait for.
        from reelcap.training.tracking import tracking_uri, ui_command

        if is_finished(run):
            console.print(f"{run.out} has already finished its {run.total_steps} steps")
        else:
            _show_training(run, shards, Path(recipe).stem, console)
        stages = {
            stage: StageResult(run.model_folder(stage), best.step, best.scores)
            for stage, best in run.position().best.items()
        }
        uri, run_id = tracking_uri(run.recipe, run.out), str(RunRecord.load(run.out).mlflow_run)
        return TrainResult(run.model_folder(), stages, uri, run_id, ui_command(uri))


@contextmanager
def open_run(run: Run, shards: ShardFolder, console: Console) -> Iterator[None]:
    """Lock and prepare a run's folder, with warnings about its data."""
    if not Validator(shards, run.card).usable:
        console.print(
            f"warning: {shards.path} has fewer than two validation clips, so the last weights are kept, not the best"
        )
    with exclusive(run.out):
        prepare_folder(run, shards)
        share, cut = untrained_shares(run.card, shards, run.out)
        problem = f"{share:.0%} of the training text is too rare for the tokenizer: set data.tokenizer=subword"
        if share > UNKNOWN_LIMIT:
            raise ReelcapError(problem)
        if share > UNKNOWN_WARNING:
            console.print(f"warning: {problem}")
        if cut > CUT_WARNING:
            console.print(f"warning: {cut:.0%} of the training sentences are cut short: raise data.max_tokens")
        yield


def is_finished(run: Run) -> bool:
    position = run.checkpoints.latest()
    finished = position is not None and position.step == run.total_steps
    if finished and not run.model_folder().exists():
        raise ReelcapError(f"{run.out} has finished, but its model was moved away; stages/ holds each stage's best")
    return finished


def advance(run: Run, shards: ShardFolder, name: str, parent: str | None = None) -> Generator[list[Event], None, None]:
    """Train an open run to its end as the MLflow run `name`, yielding the events as they arrive."""
    from reelcap.cluster.launch import launch
    from reelcap.training.tracking import Tracker

    tracker, status = Tracker(run, shards.manifest, name, parent), "FAILED"
    try:
        tracker.log(run.journal.until(run.position().step))
        with closing(launch(run)) as arrivals:
            for events in arrivals:
                tracker.log(events)
                yield events
        status = "FINISHED"
    except (KeyboardInterrupt, GeneratorExit):
        status = "KILLED"
        raise
    finally:
        if warning := tracker.close(status):
            make_console().print(f"warning: {warning}")


def _show_training(run: Run, shards: ShardFolder, name: str, console: Console) -> None:
    done = run.position().step
    doing = f"Resuming {name} after step {done} of" if done else f"Training {name} for"
    console.print(f"{doing} {run.total_steps} steps on {shards.manifest.counts()['train']} clips; starting the workers")
    arrivals = advance(run, shards, f"{name} {run.out.name}")
    try:
        with closing(RunDisplay(console, run)) as display, closing(arrivals):
            for events in arrivals:
                display.show(events)
    except KeyboardInterrupt:
        console.print(f"Stopped. The same command resumes after step {run.position().step}.")
        raise
