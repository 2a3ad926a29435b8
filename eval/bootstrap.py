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


class Origin(NamedTuple):
    fold: int  # whose model predicted an item
    source: int  # the video that it is from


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
    origins: Mapping[str, Origin] | None = None,
) -> Difference:
    """The mean score of `runs` less that of `baseline_runs`. A run is one seed's raw predictions by id.

    A resample draws the same items for every run, and then each system's runs independently of the other's.
    With the `origins` of cross-validation, a source's items are drawn together, and each fold's runs apart.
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
    by_source, folds = _by_source(statistics, [origins[item] for item in ids] if origins else None)
    sums = _resampled_sums(by_source, folds, resamples, rng)
    system, baseline = (
        scorer.score(_resampled_runs(part, rng)).mean(axis=0) for part in np.split(sums, [len(runs)], 1)
    )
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
            statistics=lambda sentences: np.c_[scorer.score(ids, references.tokenize(sentences)), np.ones(len(ids))],
            score=lambda sums: 100 * sums[..., 0] / sums[..., 1],
        )
    raise ReelcapError(f"There is no paired interval for {metric!r}. Choose from {', '.join(PAIRED_METRICS)}.")


def _by_source(statistics: np.ndarray, origins: Sequence[Origin] | None) -> tuple[np.ndarray, np.ndarray]:
    """Sum [runs, items, counts] to [runs, sources, counts], and give each source's fold."""
    if origins is None:
        return statistics, np.zeros(statistics.shape[1], int)
    distinct, places = np.unique(origins, axis=0, return_inverse=True)
    sums = np.zeros((len(statistics), len(distinct), statistics.shape[2]))
    np.add.at(sums.swapaxes(0, 1), places.ravel(), statistics.swapaxes(0, 1))
    return sums, distinct[:, 0]


def _resampled_sums(statistics: np.ndarray, folds: np.ndarray, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """Sum sources that are drawn with replacement: [runs, sources, counts] to [folds, runs, resamples, counts]."""
    sources, sums = statistics.shape[1], []
    for done in range(0, resamples, _RESAMPLES_AT_ONCE):
        draws = rng.integers(sources, size=(min(_RESAMPLES_AT_ONCE, resamples - done), sources))
        times_drawn = np.array([np.bincount(draw, minlength=sources) for draw in draws], np.float64)
        sums.append(np.stack([(times_drawn * (folds == fold)) @ statistics for fold in np.unique(folds)]))
    return np.concatenate(sums, axis=2)


def _resampled_runs(sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each fold's runs with replacement, and join the folds, which gives [runs, resamples, counts]."""
    drawn = rng.integers(sums.shape[1], size=sums.shape[:3])
    return np.take_along_axis(sums, drawn[..., None], axis=1).sum(axis=0)
