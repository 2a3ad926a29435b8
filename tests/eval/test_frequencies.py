import io
import random
from collections import Counter

import numpy as np
import pytest

from reelcap.eval import frequencies
from reelcap.eval.cider import CiderD
from reelcap.eval.frequencies import InverseDocumentFrequency, write_frequencies
from reelcap.eval.metrics.ngrams import count_ngrams, hash_words
from reelcap.eval.rewards.cached_cider import CachedCiderD
from reelcap.eval.scores import score_captions, score_in_blocks

WORDS, rng = ("a", "the", "dog", "cat", "runs", "sits", "on", "in", "red", "big"), random.Random(0)


def sentence():
    return " ".join(rng.choices(WORDS, k=rng.randrange(9)))


CLIPS = {f"clip{number}": [sentence() for _ in range(1 + number % 5)] for number in range(200)}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(frequencies, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(frequencies, "MERGED_ROWS", 300)


def counted(clips):
    write_frequencies(clips, table := io.BytesIO())
    return InverseDocumentFrequency.of_table(table.getvalue())


def ngrams_of(text):
    words = text.split()
    return {" ".join(words[start : start + size]) for size in range(1, 5) for start in range(len(words) - size + 1)}


@pytest.mark.parametrize("clips", [[*CLIPS.values(), []], [["a dog"], ["one cat"]], [[""], ["a"], ["a"]]])
def test_blocks_that_are_counted_apart_give_each_ngram_its_number_of_clips(clips):
    expected = Counter(ngram for own in clips for ngram in set().union(*map(ngrams_of, own)))
    asked = [*expected, "never seen"]
    words = hash_words(asked)
    ngrams = count_ngrams(words, np.arange(len(asked)))
    is_whole = ngrams.orders() + 1 == words.lengths[ngrams.sentences]
    found = sum(map(bool, clips)) / np.exp(counted(clips).weigh(ngrams)[is_whole])
    np.testing.assert_allclose(found, [expected[asked[at]] or 1 for at in ngrams.sentences[is_whole]])


def test_the_cache_is_bounded_and_changes_no_score():
    idf, tokenized, whole = counted(CLIPS.values()), [], CiderD(CLIPS)
    small = CachedCiderD(idf, lambda text: tokenized.append(text) or text, cache_bytes=20_000)
    for _ in range(20):
        ids = rng.choices(list(CLIPS)[:30], k=12)
        samples = ids, [sentence() for _ in ids], [CLIPS[clip] for clip in ids]
        scores = small.score(*samples)
        np.testing.assert_allclose(scores, whole.score(*samples[:2]), atol=1e-12)
        alone = [
            CachedCiderD(idf, str, 0).score([one], [text], [own])[0] for one, text, own in zip(*samples, strict=True)
        ]
        assert list(scores) == alone
        assert 0 < sum(vectors.size for vectors in small._cache.values()) <= 20_000
    tokenized.clear()
    small.score(*(column[-1:] for column in samples))
    assert not tokenized
    assert small.score(ids[-1:], ["big red dog runs on"], [["big red dog runs on"]]) == pytest.approx(10)


def test_scoring_in_blocks_equals_scoring_at_once():
    predictions = {clip: sentence() for clip in CLIPS}
    expected = score_captions(predictions, CLIPS, meteor=False, sacrebleu=True).as_dict()
    found = score_in_blocks(list(predictions.values()), CLIPS.values, "en", sacrebleu=True).as_dict()
    assert found == pytest.approx(expected) and expected["cider"] > 10
