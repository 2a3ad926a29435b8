from collections import Counter
from itertools import permutations

import numpy as np
import pytest

from reelcap.eval.metrics.minimum_risk import Frequencies, choose, expected_ciders
from slow_cider import slow_cider


def sentences(rng, count):
    return [" ".join(rng.choice(["dog", "cat", "runs", "sits", "red", "x"], rng.integers(1, 8))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(4))
def test_expected_ciders_are_pycocoevalcaps_against_the_other_samples(seed):
    rng = np.random.default_rng(seed)
    corpus, samples = [sentences(rng, 3) for _ in range(12)], sentences(rng, 8) * 2
    candidates, expected = [*samples[:4], *sentences(rng, 3), "an unseen dog runs"], []
    for candidate in candidates:
        others = list((Counter(samples) - Counter([candidate])).elements())
        expected.append(slow_cider(candidate, others, corpus))
    assert expected_ciders(samples, candidates, Frequencies.count(corpus, "en"), "en") == pytest.approx(expected)


def test_a_broken_sentence_is_not_chosen_though_it_scores_best():
    frequencies = Frequencies.count([["a cat"], ["a bird"]], "en")
    samples = [f"a dog plays with a {thing}" for thing in ("ball", "stick", "rope", "toy")]
    candidates = ["a dog plays with a", "a cat sleeps", *samples]
    assert expected_ciders(samples, candidates, frequencies, "en").argmax() == 0
    assert choose(samples, candidates, frequencies, "en") == samples[0]


def test_phrases_that_no_two_training_clips_have_count_against_a_candidate():
    corpus = [["A man rides a horse.", "a man sings"], ["a man rides a horse"], ["a man rides a man"] * 2, ["snow"]]
    frequencies = Frequencies.count(corpus, "en")
    odd, usual = "a man rides a man", "a man rides a horse"
    # "rides a man", "a man" at the end, and "man" at the end
    assert [frequencies.unfamiliar(text) for text in (usual, odd, "a man sings", "")] == [0, 3, 4, 0]
    samples = [odd] * 3 + [usual] * 2
    first, second = expected_ciders(samples, [odd, usual], frequencies, "en")
    enough = 1 - (second / first) ** (1 / 3)
    assert choose(samples, samples, frequencies, "en", 0.9) == odd  # so little text cannot say what is unfamiliar
    frequencies.counts |= {f"word{number}": 2 for number in range(10_000)}
    assert [choose(samples, samples, frequencies, "en", enough * by) for by in (0, 0.99, 1.01)] == [odd, odd, usual]


def test_of_candidates_that_tie_the_first_is_chosen():
    """Of two samples, each is the other's only reference, so their scores differ by rounding alone."""
    texts = [f"a {colour} {shape} moves" for colour in ("red", "blue", "green") for shape in ("ball", "box")]
    frequencies = Frequencies.count([[text] for text in [*texts, *texts[:3], "snow"]], "en")
    for pair in permutations(texts, 2):
        assert choose(pair, pair, frequencies, "en") == pair[0]
