"""Training a set of variants over several seeds on one Ray cluster, and comparing their scores."""

from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from os import PathLike, fspath
from pathlib import Path

from rich.console import Console

from reelcap.api.training import advance, is_finished, open_run
from reelcap.base.errors import ReelcapError
from reelcap.base.files import exclusive
from reelcap.base.paths import Paths, as_paths
from reelcap.base.signals import deferred_signals
from reelcap.base.storage import Address, locate
from reelcap.base.terminal import ProgressBar, make_console
from reelcap.datasets.clips import canonical_split
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.comparisons.table import Comparison
from reelcap.training.comparisons.variants import Trial, load_set
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import Event, Notice, StepEvent

MAX_SEEDS = 100


def compare(
    variants: str | PathLike[str],
    *,
    data: Address,
    out: Address,
    seeds: int = 3,
    folds: int | None = None,
    recipe: str | PathLike[str] | None = None,
    overrides: Mapping[str, object] | None = None,
    split: str = "test",
    references: Paths | None = None,
    parallel: int = 1,
    meteor: bool = True,
    quiet: bool = False,
) -> Comparison:
    """Train and score each variant of a packaged set or a YAML file, with seeds from 0. What is done is skipped.

    `recipe` replaces the set's, `overrides` go to every variant, and `parallel` runs train at a time. With
    `folds`, the clips are split anew so many times, by source video, and each is tested once.
    """
    if not 1 <= seeds <= MAX_SEEDS or parallel < 1:
        raise ReelcapError(f"--seeds is between 1 and {MAX_SEEDS}, and --parallel is at least 1")
    variant_set = load_set(fspath(variants), fspath(recipe) if recipe else None)
    shards, out, console = ShardFolder(locate(data)), locate(out), make_console(quiet)
    # MLflow and Ray take seconds to import, which a mistake above should not wait for.
    from reelcap.api.evaluation import evaluate
    from reelcap.cluster.preflight import checked_cluster
    from reelcap.training.comparisons.data import ComparisonData, plan_folds
    from reelcap.training.comparisons.runs import ParentRun, check_runs, plan_runs
    from reelcap.training.comparisons.scoring import ComparisonScorer

    check_runs(variant_set, out, overrides or {})
    chosen = ComparisonData.of_split(shards, split := canonical_split(split))
    if folds is not None:
        planned = plan_folds(shards, folds, split)
        with exclusive(out):
            chosen = ComparisonData.of_folds(planned, out)
    runs = plan_runs(variant_set, chosen, out, seeds, overrides or {})
    scorer = ComparisonScorer(variant_set, runs, chosen, out, as_paths(references or []), evaluate)
    with (
        checked_cluster([run for run in runs.values() if not is_finished(run)]),
        exclusive(out),
        ParentRun(next(iter(runs.values())), out, Path(variants).stem) as parent,
    ):
        if unfinished := {trial: run for trial, run in runs.items() if not is_finished(run)}:
            _train_all(unfinished, parent.run_id, parallel, console)
        return scorer.score_all(parent, console, meteor=meteor)


def _train_all(runs: Mapping[Trial, Run], parent_id: str, parallel: int, console: Console) -> None:
    """Train `parallel` runs at a time. They are polled in turn from this thread, as seeding is not thread-safe."""
    from reelcap.cluster.plan import embedded_cpus
    from reelcap.cluster.session import training_session

    def train(trial: Trial, run: Run) -> Generator[list[Event], None, None]:
        with open_run(run, shards := ShardFolder(run.data), console):
            yield from advance(run, shards, str(trial), stopping, parent_id)
        console.print(f"{trial} has {'stopped' if stopping() else 'finished'}")

    done = sum(position.step for run in runs.values() if (position := run.checkpoints.latest()))
    waiting, running = deque(runs.items()), deque[Iterator[list[Event]]]()
    console.print(f"Training {len(runs)} runs, {min(parallel, len(runs))} at a time. The same command resumes.")
    with deferred_signals() as stopping, ExitStack() as stack:
        cpus = parallel * max(embedded_cpus(run.recipe.cluster) for run in runs.values())
        stack.enter_context(training_session(cpus))
        bar = stack.enter_context(ProgressBar(console, "steps", sum(run.total_steps for run in runs.values()), done))
        while running or (waiting and not stopping()):
            if waiting and len(running) < parallel and not stopping():
                running.append(stack.enter_context(closing(train(*waiting.popleft()))))
            if (events := next(running[0], None)) is None:
                running.popleft()
                continue
            running.rotate()
            for notice in (event for event in events if isinstance(event, Notice)):
                console.print(notice.text)
            if steps := sum(isinstance(event, StepEvent) for event in events):
                bar.advance(steps)
