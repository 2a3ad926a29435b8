"""Training a model."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path

from rich.console import Console

from reelcap.datasets.reader import ShardFolder
from reelcap.errors import ReelcapError
from reelcap.files import exclusive
from reelcap.terminal import make_console
from reelcap.training.display import RunDisplay
from reelcap.training.recipe_files import load_recipe
from reelcap.training.run import Run, RunRecord, plan_run, prepare_folder, untrained_share
from reelcap.training.validation import Validator

# Of the training text: above the first share of unknown tokens a run warns, and above the second it is refused.
UNKNOWN_WARNING, UNKNOWN_LIMIT = 0.15, 0.5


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
    if not Validator(shards, run.card.lang).usable:
        console.print(
            f"warning: {data} has fewer than two validation clips, so the last weights are kept, not the best"
        )
    with exclusive(run.out):
        prepare_folder(run, shards)
        _check_vocabulary(run, shards, console)
        # MLflow and Ray take seconds to import, which a mistake above should not wait for.
        from reelcap.training.tracking import tracking_uri, ui_command

        _finish(run, shards, Path(recipe).stem, console)
        stages = {
            stage: StageResult(run.model_folder(stage), best.step, best.scores)
            for stage, best in run.position().best.items()
        }
        uri, run_id = tracking_uri(run), str(RunRecord.load(run.out).mlflow_run)
        return TrainResult(run.model_folder(), stages, uri, run_id, ui_command(uri))


def _check_vocabulary(run: Run, shards: ShardFolder, console: Console) -> None:
    share = untrained_share(run, shards)
    problem = f"{share:.0%} of the training text is too rare for the tokenizer: set data.tokenizer=subword"
    if share > UNKNOWN_LIMIT:
        raise ReelcapError(problem)
    if share > UNKNOWN_WARNING:
        console.print(f"warning: {problem}")


def _finish(run: Run, shards: ShardFolder, name: str, console: Console) -> None:
    done = run.position().step
    if done == run.total_steps:
        if not run.model_folder().exists():
            raise ReelcapError(f"{run.out} has finished, but its model was moved away; stages/ holds each stage's best")
        console.print(f"{run.out} has already finished its {done} steps")
        return
    from reelcap.cluster.launch import launch
    from reelcap.training.tracking import Tracker

    doing = f"Resuming {name} after step {done} of" if done else f"Training {name} for"
    console.print(f"{doing} {run.total_steps} steps on {shards.manifest.counts()['train']} clips; starting the workers")
    tracker = Tracker(run, shards.manifest, f"{name} {run.out.name}")
    status = "FAILED"
    try:
        tracker.log(run.journal.until(done))
        with closing(RunDisplay(console, run)) as display, closing(launch(run)) as arrivals:
            for events in arrivals:
                display.show(events)
                tracker.log(events)
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        console.print(f"Stopped. The same command resumes after step {run.position().step}.")
        raise
    finally:
        if warning := tracker.close(status):
            console.print(f"warning: {warning}")
