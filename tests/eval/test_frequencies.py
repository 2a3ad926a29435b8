import io
import random
from collections import Counter

import numpy as np
import pytest

from reelcap.eval import frequencies
from reelcap.eval.cider import CiderD
from reelcap.eval.frequencies import InverseDocumentFrequency, write_frequencies
from reelcap.eval.metrics.ngrams import count_ngrams, hash_words
from reelcap.eval.rewards.cider_kernel import score_clips
from reelcap.eval.scores import score_captions, score_each, score_in_blocks
from reelcap.eval.text.tokenize import tokenize, tokenize_all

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


def test_the_compiled_reward_equals_the_metric_whatever_comes_with_it():
    idf, whole = counted(CLIPS.values()), CiderD(CLIPS)
    for _ in range(20):
        samples = {clip: [sentence() for _ in range(rng.randrange(4))] for clip in rng.sample(list(CLIPS), 12)}
        scores = score_clips(idf, [CLIPS[clip] for clip in samples], list(samples.values()))
        ids, sentences = zip(*((clip, text) for clip, own in samples.items() for text in own), strict=True)
        np.testing.assert_allclose(scores, whole.score(ids, sentences), atol=1e-12)
        alone = [score_clips(idf, [CLIPS[clip]], [[text]])[0] for clip, text in zip(ids, sentences, strict=True)]
        assert list(scores) == alone
    assert score_clips(idf, [["big red dog runs on"]], [["big red dog runs on"]]) == pytest.approx([10])
    assert not len(score_clips(idf, [], []))


def test_the_compiled_reward_finds_the_words_that_the_table_was_counted_with():
    odd = ["a\xa0b\u3000猫 \U0001f415\x1fc\u200bd", " " + "x" * 300 + "  y\t", "\ud800 é e"]
    clips = {str(number): [odd[number % 3], odd[number % 2], "z"] for number in range(5)}
    scores = score_clips(counted(clips.values()), list(clips.values()), [odd] * 5)
    np.testing.assert_allclose(scores, CiderD(clips).score(sorted([*clips] * 3), odd * 5), atol=1e-12)


def test_many_sentences_get_the_tokens_that_each_gets_alone():
    plain = [" a  dog runs ", "", "A dog's 3 toys.", "a\tb"]
    for sentences in (plain, [*plain, "we are gonna run"], [*plain, "un café"]):
        assert [text.split() for text in tokenize_all(sentences, "en")] == [tokenize(one).split() for one in sentences]


def test_scoring_in_blocks_equals_scoring_at_once():
    predictions = {clip: sentence() for clip in CLIPS}
    expected = score_captions(predictions, CLIPS, meteor=False, sacrebleu=True).as_dict()
    found, _ = score_in_blocks(list(predictions.values()), CLIPS.values, "en", sacrebleu=True)
    assert found == pytest.approx({name: own for name, own in expected.items() if isinstance(own, float)})
    assert expected["cider"] > 10
    _, parts = score_in_blocks(list(predictions.values()), CLIPS.values, "en")
    each = [scores["cider"] for scores in score_each(predictions, CLIPS, meteor=False).by_clip().values()]
    assert len(parts) == 20 and parts[0] == pytest.approx(sum(each[: len(each) // 20]) / (len(each) // 20))
