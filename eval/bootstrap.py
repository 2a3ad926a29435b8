"""How far one system's score lies above another's, with a paired bootstrap interval."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.eval.cider import CiderD
from reelcap.eval.metrics.bleu import ResampledSacrebleu, bleu_from_statistics, count_bleu_statistics
from reelcap.eval.metrics.ngrams import NGramIndex
from reelcap.eval.metrics.rouge import RougeL
from reelcap.eval.references import References

PAIRED_METRICS = ("cider", "bleu4", "rouge_l", "sacrebleu")

# Drawing this many resamples at a time bounds the memory on a large test set.
_RESAMPLES_AT_ONCE = 200


class Difference(NamedTuple):
    """In points, as scores are multiplied by 100. `low` and `high` bound the 95% interval."""

    mean: float
    low: float
    high: float


class _AdditiveMetric(NamedTuple):
    statistics: Callable[[Sequence[str]], np.ndarray]  # raw sentences to [items, counts], which add up over items
    score: Callable[[np.ndarray], np.ndarray]  # sums [..., counts] to points [...]


def paired_interval(
    metric: str,
    runs: Sequence[Mapping[str, str]],
    baseline_runs: Sequence[Mapping[str, str]],
    references: Mapping[str, Sequence[str]],
    lang: str,
    *,
    resamples: int = 2000,
    seed: int = 0,
) -> Difference:
    """The mean score of `runs` less that of `baseline_runs`. A run is one seed's raw predictions by id.

    A resample draws the same items for every run, and then each system's runs independently of the other's.
    Raises ReelcapError for an unknown metric, and for runs that predict different items.
    """
    if resamples < 1:
        raise ReelcapError(f"A bootstrap needs at least one resample, not {resamples}.")
    ids = _shared_ids(runs, baseline_runs)
    scorer = _prepare(metric, References.of_clips(ids, references, lang))
    statistics = np.stack([scorer.statistics([run[item] for item in ids]) for run in [*runs, *baseline_runs]])
    scores = scorer.score(statistics.sum(axis=1))
    mean = scores[: len(runs)].mean() - scores[len(runs) :].mean()

    rng = np.random.default_rng(seed)
    resampled = scorer.score(_resampled_sums(statistics, resamples, rng))
    system, baseline = (_resampled_means(part, rng) for part in np.split(resampled, [len(runs)]))
    low, high = np.percentile(system - baseline, [2.5, 97.5])
    return Difference(float(mean), float(low), float(high))


def _shared_ids(runs: Sequence[Mapping[str, str]], baseline_runs: Sequence[Mapping[str, str]]) -> list[str]:
    if not runs or not baseline_runs:
        raise ReelcapError("A comparison needs at least one run of each system.")
    for run in [*runs, *baseline_runs]:
        if unpaired := run.keys() ^ runs[0].keys():
            raise ReelcapError(
                f"Paired runs must predict the same items, but only some have {min(unpaired)!r}. "
                "Evaluate them all on the same split."
            )
    return sorted(runs[0])


def _prepare(metric: str, references: References) -> _AdditiveMetric:
    ids = list(references.captions)
    if metric == "sacrebleu":
        bleu = ResampledSacrebleu(list(references.captions.values()), references.lang)
        return _AdditiveMetric(bleu.statistics, bleu.score)
    if metric == "bleu4":
        index = NGramIndex(references.tokenized)
        return _AdditiveMetric(
            statistics=lambda sentences: count_bleu_statistics(index, ids, references.tokenize(sentences)),
            score=lambda sums: 100 * bleu_from_statistics(sums)[..., -1],
        )
    if metric in ("cider", "rouge_l"):
        scorer = CiderD(references.tokenized) if metric == "cider" else RougeL(references.tokenized)
        return _AdditiveMetric(
            statistics=lambda sentences: scorer.score(ids, references.tokenize(sentences))[:, None],
            score=lambda sums: 100 * sums[..., 0] / len(ids),
        )
    raise ReelcapError(f"There is no paired interval for {metric!r}. Choose from {', '.join(PAIRED_METRICS)}.")


def _resampled_sums(statistics: np.ndarray, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """Sum the statistics of items drawn with replacement: [runs, items, counts] to [runs, resamples, counts]."""
    items, sums = statistics.shape[1], []
    for done in range(0, resamples, _RESAMPLES_AT_ONCE):
        draws = rng.integers(items, size=(min(_RESAMPLES_AT_ONCE, resamples - done), items))
        times_drawn = np.array([np.bincount(draw, minlength=items) for draw in draws], np.float64)
        sums.append(times_drawn @ statistics)
    return np.concatenate(sums, axis=1)


def _resampled_means(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Average the scores of runs drawn with replacement: [runs, resamples] to [resamples]."""
    return np.take_along_axis(scores, rng.integers(len(scores), size=scores.shape), axis=0).mean(axis=0)
