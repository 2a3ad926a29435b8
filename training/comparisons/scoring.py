"""Scoring each variant and seed of a comparison. An outcome is saved, and reused while its inputs stay the same."""

from collections.abc import Callable, Mapping, Sequence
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
from reelcap.datasets.clips import canonical_split
from reelcap.datasets.examples import references_of
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.metrics.meteor import can_score
from reelcap.eval.scores import main_metric
from reelcap.inference.evaluation import Evaluation, scored_examples
from reelcap.models.card import ModelCard
from reelcap.models.policy import WEIGHTS
from reelcap.training.comparisons.runs import ParentRun
from reelcap.training.comparisons.table import Comparison, Outcome, tabulate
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
        shards: ShardFolder,
        out: Location,
        split: str,
        reference_files: Sequence[Path],
        evaluate: Callable[..., Evaluation],
    ) -> None:
        self._evaluate = evaluate
        self._set, self._runs, self._shards, self._out = variant_set, runs, shards, out
        self._split, self._reference_files = canonical_split(split), reference_files
        languages = {name: self._languages_of(name) for name in variant_set.shown}
        if len({source is None for _, source in languages.values()}) > 1:
            raise ReelcapError("a table holds captioners or translators, not both: set `shown: false` on one kind")
        for name in languages:
            if (other := variant_set.baseline_of(name)) and languages[name] != languages[other]:
                raise ReelcapError(f"{name} and {other} have other languages and cannot be compared: set `against`")
        self._lang = {name: target for name, (target, _) in languages.items()}
        self._references = {
            name: references_of(scored_examples(shards, self._split, Task(target, source), reference_files))
            for name, (target, source) in languages.items()
        }

    def score_all(self, parent: ParentRun, console: Console, *, meteor: bool) -> Comparison:
        """Score the finished runs, and log their scores and the table to MLflow."""
        seeds = sorted({trial.seed for trial in self._runs})
        outcomes: dict[str, list[Outcome]] = {name: [] for name in self._set.shown}
        with ProgressBar(console, "scoring", len(seeds) * len(outcomes)) as bar:
            for trial in (Trial(name, seed) for name in outcomes for seed in seeds):
                outcomes[trial.variant].append(outcome := self._score(trial, meteor))
                if trial in self._runs:
                    parent.log_scores(RunRecord.load(self._runs[trial].out).mlflow_run, self._split, outcome.scores)
                bar.advance(1)
        for note in dict.fromkeys(note for found in outcomes.values() for outcome in found for note in outcome.notes):
            console.print(note)
        rows = tabulate(self._set, outcomes, self._references, self._lang)
        comparison = Comparison(self._split, rows, parent.uri, parent.run_id, parent.ui)
        parent.log_table(comparison)
        return comparison

    def _languages_of(self, name: str) -> tuple[str, str | None]:
        """Return the language that a variant ends in, and any that it translates from."""
        variant = self._set.variants[name]
        card = self._runs[Trial(variant.model or name, 0)].card
        last = self._runs[Trial(variant.translator, 0)].card if variant.translator else card
        if variant.translator and (last.model.uses_media or not same_language(last.source_lang, card.lang)):
            raise ReelcapError(f"the translator of {name} must be a text-only model that translates from {card.lang}")
        return last.lang, card.source_lang

    def _final_model(self, name: str, seed: int) -> Location:
        """Return the last stage's best model, so that a self-critical stage that hurts shows as a loss."""
        run = self._runs[Trial(name, seed)]
        return run.model_folder(list(run.recipe.stages())[-1])

    def _score(self, trial: Trial, meteor: bool) -> Outcome:
        variant, folder = self._set.variants[trial.variant], trial.folder(self._out)
        model = self._final_model(variant.model or trial.variant, trial.seed)
        translator = self._final_model(variant.translator, trial.seed) if variant.translator else None
        weights = [used / WEIGHTS for used in (model, translator) if used]
        question: dict[str, object] = {
            "split": self._split,
            "shuffle": variant.shuffle,
            "files": [sha256_of(file) for file in (*weights, *self._reference_files)],
            "rules": SCORING_RULES,
            "meteor": meteor and can_score(self._lang[trial.variant]),
        }
        if (folder / SavedOutcome.FILE).exists() and (saved := SavedOutcome.load(folder)).question == question:
            return saved.outcome
        evaluation = self._evaluate(
            model,
            data=self._shards.path,
            split=self._split,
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
        outcome = Outcome(
            scores={name: value for name, value in scores.as_dict().items() if isinstance(value, float)},
            validation=validation,
            minutes=minutes,
            captions=evaluation.captions,
            signature=scores.sacrebleu_signature or scores.signature,
            notes=scores.notes,
        )
        question["meteor"] = scores.meteor is not None  # so that a JVM that failed is tried again
        folder.mkdir(parents=True, exist_ok=True)
        SavedOutcome(question=question, outcome=outcome).save(folder)
        return outcome
