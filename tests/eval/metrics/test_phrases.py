import pytest

from reelcap.eval.metrics.phrases import repetition, stock_phrase


@pytest.mark.parametrize(
    ("sentence", "share"), [("", 0), ("dog", 0), ("a dog and a cat", 0), ("a man and a man and a man", 4 / 7)]
)
def test_repetition_is_the_share_of_repeated_bigrams(sentence, share):
    assert repetition(sentence) == pytest.approx(share)


def test_the_stock_phrase_is_not_one_that_people_use_as_often():
    captions = ["a man is talking about cars", "a man was talking about food", "a man runs", "a man sings"]
    references = ["a man drives", "a man cooks", "a man jogs", "a man talking about stalking about", "stalking abouts"]
    assert stock_phrase(captions, iter(references)) == ("talking about", 0.5, 0.2)


def test_captions_of_one_word_have_no_stock_phrase():
    assert stock_phrase(["dog", ""], ["a dog"]) == ("", 0, 0)
