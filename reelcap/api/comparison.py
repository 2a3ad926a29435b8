"""Training a set of variants over several seeds, and comparing their scores."""

from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from rich.console import Console

from reelcap.api.training import advance, is_finished, open_run
from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document, exclusive, sha256_of
from reelcap.base.paths import Paths, as_paths
from reelcap.base.signals import deferred_signals
from reelcap.base.storage import Address, Location, locate
from reelcap.base.storage.folders import COMPARISON, OUTCOME, RUN
from reelcap.base.terminal import ProgressBar, make_console
from reelcap.base.text import same_language
from reelcap.datasets.clips import canonical_split
from reelcap.datasets.examples import references_of
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.metrics.meteor import can_score
from reelcap.eval.titles import main_metric
from reelcap.inference.evaluation import evaluate, scored_items
from reelcap.inference.model_folder import WEIGHTS, ModelCard
from reelcap.training.comparisons.table import Comparison, Outcome, tabulate
from reelcap.training.comparisons.variants import VariantSet, load_set
from reelcap.training.run.folder import refuse_another_run
from reelcap.training.run.planning import plan_run
from reelcap.training.run.run import Run, RunRecord
from reelcap.training.tracking.events import Event, Notice, Stepped

if TYPE_CHECKING:
    from reelcap.training.comparisons.parent_run import ParentRun

MAX_SEEDS = 100
SCORING_RULES = 2  # raise it when the same captions get other scores, so that saved ones are not mixed with new


class _Job(NamedTuple):
    variant: str
    seed: int

    def __str__(self) -> str:
        return f"{self.variant} seed {self.seed}"


class _SavedOutcome(Document):
    FILE: ClassVar[str] = OUTCOME.document
    KIND: ClassVar[str] = "scored variant"

    question: dict[str, object]  # all that the outcome depends on
    outcome: Outcome


def compare(
    variants: str | PathLike[str],
    *,
    data: Address,
    out: Address,
    seeds: int = 3,
    recipe: str | PathLike[str] | None = None,
    overrides: Mapping[str, object] | None = None,
    split: str = "test",
    references: Paths | None = None,
    parallel: int = 1,
    meteor: bool = True,
    quiet: bool = False,
) -> Comparison:
    """Train and score each variant of a packaged set or a YAML file, with seeds from 0. What is done is skipped.

    `recipe` replaces the set's, `overrides` go to every variant, and `parallel` runs train at a time.
    """
    if not 1 <= seeds <= MAX_SEEDS or parallel < 1:
        raise ReelcapError(f"--seeds is between 1 and {MAX_SEEDS}, and --parallel is at least 1")
    if "seed" in (overrides or {}):
        raise ReelcapError("a comparison sets each run's seed: use --seeds to say how many")
    chosen, console = load_set(fspath(variants), fspath(recipe) if recipe else None), make_console(quiet)
    shards, out, split, files = (
        ShardFolder(locate(data)),
        locate(out),
        canonical_split(split),
        as_paths(references or []),
    )
    # MLflow and Ray take seconds to import, which a mistake above should not wait for.
    from reelcap.cluster.preflight import checked_cluster
    from reelcap.training.comparisons.parent_run import ParentRun, shared_store

    COMPARISON.check_output(out)
    for job in (_Job(name, seed) for seed in range(seeds) for name in chosen.shown):
        OUTCOME.check_output(_folder(out, job))
    runs = {}
    for job in (_Job(name, seed) for seed in range(seeds) for name in chosen.trained):
        settings = chosen.recipe_of(job.variant, {**(overrides or {}), "seed": job.seed})
        RUN.check_output(_folder(out, job))
        runs[job] = plan_run(shared_store(settings, out), shards, _folder(out, job))
        refuse_another_run(runs[job], shards)
    languages = {name: _languages(chosen, name, runs) for name in chosen.shown}
    if len({source is None for _, source in languages.values()}) > 1:
        raise ReelcapError("a table holds captioners or translators, not both: set `shown: false` on one kind")
    for name, other in ((name, chosen.baseline_of(name)) for name in chosen.shown):
        if other and languages[name] != languages[other]:
            raise ReelcapError(f"{name} and {other} have other languages, so they cannot be compared: set `against`")
    wanted = {name: references_of(scored_items(shards, split, *languages[name], files)) for name in chosen.shown}

    with (
        checked_cluster([run for run in runs.values() if not is_finished(run)]),
        exclusive(out),
        ParentRun(next(iter(runs.values())), out, Path(variants).stem) as parent,
    ):
        _train_all({job: run for job, run in runs.items() if not is_finished(run)}, shards, parent, parallel, console)
        outcomes: dict[str, list[Outcome]] = {name: [] for name in chosen.shown}
        with ProgressBar(console, "scoring", seeds * len(outcomes)) as bar:
            for job in (_Job(name, seed) for name in outcomes for seed in range(seeds)):
                outcomes[job.variant].append(_score(chosen, job, runs, out, split, files, meteor))
                if job in runs:
                    parent.log_scores(RunRecord.load(runs[job].out).mlflow_run, split, outcomes[job.variant][-1].scores)
                bar.advance(1)
        for note in dict.fromkeys(note for own in outcomes.values() for outcome in own for note in outcome.notes):
            console.print(note)
        rows = tabulate(chosen, outcomes, wanted, {name: lang for name, (lang, _) in languages.items()})
        comparison = Comparison(split, rows, parent.uri, parent.run_id, parent.ui)
        parent.log_table(split, comparison.markdown(), {row.name: row.means for row in rows})
        return comparison


def _folder(out: Location, job: _Job) -> Location:
    return out / job.variant / f"seed-{job.seed}"


def _final_model(run: Run) -> Location:
    """The best of the last stage: a variant with a self-critical stage is judged by that, even where it hurt."""
    return run.model_folder(list(run.recipe.stages())[-1])


def _languages(chosen: VariantSet, name: str, runs: Mapping[_Job, Run]) -> tuple[str, str | None]:
    """What a variant writes in the end, and what it translates from."""
    variant = chosen.variants[name]
    card = runs[_Job(variant.model or name, 0)].card
    if not variant.translator:
        return card.lang, card.source_lang
    translator = runs[_Job(variant.translator, 0)].card
    if not same_language(translator.source_lang, card.lang) or translator.model.looks:
        raise ReelcapError(f"the translator of {name} must be a text-only model that translates from {card.lang}")
    return translator.lang, card.source_lang


def _train_all(
    runs: Mapping[_Job, Run], shards: ShardFolder, parent: "ParentRun", parallel: int, console: Console
) -> None:
    """All runs share one cluster. They are polled in turn from this thread, as seeding a model is not thread-safe."""
    if not runs:
        return
    from reelcap.cluster.plan import embedded_cpus
    from reelcap.cluster.session import ray_session

    def train(job: _Job, run: Run) -> Generator[list[Event], None, None]:
        with open_run(run, shards, console):
            yield from advance(run, shards, str(job), stopping, parent.run_id)
        console.print(f"{job} has {'stopped' if stopping() else 'finished'}")

    done = sum(position.step for run in runs.values() if (position := run.checkpoints.latest()))
    waiting, running = deque(runs.items()), deque[Iterator[list[Event]]]()
    console.print(f"Training {len(runs)} runs, {min(parallel, len(runs))} at a time. The same command resumes.")
    with deferred_signals() as stopping, ExitStack() as stack:
        stack.enter_context(ray_session(parallel * max(embedded_cpus(run.recipe.cluster) for run in runs.values())))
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
            if steps := sum(isinstance(event, Stepped) for event in events):
                bar.advance(steps)


def _score(
    chosen: VariantSet,
    job: _Job,
    runs: Mapping[_Job, Run],
    out: Location,
    split: str,
    files: Sequence[Path],
    meteor: bool,
) -> Outcome:
    variant, folder = chosen.variants[job.variant], _folder(out, job)
    run = runs[job._replace(variant=variant.model or job.variant)]
    model = _final_model(run)
    translator = _final_model(runs[job._replace(variant=variant.translator)]) if variant.translator else None
    read = [model / WEIGHTS, *([translator / WEIGHTS] if translator else []), *files]
    question: dict[str, object] = {"split": split, "shuffle": variant.shuffle, "files": list(map(sha256_of, read))}
    question["rules"] = SCORING_RULES
    question["meteor"] = meteor and can_score(ModelCard.load(translator or model).lang)
    if (folder / _SavedOutcome.FILE).exists() and (saved := _SavedOutcome.load(folder)).question == question:
        return saved.outcome
    evaluation = evaluate(
        model,
        data=run.data,
        split=split,
        shuffle=variant.shuffle,
        references=files,
        translator=translator,
        meteor=meteor,
        quiet=True,
    )
    validated = ModelCard.load(model).validated
    own = validated.scores if validated and job in runs and not (variant.shuffle or translator) else {}
    steps = [event for event in run.journal.until(run.total_steps) if isinstance(event, Stepped)]
    outcome = Outcome(
        scores={name: value for name, value in evaluation.scores.as_dict().items() if isinstance(value, float)},
        validation=own.get(main_metric(own)),
        minutes=sum(step.metrics["time/step"] for step in steps) / 60 if job in runs else None,
        captions=evaluation.captions,
        signature=evaluation.scores.sacrebleu_signature or evaluation.scores.signature,
        notes=evaluation.scores.notes,
    )
    question["meteor"] = evaluation.scores.meteor is not None  # so that a JVM that failed is tried again
    folder.mkdir(parents=True, exist_ok=True)
    _SavedOutcome(question=question, outcome=outcome).save(folder)
    return outcome
