"""Scoring each variant and seed of a comparison. An outcome is saved, and reused while its inputs stay the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import ClassVar

from rich.console import Console

from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document, sha256_of
from reelcap.base.storage import Location
from reelcap.base.storage.folders import OUTCOME
from reelcap.base.task import Task
from reelcap.base.terminal import ProgressBar
from reelcap.base.text.tags import same_language
from reelcap.datasets.examples import references_of
from reelcap.eval.bootstrap import Origin
from reelcap.eval.metrics.meteor import can_score
from reelcap.eval.scores import main_metric, score_captions
from reelcap.inference.evaluation import Evaluation, scored_examples
from reelcap.models.card import ModelCard
from reelcap.models.policy import WEIGHTS
from reelcap.training.comparisons.data import ComparisonData
from reelcap.training.comparisons.figure import draw_differences, save_figure
from reelcap.training.comparisons.runs import ParentRun
from reelcap.training.comparisons.table import Comparison, Outcome, ScoredItems, mean_if_known, tabulate
from reelcap.training.comparisons.variants import Trial, VariantSet
from reelcap.training.run.record import RunRecord
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import StepEvent

SCORING_RULES = 2  # raise it when the same captions get other scores, so that saved ones are not mixed with new


class SavedOutcome(Document):
    FILE: ClassVar[str] = OUTCOME.document
    KIND: ClassVar[str] = "scored variant"

    question: dict[str, object]  # all that the outcome depends on
    outcome: Outcome


class ComparisonScorer:
    """Create it before training: it raises if the variants cannot share a table, or the split lacks references."""

    def __init__(
        self,
        variant_set: VariantSet,
        runs: Mapping[Trial, Run],
        data: ComparisonData,
        out: Location,
        reference_files: Sequence[Path],
        evaluate: Callable[..., Evaluation],
    ) -> None:
        self._evaluate, self._reference_files = evaluate, reference_files
        self._set, self._runs, self._data, self._out = variant_set, runs, data, out
        self._tasks = tasks = {name: self._task_of(name) for name in variant_set.shown}
        if len({task.translates for task in tasks.values()}) > 1:
            raise ReelcapError("a table holds captioners or translators, not both: set `shown: false` on one kind")
        for name in tasks:
            if (other := variant_set.baseline_of(name)) and tasks[name][:2] != tasks[other][:2]:
                raise ReelcapError(f"{name} and {other} have other languages and cannot be compared: set `against`")
        items = {task: self._scored_items(task) for task in set(self._tasks.values())}
        self._items = {name: items[task] for name, task in self._tasks.items()}

    def score_all(self, parent: ParentRun, console: Console, *, meteor: bool) -> Comparison:
        """Score the finished runs, draw the differences, and log all that to MLflow."""
        seeds, data = sorted({trial.seed for trial in self._runs}), self._data
        outcomes: dict[str, list[Outcome]] = {name: [] for name in self._set.shown}
        with ProgressBar(console, "scoring", len(seeds) * len(outcomes) * len(data.shards)) as bar:
            for name, seed in product(outcomes, seeds):
                folds = []
                for trial in (Trial(name, seed, fold) for fold in data.shards):
                    folds.append(self._score(trial, meteor and trial.fold is None))
                    if trial in self._runs:
                        child = RunRecord.load(self._runs[trial].out).mlflow_run
                        parent.log_scores(child, data.label, folds[-1].scores)
                    bar.advance(1)
                outcomes[name].append(self._joined(name, folds, meteor) if data.sources else folds[0])
        for note in dict.fromkeys(note for found in outcomes.values() for outcome in found for note in outcome.notes):
            console.print(note)
        rows = tabulate(self._set, outcomes, self._items)
        comparison = Comparison(data.label, rows, parent.uri, parent.run_id, parent.ui, data.title)
        if figure := draw_differences(rows, data.title):
            try:
                save_figure(figure, file := self._out / f"{data.label}-differences.svg")
                comparison = replace(comparison, figure=str(file))
            except ReelcapError as error:
                console.print(f"warning: only MLflow has the figure, as {error}")
        parent.log_table(comparison, figure)
        return comparison

    def _scored_items(self, task: Task) -> ScoredItems:
        references, origins, sources = dict[str, list[str]](), dict[str, Origin](), self._data.sources
        for fold, shards in self._data.shards.items():
            stored = scored_examples(shards, self._data.split, task, self._reference_files)
            references |= references_of(stored)
            if sources and fold is not None:
                placed = zip(shards.positions("test"), shards.clips("test"), strict=True)
                source_at = {(shard.name, sample): sources[clip.id] for (shard, sample), clip in placed}
                origins |= {one.id: Origin(fold, source_at[shard.name, sample]) for one, (shard, sample) in stored}
        return ScoredItems(references, task.lang, origins or None)

    def _task_of(self, name: str) -> Task:
        """Return a variant's task, in the language that it ends in."""
        variant, fold = self._set.variants[name], next(iter(self._data.shards))
        run = self._runs[Trial(variant.model or name, 0, fold)]
        if variant.stage and variant.stage not in run.recipe.stages():
            raise ReelcapError(
                f"{name} scores the stage {variant.stage}, which has no steps: set {variant.stage}.steps"
            )
        card = run.card
        last = self._runs[Trial(variant.translator, 0, fold)].card if variant.translator else card
        if variant.translator and (last.model.uses_media or not same_language(last.source_lang, card.lang)):
            raise ReelcapError(f"the translator of {name} must be a text-only model that translates from {card.lang}")
        return card.task._replace(lang=last.lang)

    def _model_of(self, trial: Trial, stage: str | None = None) -> Location:
        """By default it is the last stage's best model, so that a self-critical stage that hurts shows as a loss."""
        run = self._runs[trial]
        return run.model_folder(stage or list(run.recipe.stages())[-1])

    def _joined(self, name: str, folds: Sequence[Outcome], meteor: bool) -> Outcome:
        """Score all the folds' captions as one set."""
        captions = {item: text for fold in folds for item, text in fold.captions.items()}
        task, references = self._tasks[name], self._items[name].references
        scores = score_captions(captions, references, lang=task.lang, meteor=meteor, sacrebleu=task.translates)
        validation, minutes = ([getattr(fold, key) for fold in folds] for key in ("validation", "minutes"))
        return Outcome.of(scores, captions, mean_if_known(validation), mean_if_known(minutes))

    def _score(self, trial: Trial, meteor: bool) -> Outcome:
        variant, folder = self._set.variants[trial.variant], trial.folder(self._out)
        model = self._model_of(trial._replace(variant=variant.model or trial.variant), variant.stage)
        translator = self._model_of(trial._replace(variant=variant.translator)) if variant.translator else None
        weights = [used / WEIGHTS for used in (model, translator) if used]
        question: dict[str, object] = {
            "split": self._data.split,
            "shuffle": variant.shuffle,
            "files": [sha256_of(file) for file in (*weights, *self._reference_files)],
            "rules": SCORING_RULES,
            "meteor": meteor and can_score(self._tasks[trial.variant].lang),
        }
        if (folder / SavedOutcome.FILE).exists() and (saved := SavedOutcome.load(folder)).question == question:
            return saved.outcome
        evaluation = self._evaluate(
            model,
            data=self._data.shards[trial.fold].path,
            split=self._data.split,
            shuffle=variant.shuffle,
            references=self._reference_files,
            translator=translator,
            meteor=meteor,
            quiet=True,
        )
        scores, validation, minutes = evaluation.scores, None, None
        if run := self._runs.get(trial):
            steps = [event for event in run.journal.until(run.total_steps) if isinstance(event, StepEvent)]
            minutes = sum(step.metrics["time/step"] for step in steps) / 60
        if (validated := ModelCard.load(model).validated) and not (variant.shuffle or translator):
            validation = validated.scores.get(main_metric(validated.scores))
        outcome = Outcome.of(scores, evaluation.captions, validation, minutes)
        question["meteor"] = scores.meteor is not None  # so that a JVM that failed is tried again
        folder.mkdir(parents=True, exist_ok=True)
        SavedOutcome(question=question, outcome=outcome).save(folder)
        return outcome
