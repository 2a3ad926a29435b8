"""From each run's scores to a table of means, spreads and paired intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple, Self

from reelcap.eval.bootstrap import Origin, paired_interval
from reelcap.eval.scores import METRIC_TITLES, Scores, main_metric
from reelcap.training.comparisons.variants import VariantSet


@dataclass(frozen=True)
class Outcome:
    """One variant with one seed."""

    scores: dict[str, float]
    validation: float | None
    minutes: float | None  # in training steps
    captions: dict[str, str]
    signature: str
    notes: tuple[str, ...]

    @classmethod
    def of(cls, scores: Scores, captions: dict[str, str], validation: float | None, minutes: float | None) -> Self:
        numbers = {name: value for name, value in scores.as_dict().items() if isinstance(value, float)}
        return cls(numbers, validation, minutes, captions, scores.sacrebleu_signature or scores.signature, scores.notes)


class ScoredItems(NamedTuple):
    references: Mapping[str, Sequence[str]]
    lang: str
    origins: Mapping[str, Origin] | None  # with folds


@dataclass(frozen=True)
class ComparisonRow:
    name: str
    scores: dict[str, list[float]]  # by metric, one for each seed
    means: dict[str, float]
    spreads: dict[str, float]  # standard deviations over the seeds; empty with one seed
    validation: float | None  # the mean of `metric` on the validation split
    minutes: float | None
    metric: str  # of `difference` and `interval`
    signature: str  # of that metric's scorer
    against: str | None
    difference: float | None
    interval: tuple[float, float] | None  # 95%, by resampling items and seeds


@dataclass(frozen=True)
class Comparison:
    split: str  # or `folds`, or `inner-folds`
    rows: list[ComparisonRow]
    mlflow_uri: str
    mlflow_run_id: str
    mlflow_ui: str
    scored: str  # which clips, in words
    figure: str | None = None  # the file that shows the differences

    def verdict(self) -> str:
        """One sentence on the differences whose interval leaves out zero."""
        intervals = [(row, row.interval) for row in self.rows if row.interval]
        clear = [
            f"{row.name} is {'ahead of' if low > 0 else 'behind'} {row.against}"
            for row, (low, high) in intervals
            if low > 0 or high < 0
        ]
        if not clear:
            return "Every difference is within noise." if intervals else ""
        rest = ["every other difference is within noise"] if len(clear) < len(intervals) else []
        return "; ".join([*clear, *rest]) + "."

    def markdown(self) -> str:
        main = METRIC_TITLES[self.rows[0].metric]
        metrics = [metric for metric in METRIC_TITLES if any(metric in row.means for row in self.rows)]
        titles = [METRIC_TITLES[metric] for metric in metrics]
        lines = [["Variant", "Minutes", f"Validation {main}", *titles, f"{main} difference (95%)"]]
        for row in self.rows:
            extras = ("" if value is None else f"{value:.1f}" for value in (row.minutes, row.validation))
            lines.append([row.name, *extras, *(_mean(row, metric) for metric in metrics), _difference(row)])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        table = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines]
        signatures = dict.fromkeys(f"`{row.signature}`" for row in self.rows)
        return "\n".join([*table, "", f"{self.scored}, scored by {', '.join(signatures)}", "", self.verdict()]).strip()


def _mean(row: ComparisonRow, metric: str) -> str:
    if metric not in row.means:
        return ""
    return f"{row.means[metric]:.1f}" + (f" ± {row.spreads[metric]:.1f}" if row.spreads else "")


def _difference(row: ComparisonRow) -> str:
    if row.interval is None:
        return ""
    return f"{row.difference:+.1f} ({row.interval[0]:+.1f} to {row.interval[1]:+.1f}) on {row.against}"


def tabulate(
    variant_set: VariantSet,
    outcomes: Mapping[str, Sequence[Outcome]],
    items: Mapping[str, ScoredItems],
) -> list[ComparisonRow]:
    """Return a row for each variant, compared with its baseline. Each mapping is by variant."""
    rows = []
    for name, seeds in outcomes.items():
        common = [metric for metric in seeds[0].scores if all(metric in outcome.scores for outcome in seeds)]
        scores = {metric: [outcome.scores[metric] for outcome in seeds] for metric in common}
        metric, against, gap = main_metric(scores), variant_set.baseline_of(name), None
        if against:
            captions, baseline = ([outcome.captions for outcome in outcomes[side]] for side in (name, against))
            references, lang, origins = items[name]
            gap = paired_interval(metric, captions, baseline, references, lang, origins=origins)
        row = ComparisonRow(
            name=name,
            scores=scores,
            means={metric: fmean(values) for metric, values in scores.items()},
            spreads={metric: stdev(values) for metric, values in scores.items() if len(values) > 1},
            validation=mean_if_known([outcome.validation for outcome in seeds]),
            minutes=mean_if_known([outcome.minutes for outcome in seeds]),
            metric=metric,
            signature=seeds[0].signature,
            against=against,
            difference=gap.mean if gap else None,
            interval=(gap.low, gap.high) if gap else None,
        )
        rows.append(row)
    return rows


def mean_if_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
