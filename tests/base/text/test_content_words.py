import numpy as np
import pytest

from reelcap import ReelcapError
from reelcap.base.text.content_words import commonest_content_words, mask_content_words
from reelcap.base.text.tokenizer import END, UNKNOWN, Tokenizer
from reelcap.models.captioner.word_vectors import read_word_vectors

SENTENCE = "A small dog is chasing the ball."


def masked(sentence, share, seed=0, lang="en"):
    return "_".join(mask_content_words(sentence, lang, share, np.random.default_rng(seed)))


def test_tags_are_the_commonest_words_that_are_not_function_words():
    assert commonest_content_words(["The dog and the Dog.", "a cat is on the bed"], "en-gb", 2) == ["dog", "bed"]
    assert commonest_content_words(["一个女孩在跑步", "女孩的狗"], "zh", 1) == ["女孩"]


def test_only_content_words_are_masked_and_just_the_share():
    assert masked(SENTENCE, 0) == SENTENCE and masked(SENTENCE, 1) == "A__is_the_"
    halves = {masked(SENTENCE, 0.5, seed) for seed in range(60)}
    assert len(halves) == 6 and {half.count("_") for half in halves} == {2}
    assert np.mean([masked("a dog", 0.3, seed).count("_") for seed in range(500)]) == pytest.approx(0.3, abs=0.06)
    assert masked("", 0.5) == "" and masked("一个女孩在跑步", 1, lang="zh") == "一个_在_"
    assert masked("犬がボールを追う。", 1, lang="ja") == "_が_を_う 。"


def test_a_masked_word_is_one_token_however_many_it_had():
    tokenizer = Tokenizer.train([SENTENCE], "character")
    tokens = tokenizer.encode_runs(mask_content_words("a chasing", "en", 1, np.random.default_rng(0)), 99)
    assert tokens == [*tokenizer.encode("a", 99)[:-1], UNKNOWN, END]


@pytest.mark.parametrize(
    "text",
    [
        "dog 1 2\ncat 3 4\nzebra 5 6\n",
        "\ufeffdog 1 2 \r\n\r\ncat\t3\t4",
        "3 2\nDog 9 9\ndog 1 2\nDOG 8 8\ncat or mouse 7 7\nCat 3.0 4e0\n",
    ],
)
def test_word_vectors_as_they_are_saved(tmp_path, text):
    (tmp_path / "v.txt").write_text(text, newline="")
    found = read_word_vectors(tmp_path / "v.txt", {"dog", "cat", "3", "bird"}, 2)
    assert {word: vector.tolist() for word, vector in found.items()} == {"dog": [1, 2], "cat": [3, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"dog 1 2 3", "line 1: expected a word and 2 numbers"),
        (b"cat 1 2\ndog 1", "line 2"),
        (b"dog 1 nan", "line 1"),
        (b"dog,1,2", "none of the captions' words"),
        (b"PK\x03\x04\xff", "as UTF-8 text"),
    ],
)
def test_bad_word_vectors_are_explained(tmp_path, content, message):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(ReelcapError, match=message):
        read_word_vectors(tmp_path / "v.txt", {"dog"}, 2)
