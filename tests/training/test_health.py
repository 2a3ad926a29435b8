import numpy as np
import pytest

from reelcap.eval.scores import score_captions
from reelcap.eval.warnings import caption_warnings
from reelcap.models.card import ValidationResult
from reelcap.training.config.loading import load_recipe
from reelcap.training.run.health import Watchdog, corpus_warnings
from reelcap.training.run.statistics import ExampleCounts
from reelcap.training.tracking.events import StepEvent, ValidationEvent

STAGES = {"xe": range(100), "scst": range(100, 2100)}


def watched(rewards, mid_phrase=0.0):
    metrics = ({"reward/mean": float(reward), "samples/mid_phrase": mid_phrase} for reward in rewards)
    events = [StepEvent("scst", step, own) for step, own in enumerate(metrics, 101)]
    return [notice.text for notice in Watchdog(STAGES, 50).watch(events)]


@pytest.mark.parametrize("seed", range(5))
def test_a_collapse_is_told_from_noise(seed):
    noise = np.random.default_rng(seed).normal(0, 0.09, 2000)  # of a batch of 16 real clips
    assert watched(0.45 + noise) == [] == watched(np.linspace(0.3, 0.6, 2000) + noise)
    (warning,) = watched(np.interp(range(2000), [500, 700], [0.45, 0.3]) + noise)
    assert "collapsing" in warning and 600 < int(warning.split()[3].rstrip(",")) < 900


def test_no_reward_and_broken_samples_are_told_once():
    (nothing,), (broken,) = watched([0] * 99), watched([1] * 99, mid_phrase=0.4)
    assert "has been 0" in nothing and "40% of the sampled captions stop mid-phrase" in broken


def scores_of(captions, lang="en"):
    references = {str(number): [f"clip {number}"] for number in range(len(captions))}
    return score_captions(dict(zip(references, captions, strict=True)), references, lang=lang, meteor=False).as_dict()


def test_the_statistics_of_captions():
    scores = scores_of(["A dog runs.", "a dog runs", "a man with a", "hi"])
    assert [scores[name] for name in ("distinct", "commonest", "length", "mid_phrase")] == [0.75, 0.5, 2.75, 0.25]
    assert scores_of(["er kommt an"], "de")["mid_phrase"] == 0


@pytest.mark.parametrize(
    ("captions", "expected"),
    [
        ([f"dog {number}" for number in range(30)], []),
        ([f"dog {number}" for number in range(5)], ["5 clips are too few"]),
        (["a man talks"] * 29 + ["a dog"], ["97% of the clips ge"]),
        ([f"dog {number}{' with a' * (number < 6)}" for number in range(30)], ["20% of the captions"]),
    ],
)
def test_bad_captions_are_pointed_out(captions, expected):
    assert [text[:19] for text in caption_warnings(scores_of(captions), len(captions))] == expected


def test_a_new_model_is_given_time():
    scores = {name: value for name, value in scores_of(["a man"] * 50).items() if isinstance(value, float)}
    events = [
        ValidationEvent(ValidationResult(stage="xe", step=step, scores=scores), False, []) for step in (25, 50, 75)
    ]
    (notice,) = Watchdog(STAGES, 50).watch(events)
    assert notice.text.startswith("warning: at step 50, 100% of the clips get one and the same caption")


def test_a_usual_corpus_gets_no_warning_and_a_constant_one_does():
    recipe = load_recipe("dcrl-small")
    assert list(corpus_warnings(recipe, ExampleCounts(by_references={20: 700}, are_alike=False), 100)) == []
    assert "always 0" in next(corpus_warnings(recipe, ExampleCounts(by_references={20: 700}, are_alike=True), 100))
