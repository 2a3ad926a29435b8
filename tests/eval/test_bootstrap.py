import numpy as np
import pytest

from reelcap.base.errors import ReelcapError
from reelcap.eval.bootstrap import PAIRED_METRICS, Origin, paired_interval
from reelcap.eval.cider import CiderD
from reelcap.eval.scores import score_captions
from reelcap.eval.text.tokenize import tokenize

WORDS = ["A", "a", "dog", "cat's", "runs,", "fast.", "red", "狗"]


def make_systems(items=12):
    rng = np.random.default_rng(0)

    def garble(sentence, rate):
        return " ".join(rng.choice(WORDS) if rng.random() < rate else word for word in sentence.split()[:7])

    references = {
        f"{item:02}": [" ".join(rng.choice(WORDS, rng.integers(4, 10))) for _ in range(1 + item % 3)]
        for item in range(items)
    }
    runs = [{key: garble(texts[0], rate) for key, texts in references.items()} for rate in (0.1, 0.2, 0.2, 0.5, 0.6)]
    return runs[:3], runs[3:], references | {"unpredicted": ["a dog"]}


def slow_score(metric, run, references, drawn, lang):
    if metric == "cider":
        cider = CiderD({key: [tokenize(text, lang) for text in references[key]] for key in run})
        return 100 * cider.score(drawn, [tokenize(run[key], lang) for key in drawn]).mean()
    predictions, copies = ({str(row): texts[key] for row, key in enumerate(drawn)} for texts in (run, references))
    return getattr(score_captions(predictions, copies, lang=lang, meteor=False, sacrebleu=True), metric)


@pytest.mark.parametrize("lang", ["en", "zh"])
@pytest.mark.parametrize("metric", PAIRED_METRICS)
def test_the_mean_is_the_difference_of_the_scores(metric, lang):
    runs, baseline, references = make_systems()
    baseline[0] = dict(reversed(baseline[0].items()))
    scores = [
        getattr(score_captions(run, references, lang=lang, meteor=False, sacrebleu=True), metric)
        for run in runs + baseline
    ]
    difference = paired_interval(metric, runs, baseline, references, lang, resamples=450)
    assert difference.mean == pytest.approx(np.mean(scores[:3]) - np.mean(scores[3:]), abs=1e-9)
    assert difference.low < difference.mean < difference.high


@pytest.mark.parametrize("metric", PAIRED_METRICS)
def test_the_interval_equals_scoring_each_resample_anew(metric):
    runs, baseline, references = make_systems()
    rng, ids, resamples = np.random.default_rng(7), np.array(sorted(runs[0])), 10
    draws = ids[rng.integers(len(ids), size=(resamples, len(ids)))].tolist()
    means = []
    for system in (runs, baseline):
        seeds = rng.integers(len(system), size=(len(system), resamples)).T
        scores = [
            [slow_score(metric, system[seed], references, drawn, "en") for seed in drawn_seeds]
            for drawn, drawn_seeds in zip(draws, seeds, strict=True)
        ]
        means.append(np.mean(scores, axis=1))
    _, *interval = paired_interval(metric, runs, baseline, references, "en", resamples=resamples, seed=7)
    assert interval == pytest.approx(np.percentile(means[0] - means[1], [2.5, 97.5]))


def test_items_are_paired():
    (run, *_), _, references = make_systems()
    assert paired_interval("bleu4", [run], [run], references, "en") == (0, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (5, 0.1)])
def test_the_interval_covers_a_known_difference(seeds, seed_spread):
    """An item's ROUGE-L is 0 or 100, and one system is right 10 points more often."""
    rng, references = np.random.default_rng(0), {str(item): ["right"] for item in range(100)}

    def make_run(accuracy, difficulty):
        right = difficulty < accuracy + seed_spread * rng.standard_normal()
        return {key: "right" if is_right else "wrong" for key, is_right in zip(references, right, strict=True)}

    covered = []
    for trial in range(200):
        difficulty = rng.random(len(references))
        systems = ([make_run(accuracy, difficulty) for _ in range(seeds)] for accuracy in (0.55, 0.45))
        _, low, high = paired_interval("rouge_l", *systems, references, "en", resamples=300, seed=trial)
        covered.append(low <= 10 <= high)
    assert 0.88 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metric": "meteor"}, "Choose from cider"),
        ({"runs": []}, "at least one run"),
        ({"runs": [{"x": "a", "y": "b"}]}, "same items.*'y'"),
        ({"runs": [{}], "baseline_runs": [{}]}, "no predictions"),
        ({"references": {"x": []}}, "no reference captions"),
        ({"resamples": 0}, "at least one resample"),
    ],
)
def test_what_cannot_be_compared_is_refused(changes, message):
    valid = {"metric": "cider", "runs": [{"x": "a"}], "baseline_runs": [{"x": "b"}], "references": {"x": ["a"]}}
    with pytest.raises(ReelcapError, match=message):
        paired_interval(**valid | changes, lang="en")


def test_the_clips_of_one_source_count_as_one():
    runs, baseline, references = make_systems()

    def repeated(texts):
        return {f"{key}-{copy}": text for key, text in texts.items() for copy in range(4)}

    origins = {key: Origin(0, int(key[:2])) for key in repeated(runs[0])}
    copies = [list(map(repeated, system)) for system in (runs, baseline)]
    alone = paired_interval("rouge_l", runs, baseline, references, "en")
    assert paired_interval("rouge_l", *copies, repeated(references), "en", origins=origins) == pytest.approx(alone)


def test_each_folds_seeds_are_drawn_apart():
    """Whatever the clip, one seed is right and the other wrong. Sixteen folds then have 32 independent runs."""
    references = {str(item): ["right"] for item in range(400)}
    right, wrong = (dict.fromkeys(references, word) for word in ("right", "wrong"))
    origins = {key: Origin(int(key) % 16, int(key)) for key in references}
    assert paired_interval("rouge_l", [right, wrong], [wrong], references, "en") == (50, 0, 100)
    folded = paired_interval("rouge_l", [right, wrong], [wrong], references, "en", origins=origins)
    assert folded == pytest.approx((50, 50 - 1.96 * 50 / 32**0.5, 50 + 1.96 * 50 / 32**0.5), abs=2)
